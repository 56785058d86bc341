//! The results of `events`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::figures::grouped;

/// The life of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessLife {
    /// Its id.
    pub pid: u64,
    /// That of its parent, if that is known.
    pub parent: Option<u64>,
    /// The path of the last program that it ran.
    pub program: String,
    /// That program's arguments, if it was started in the simulated range.
    pub arguments: Vec<String>,
    /// The instruction at which it was created, if that is in the range.
    pub start: Option<u64>,
    /// The one at which it ended.
    pub end: Option<u64>,
    /// How it ended, such as `exited with 0` or `killed by SIGSEGV`.
    pub ending: Option<String>,
}

/// What was done to one file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileHistory {
    /// Its path in the guest.
    pub path: String,
    /// The instruction of its first event.
    pub first: u64,
    /// The process of that event.
    pub pid: u64,
    /// Each kind of event that it has had, such as `create` or `remove`.
    pub events: Vec<String>,
}

/// The results of `events`. An interval's have only the three counts, of the events that it has completed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventsResult {
    /// Starts, programs, fatal signals and exits.
    pub process_events: u64,
    /// System calls.
    pub syscall_events: u64,
    /// What those did to files.
    pub file_events: u64,
    /// The first so many processes, in order of first appearance.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessLife>,
    /// The first so many files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileHistory>,
    /// Whether either list is cut short. The log has everything.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The log, which has a line of JSON for each event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Why there are no events, if the guest's kernel could not be understood.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

impl fmt::Display for EventsResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(reason) = &self.unavailable {
            return writeln!(f, "there are none, because {reason}");
        }
        let [processes, calls, files] = [self.process_events, self.syscall_events, self.file_events].map(grouped);
        writeln!(f, "{calls} system calls, {processes} events of processes and {files} of files")?;
        writeln!(f, "read them with `simuboost events RUN`")
    }
}
