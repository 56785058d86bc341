//! Follows which thread runs on each vCPU, and turns the moments at which the simulator calls it into [`Happening`]s.

use serde::{Deserialize, Serialize};
use simuboost_arch::Arch;

use crate::calls::Moment;
use crate::{Happening, PhysicalMemory, ProcessLayout, Processes, TaskAddress, Thread};

/// A function of the kernel, or a kind of instruction, at whose start the tracker has to be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Hook {
    /// The switch to another thread.
    Switch,
    /// `wake_up_new_task(task)`
    Create,
    /// `finalize_exec`, which follows the loading of a program.
    Execute,
    /// `get_signal`, which runs before a signal is delivered.
    Signal,
    /// `do_coredump(siginfo)`, which runs even if no dump is written.
    Crash,
    /// `do_exit(status)`
    Exit,
    /// The instruction of a system call, in user code.
    Call,
    /// The instruction that returns from an exception.
    Return,
}

impl Hook {
    /// Whether it is needed to tell which process is running.
    pub fn changes_threads(self) -> bool {
        matches!(self, Self::Switch | Self::Create | Self::Execute)
    }
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    /// `None` until it is certain.
    task: Option<TaskAddress>,
    /// Whether its thread is known to be in no system call.
    is_outside_call: bool,
}

/// The state of one simulator's run.
pub struct Tracker {
    arch: Arch,
    layout: ProcessLayout,
    cpus: Vec<Cpu>,
}

impl Tracker {
    /// For a machine with so many vCPUs.
    pub fn new(arch: Arch, layout: ProcessLayout, cpus: u32) -> Self {
        Self { arch, layout, cpus: vec![Cpu::default(); cpus as usize] }
    }

    /// The hook of the function that starts at an address.
    pub fn hook_at(&self, address: u64) -> Option<Hook> {
        self.layout.hooks.iter().find(|(own, _)| *own == address).map(|&(_, hook)| hook)
    }

    /// The thread that seems to be running on a vCPU. During a switch, it may be the wrong one of the two.
    pub fn running(&self, cpu: u32, ram: &impl PhysicalMemory) -> Thread {
        let task = self.cpus[cpu as usize].task.or_else(|| self.search(cpu, ram));
        task.map_or_else(Thread::idle, |task| Processes::new(self.arch, &self.layout, ram).thread(task))
    }

    fn search(&self, cpu: u32, ram: &impl PhysicalMemory) -> Option<TaskAddress> {
        let linux = Processes::new(self.arch, &self.layout, ram).linux;
        linux.threads()?.into_iter().find(|&task| linux.cpu(task) == Some(cpu.into()))
    }

    /// What happens at a hook that a vCPU has reached with these general registers, and the id of the thread.
    pub fn reach(
        &mut self,
        hook: Hook,
        cpu: u32,
        general: &[u64],
        ram: &impl PhysicalMemory,
    ) -> Option<(u64, Happening)> {
        let facts = self.arch.threads();
        let processes = Processes::new(self.arch, &self.layout, ram);
        let linux = &processes.linux;
        let [first, second] = facts.arguments.map(|position| general[position]);
        let mut state = self.cpus[cpu as usize];
        let leaves_kernel = || (facts.returns_to_user)(general[facts.stack_pointer], &|address| linux.word(address, 0));
        match hook {
            Hook::Switch => state = Cpu { task: Some(TaskAddress(second)), is_outside_call: false },
            Hook::Signal | Hook::Return if state.is_outside_call => return None,
            Hook::Return if !leaves_kernel() => return None,
            Hook::Signal | Hook::Return => state.is_outside_call = true,
            Hook::Call => state.is_outside_call = false,
            Hook::Create | Hook::Execute | Hook::Crash | Hook::Exit => {}
        }
        // No hook lies inside a switch, so the search is certain here. It finds no idle thread.
        let task = state.task.or_else(|| self.search(cpu, ram)).unwrap_or(self.layout.threads.first_task);
        self.cpus[cpu as usize] = Cpu { task: Some(task), ..state };

        let what = match hook {
            Hook::Switch => Happening::Running(processes.thread(task)),
            Hook::Create => Happening::Created(processes.thread(TaskAddress(first))),
            Hook::Execute => Happening::Executed(processes.execution(task).into()),
            Hook::Call => Happening::Called(processes.call(task, general[facts.call_number], general, Moment::Entry)),
            Hook::Return => processes.returned(task, Some(general[facts.call_result])),
            Hook::Signal => processes.returned(task, linux.saved_result(task)),
            Hook::Crash => crash(&processes, task, first)?,
            Hook::Exit if linux.is_kernel_thread(task) => return None,
            Hook::Exit => Happening::Exited { status: processes.final_status(task, first & 0xffff) },
        };
        Some((linux.pid(task), what))
    }
}

/// Reads the `siginfo` at an address.
fn crash(processes: &Processes<'_, impl PhysicalMemory>, task: TaskAddress, info: u64) -> Option<Happening> {
    /// The codes of faults. Those of signals that a process or the kernel has sent are outside this range.
    const FAULTS: std::ops::Range<u64> = 1..0x80;
    let linux = &processes.linux;
    let int = |offset| linux.word(info, offset).map(|word| word & u64::from(u32::MAX));
    let entry = linux.entry(task)?;
    let address = linux.word(info, 16).filter(|_| int(8).is_some_and(|code| FAULTS.contains(&code)));
    Some(Happening::Crashed { signal: int(0)?, pc: entry.registers().pc, address })
}
