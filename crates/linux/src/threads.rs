//! Reads Linux's threads from its own structures.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use simuboost_arch::{Arch, Registers, SystemCall};

use crate::memory::{AddressSpace, PhysicalMemory, WORD_BYTES};

/// The most threads that are followed in a checkpoint, the kernel's own included.
const MOST_TASKS: usize = 1 << 17;
/// The size of a thread's kernel stack, at whose end its user registers are saved.
const STACK_BYTES: u64 = 16 << 10;
/// A kernel with support for FRED leaves 16 bytes free above those registers.
const STACK_PADDINGS: [u64; 2] = [0, 16];
/// More than any architecture's `pt_regs` takes.
const MOST_FRAME_BYTES: u64 = 512;

// Bits of `task_struct.flags`.
const EXITING: u64 = 0x4;
const KERNEL_THREAD: u64 = 0x20_0000;
// Bits of `task_struct.__state`. A thread that sleeps interruptibly, is stopped or is traced may wait for any time.
const WAITING: u64 = 0x1 | 0x4 | 0x8;
const DEAD: u64 = 0x80;

/// The virtual address of a thread's `task_struct`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskAddress(pub u64);

/// Where one booted kernel keeps what is read here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The physical address of the kernel's own page table.
    pub page_table: u64,
    /// How many levels its page tables have.
    pub levels: u32,
    /// The virtual address of `init_task`, at which the list of processes starts.
    pub first_task: TaskAddress,
    /// The functions at which the plugin is called.
    pub hooks: Hooks,
    /// The offsets within `task_struct`.
    pub task: TaskMembers,
    /// The offset of `signal_struct.thread_head`.
    pub thread_list: u64,
    /// The offset of `mm_struct.pgd`.
    pub page_table_pointer: u64,
    /// The size of `pt_regs`.
    pub frame_bytes: u64,
}

/// The virtual addresses of the kernel's functions that tell of its threads.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hooks {
    /// `__switch_to(previous, next)`
    pub switch: u64,
    /// `wake_up_new_task(task)`
    pub birth: u64,
    /// `update_process_times`, which each timer tick calls.
    pub tick: u64,
}

/// Offsets within `task_struct`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskMembers {
    /// `tasks`: the link to the next process.
    pub next_process: u64,
    /// `thread_node`: the link to the process's next thread.
    pub next_thread: u64,
    /// `signal`: what the threads of a process share.
    pub signal: u64,
    /// `mm`: its address space.
    pub memory: u64,
    /// `stack`: the lowest address of its kernel stack.
    pub stack: u64,
    /// `flags`
    pub flags: u64,
    /// `__state`
    pub state: u64,
    /// `exit_state`, which is not zero for a zombie.
    pub exit_state: u64,
    /// `pid`
    pub pid: u64,
    /// `start_time`
    pub start_time: u64,
    /// `se.sum_exec_runtime`: how long it has run.
    pub run_time: u64,
    /// `on_cpu`: whether it is running.
    pub on_cpu: u64,
    /// `thread_info.cpu`: where it runs.
    pub cpu: u64,
    /// `ioac.rchar` and `ioac.wchar`, if the kernel counts the bytes that it has read and written.
    pub transferred: Option<[u64; 2]>,
}

/// A kernel in RAM.
pub struct Linux<'a, R> {
    /// The guest's architecture.
    pub arch: Arch,
    /// Where the kernel keeps its threads.
    pub layout: &'a Layout,
    /// The guest's RAM.
    pub ram: &'a R,
}

/// Where a thread that is in the kernel has left its program.
pub enum Entry {
    /// By a system call.
    Call(SystemCall),
    /// By an interrupt or a fault, before this instruction.
    Interrupted(Registers),
}

impl<R: PhysicalMemory> Linux<'_, R> {
    fn space(&self, root: u64) -> AddressSpace {
        AddressSpace { arch: self.arch, root, levels: self.layout.levels.clamp(3, 5) }
    }

    /// The kernel's own page table.
    pub fn kernel_space(&self) -> AddressSpace {
        self.space(self.layout.page_table)
    }

    pub(crate) fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.kernel_space().read(self.ram, address.wrapping_add(offset))
    }

    pub(crate) fn member(&self, task: TaskAddress, offset: u64) -> u64 {
        self.word(task.0, offset).unwrap_or(0)
    }

    pub(crate) fn int_member(&self, task: TaskAddress, offset: u64) -> u64 {
        self.member(task, offset) & u64::from(u32::MAX)
    }

    /// The threads of user programs that have not ended. `None` if the lists do not lead back to their starts, as in
    /// a checkpoint from before or after this kernel's time.
    pub fn user_threads(&self) -> Option<Vec<TaskAddress>> {
        let mut threads = self.threads()?;
        threads.retain(|&task| !self.is_kernel_thread(task) && self.int_member(task, self.layout.task.exit_state) == 0);
        Some(threads)
    }

    /// All threads but the idle ones, with the same condition.
    pub fn threads(&self) -> Option<Vec<TaskAddress>> {
        let members = &self.layout.task;
        let mut seen = FxHashSet::default();
        let mut threads = Vec::new();
        let processes = self.list(self.layout.first_task.0.wrapping_add(members.next_process), &mut seen)?;
        for link in processes {
            threads.extend(self.siblings(TaskAddress(link.wrapping_sub(members.next_process)), &mut seen)?);
        }
        Some(threads)
    }

    /// The threads of the process that `task` belongs to.
    pub fn threads_of(&self, task: TaskAddress) -> Option<Vec<TaskAddress>> {
        self.siblings(task, &mut FxHashSet::default())
    }

    fn siblings(&self, task: TaskAddress, seen: &mut FxHashSet<u64>) -> Option<Vec<TaskAddress>> {
        let members = &self.layout.task;
        let signal = self.word(task.0, members.signal)?;
        let links = self.list(signal.wrapping_add(self.layout.thread_list), seen)?;
        Some(links.into_iter().map(|link| TaskAddress(link.wrapping_sub(members.next_thread))).collect())
    }

    /// The links of one of the kernel's circular lists, without its head.
    fn list(&self, head: u64, seen: &mut FxHashSet<u64>) -> Option<Vec<u64>> {
        let mut links = Vec::new();
        let mut link = self.word(head, 0)?;
        while link != head {
            // A process has a link in each of the two kinds of list.
            if !seen.insert(link) || seen.len() > 2 * MOST_TASKS {
                return None;
            }
            links.push(link);
            link = self.word(link, 0)?;
        }
        Some(links)
    }

    /// Whether it has no program.
    pub fn is_kernel_thread(&self, task: TaskAddress) -> bool {
        self.int_member(task, self.layout.task.flags) & KERNEL_THREAD != 0
    }

    /// Whether it has begun to exit.
    pub fn is_exiting(&self, task: TaskAddress) -> bool {
        self.int_member(task, self.layout.task.flags) & EXITING != 0
    }

    /// Whether it may wait for any time.
    pub fn is_waiting(&self, task: TaskAddress) -> bool {
        self.int_member(task, self.layout.task.state) & WAITING != 0
    }

    /// Whether it will never run again.
    pub fn is_dead(&self, task: TaskAddress) -> bool {
        self.int_member(task, self.layout.task.state) & DEAD != 0
    }

    /// The id of the thread, which the kernel calls its pid.
    pub fn pid(&self, task: TaskAddress) -> u64 {
        self.int_member(task, self.layout.task.pid)
    }

    /// When it was created.
    pub fn start_time(&self, task: TaskAddress) -> u64 {
        self.member(task, self.layout.task.start_time)
    }

    /// The kernel brings it up to date at each tick, and when the thread leaves its vCPU.
    pub fn run_time(&self, task: TaskAddress) -> u64 {
        self.member(task, self.layout.task.run_time)
    }

    /// The vCPU on which it is running. During a switch, two threads claim the same one.
    pub fn cpu(&self, task: TaskAddress) -> Option<u64> {
        (self.int_member(task, self.layout.task.on_cpu) != 0).then(|| self.int_member(task, self.layout.task.cpu))
    }

    /// Whether an address is in its kernel stack.
    pub fn stack_holds(&self, task: TaskAddress, address: u64) -> bool {
        address.wrapping_sub(self.member(task, self.layout.task.stack)) < STACK_BYTES
    }

    /// The bytes that it has read and written.
    pub fn transferred(&self, task: TaskAddress) -> u64 {
        let counters = self.layout.task.transferred.iter().flatten();
        counters.fold(0, |sum, &offset| sum.wrapping_add(self.member(task, offset)))
    }

    /// The page table of its program.
    pub fn address_space(&self, task: TaskAddress) -> Option<AddressSpace> {
        let memory = self.word(task.0, self.layout.task.memory)?;
        let table = self.word(memory, self.layout.page_table_pointer)?;
        Some(self.space(self.kernel_space().translate(self.ram, table)?))
    }

    /// Where the thread on this vCPU has left its program, if it is so early in the kernel that its stack has an older
    /// state still.
    pub fn entry_in_progress(&self, task: TaskAddress, cpu: &Registers) -> Option<Entry> {
        (self.arch.threads().while_entering)(cpu, &self.frame(task)?, &|address| self.word(address, 0))
            .map(Entry::Interrupted)
    }

    /// How it last entered the kernel from its program.
    pub fn entry(&self, task: TaskAddress) -> Option<Entry> {
        let facts = self.arch.threads();
        let frame = self.frame(task)?;
        match (facts.system_call)(&frame) {
            Some(call) => Some(Entry::Call(call)),
            None => (facts.registers)(&frame).map(Entry::Interrupted),
        }
    }

    /// The result that its system call has left in the saved registers. `None` if it is in no call, or if the kernel
    /// has prepared to make the call again.
    pub(crate) fn saved_result(&self, task: TaskAddress) -> Option<u64> {
        /// The negated errors by which a call asks for that.
        const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
        let facts = self.arch.threads();
        let saved = (facts.registers)(&self.frame(task)?)?;
        let result = saved.general[facts.call_result];
        // For a restart outside x86-64, the kernel has gone back to the call's instruction by now.
        let code = self.address_space(task)?.bytes(self.ram, saved.pc.wrapping_sub(facts.call_bytes));
        let before: Vec<u8> = code.take(facts.call_bytes.try_into().ok()?).collect();
        ((self.arch.code().is_system_call)(&before) && !RESTARTS.contains(&result.cast_signed())).then_some(result)
    }

    /// The `pt_regs` in which it saved its program's registers then.
    fn frame(&self, task: TaskAddress) -> Option<Vec<u64>> {
        let bytes = self.layout.frame_bytes.min(MOST_FRAME_BYTES);
        // RISC-V rounds the size up to keep the stack aligned.
        let room = if self.arch == Arch::Riscv64 { bytes.next_multiple_of(16) } else { bytes };
        let stack = self.word(task.0, self.layout.task.stack)?;
        let frame_with = |padding: u64| -> Option<Vec<u64>> {
            let start = STACK_BYTES - padding - room;
            (0..bytes / WORD_BYTES).map(|number| self.word(stack, start + number * WORD_BYTES)).collect()
        };
        STACK_PADDINGS.into_iter().filter_map(frame_with).find(|frame| (self.arch.threads().is_from_user)(frame))
    }
}

impl Entry {
    /// The state in which the thread started the instruction at which it entered.
    pub fn registers(&self) -> &Registers {
        match self {
            Self::Call(call) => &call.registers,
            Self::Interrupted(registers) => registers,
        }
    }
}
