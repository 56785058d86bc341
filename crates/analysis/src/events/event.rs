//! One line of the log.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use simuboost_linux::{Process, Thread};

/// What an [`Event`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    /// Its name is `start`, `thread`, `exec`, `signal` or `exit`.
    Process,
    /// Its name is that of the call.
    Syscall,
    /// Its name is `create`, `open`, `write`, `rename` or `remove`.
    File,
}

/// One thing that a process did. `docs/events.md` says which fields each name has.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The instructions before it, as checkpoints and the debugger count them.
    pub instruction: u64,
    /// What it is about.
    pub kind: EventKind,
    /// The process.
    pub pid: u64,
    /// Its thread.
    pub tid: u64,
    /// The kernel's short name for the process.
    pub process: String,
    /// The path of its program.
    pub program: String,
    /// What happened.
    pub name: String,
    /// Those of a call or of a program.
    pub arguments: Vec<Value>,
    /// A call's result, which for a failure is the negated error number. For an exit, the status.
    pub result: Option<i64>,
    /// The name of that error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The absolute path of the file that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The second path, as of a rename.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_path: Option<String>,
    /// The pid of the process's parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
    /// The number of the signal that has ended the process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<u64>,
    /// The address of the instruction at which that has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pc: Option<u64>,
    /// The address of the fault that has caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    /// What the kernel has told a new program about itself, such as where it is loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub auxiliary_vector: Vec<[u64; 2]>,
}

impl Event {
    pub(super) fn new(instruction: u64, thread: &Thread, kind: EventKind, name: &str) -> Self {
        Self {
            instruction,
            kind,
            pid: thread.process.key.pid,
            tid: thread.tid,
            process: thread.process.name.clone(),
            program: thread.process.program.clone(),
            name: name.into(),
            arguments: Vec::new(),
            result: None,
            error: None,
            path: None,
            new_path: None,
            parent: None,
            signal: None,
            pc: None,
            address: None,
            auxiliary_vector: Vec::new(),
        }
    }

    /// Whether it is of the process that a user means by this name or pid.
    pub fn is_of(&self, choice: &str) -> bool {
        Process::is_chosen(choice, Some(self.pid), &self.process, &self.program)
    }

    /// Whether it is the event of a process with this name.
    pub fn is(&self, name: &str) -> bool {
        self.kind == EventKind::Process && self.name == name
    }

    /// For an exit, how the process has ended.
    pub fn ending(&self) -> String {
        match self.signal {
            Some(signal) => format!("killed by {}", signal_name(signal)),
            None => format!("exited with {}", self.result.unwrap_or(0)),
        }
    }
}

/// Such as `SIGSEGV`. The numbers are the same on all architectures of guests.
pub fn signal_name(number: u64) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
                         TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let known = (1..).zip(NAMES.split(' ')).find(|&(own, _)| own == number);
    known.map_or_else(|| format!("signal {number}"), |(_, name)| format!("SIG{name}"))
}
