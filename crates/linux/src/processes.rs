//! Tells which process a thread belongs to, and which program that runs.

use serde::{Deserialize, Serialize};
use simuboost_arch::Arch;

use crate::files::FileMembers;
use crate::{Execution, Hook, Layout, Linux, PhysicalMemory, TaskAddress, WORD_BYTES};

const NAME_BYTES: usize = 16;
/// The most that is read of a program's arguments.
const MOST_ARGUMENT_BYTES: usize = 16 << 10;
/// More entries than any architecture's auxiliary vector has.
const MOST_AUXILIARY_ENTRIES: u64 = 32;

/// Where one booted kernel keeps its processes and their files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessLayout {
    /// Where it keeps its threads.
    pub threads: Layout,
    /// The functions that tell of processes, each with its virtual address.
    pub hooks: Vec<(u64, Hook)>,
    /// The addresses of the functions of which one runs soon after each entry from user code.
    pub entries: Vec<u64>,
    /// The offsets that lead to a process.
    pub process: ProcessMembers,
    /// Those that lead to a file.
    pub file: FileMembers,
}

impl ProcessLayout {
    /// The file in an interval's directory from which the plugin reads it.
    pub const FILE: &str = "kernel.json";
}

/// Offsets within the kernel's structures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessMembers {
    /// `task_struct.tgid`
    pub pid: u64,
    /// `task_struct.group_leader`
    pub leader: u64,
    /// `task_struct.real_parent`
    pub parent: u64,
    /// `task_struct.comm`
    pub name: u64,
    /// `task_struct.self_exec_id`, which grows with each `execve`.
    pub executions: u64,
    /// `signal_struct.live`: the threads that have not begun to exit.
    pub live_threads: u64,
    /// `signal_struct.group_exit_code`
    pub exit_code: u64,
    /// `mm_struct.exe_file`
    pub program: u64,
    /// `mm_struct.arg_start` and `arg_end`
    pub arguments: [u64; 2],
    /// `mm_struct.saved_auxv`
    pub auxiliary_vector: u64,
}

/// A process, from its creation or its latest `execve` on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// What tells it from all others.
    pub key: ProcessKey,
    /// The kernel's short name for it, which is usually that of the file that it executed.
    pub name: String,
    /// The path of its executable file, or `[kernel]`.
    pub program: String,
    /// The physical address of its page table, or zero.
    pub page_table: u64,
}

/// Ids are used again, so the time of creation is needed too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessKey {
    /// Its id outside any namespace. The idle threads have 0.
    pub pid: u64,
    created: u64,
    executions: u64,
}

/// What tells a thread from all others.
pub type ThreadKey = (ProcessKey, u64);

/// A thread of a process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    /// Its id outside any namespace.
    pub tid: u64,
    /// Its process.
    pub process: Process,
}

impl Thread {
    /// Stands for the idle threads, and for whatever runs before the kernel.
    pub fn idle() -> Self {
        Self { tid: 0, process: Process { name: "idle".into(), program: Process::KERNEL.into(), ..Process::default() } }
    }

    /// What tells it from all others.
    pub fn key(&self) -> ThreadKey {
        (self.process.key, self.tid)
    }
}

impl Process {
    /// The program of the kernel's own threads.
    pub const KERNEL: &str = "[kernel]";

    /// Whether a user means a process by `choice`: its pid, its name, or its program's path or file name.
    pub fn is_chosen(choice: &str, pid: Option<u64>, name: &str, program: &str) -> bool {
        if let Ok(chosen) = choice.parse::<u64>() {
            return pid == Some(chosen);
        }
        // The kernel cuts long names.
        let is_named = name == choice || name.len() == NAME_BYTES - 1 && choice.starts_with(name);
        is_named || program == choice || program.rsplit('/').next() == Some(choice)
    }
}

/// The processes of a kernel in RAM.
pub struct Processes<'a, R> {
    /// Its threads.
    pub linux: Linux<'a, R>,
    pub(crate) layout: &'a ProcessLayout,
}

impl<'a, R: PhysicalMemory> Processes<'a, R> {
    /// Nothing is read yet.
    pub fn new(arch: Arch, layout: &'a ProcessLayout, ram: &'a R) -> Self {
        Self { linux: Linux { arch, layout: &layout.threads, ram }, layout }
    }

    /// The id of a thread's process.
    pub fn pid(&self, task: TaskAddress) -> u64 {
        self.linux.int_member(task, self.layout.process.pid)
    }

    pub(crate) fn parent_pid(&self, task: TaskAddress) -> u64 {
        self.pid(TaskAddress(self.linux.member(task, self.layout.process.parent)))
    }

    /// Describes a thread as it is now.
    pub fn thread(&self, task: TaskAddress) -> Thread {
        let members = &self.layout.process;
        let tid = self.linux.pid(task);
        if tid == 0 {
            return Thread::idle();
        }
        let leader = TaskAddress(self.linux.member(task, members.leader));
        let key = ProcessKey {
            pid: self.pid(task),
            created: self.linux.start_time(leader),
            executions: self.linux.int_member(task, members.executions),
        };
        let name = self.linux.kernel_space().text(self.linux.ram, leader.0.wrapping_add(members.name), NAME_BYTES);
        let program = self.memory_member(task, members.program).and_then(|file| self.open_file(task, file));
        let process = Process {
            key,
            name: String::from_utf8_lossy(&name.unwrap_or_default()).into(),
            program: program.map_or_else(|| Process::KERNEL.into(), |file| file.path),
            page_table: self.linux.address_space(task).map_or(0, |space| space.root),
        };
        Thread { tid, process }
    }

    fn memory_member(&self, task: TaskAddress, offset: u64) -> Option<u64> {
        let memory = self.linux.member(task, self.layout.threads.task.memory);
        self.linux.word(Some(memory).filter(|&memory| memory != 0)?, offset)
    }

    /// What a thread that has just loaded a program is about to start.
    pub(crate) fn execution(&self, task: TaskAddress) -> Execution {
        let members = &self.layout.process;
        let entry = |number: u64| {
            let offset = members.auxiliary_vector + 2 * WORD_BYTES * number;
            Some([self.memory_member(task, offset)?, self.memory_member(task, offset + WORD_BYTES)?])
        };
        let entries = (0..MOST_AUXILIARY_ENTRIES).map_while(entry);
        Execution {
            thread: self.thread(task),
            parent: self.parent_pid(task),
            arguments: self.arguments(task).unwrap_or_default(),
            auxiliary_vector: entries.take_while(|&[kind, _]| kind != 0).collect(),
        }
    }

    fn arguments(&self, task: TaskAddress) -> Option<Vec<String>> {
        let [start, end] = self.layout.process.arguments.map(|offset| self.memory_member(task, offset));
        // The last byte is the zero that ends the last argument.
        let length = usize::try_from(end?.checked_sub(start?)?.checked_sub(1)?).ok()?;
        let bytes = self.linux.address_space(task)?.bytes(self.linux.ram, start?);
        let bytes: Vec<u8> = bytes.take(length.min(MOST_ARGUMENT_BYTES)).collect();
        Some(bytes.split(|&byte| byte == 0).map(|word| String::from_utf8_lossy(word).into()).collect())
    }

    /// If a thread that begins to exit with `own_status` is the last of its process: the status of the process.
    pub(crate) fn final_status(&self, task: TaskAddress, own_status: u64) -> Option<u64> {
        let shared = self.linux.member(task, self.layout.threads.task.signal);
        let int = |offset| self.linux.word(shared, offset).map(|word| word & u64::from(u32::MAX));
        let of_group = int(self.layout.process.exit_code)?;
        (int(self.layout.process.live_threads)? <= 1).then_some(if of_group == 0 { own_status } else { of_group })
    }
}
