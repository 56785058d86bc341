//! Compares the two checkpoints of an interval, and says what each thread has to reach.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use simuboost_arch::{Arch, Registers};

use crate::landmark::Landmark;
use crate::witnesses::{ProgramMemory, Witnesses};
use simuboost_linux::{AddressSpace, PAGE_BYTES, PhysicalMemory};
use simuboost_linux::{Entry, Layout, Linux, TaskAddress};

/// The most threads whose memory is compared in one interval. Any others are recognised by their registers alone.
const MOST_WITNESSED: usize = 1024;

/// A checkpoint.
pub struct Snapshot<'a, R> {
    /// Its RAM.
    pub ram: &'a R,
    /// The registers of each vCPU.
    pub cpus: Vec<Registers>,
}

/// How long a search goes on, in instructions on all vCPUs. None of these is known exactly, so they are generous.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// The best guess at the interval's length. A thread that comes nowhere near its landmark ends here.
    pub expected: u64,
    /// A moment that is only near a landmark is not accepted before this, since a nearer one may follow.
    pub patience: u64,
    /// The search gives up here.
    pub most: u64,
}

/// What a search is to look for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// How long it goes on.
    pub limits: Limits,
    /// Without a kernel that is understood, each vCPU counts as a thread, and all code as its program.
    pub(crate) layout: Option<Layout>,
    /// The threads that exist at the start.
    pub(crate) threads: Vec<PlannedThread>,
    /// The thread that each vCPU is running then.
    pub(crate) running: Vec<Option<TaskAddress>>,
    /// The landmarks of the threads that are born in the interval and outlive it, parents before their children.
    pub(crate) newborn: Vec<Landmark>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PlannedThread {
    pub task: TaskAddress,
    /// Whether it starts in a system call that belongs to the interval before.
    pub starts_in_call: bool,
    pub goal: Goal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Goal {
    /// It ran none of its program.
    Stay,
    /// It ended.
    Exit,
    Reach(Landmark),
    /// It ran, but nothing shows how far.
    Unknown,
}

/// One checkpoint of a Linux guest.
struct Threads<'a, R> {
    linux: Linux<'a, R>,
    all: Vec<TaskAddress>,
    /// The thread that each vCPU is running, unless that is one of the kernel's.
    running: Vec<Option<TaskAddress>>,
    cpus: &'a [Registers],
}

impl<'a, R: PhysicalMemory> Threads<'a, R> {
    fn read(arch: Arch, layout: &'a Layout, snapshot: &'a Snapshot<R>) -> Option<Self> {
        let linux = Linux { arch, layout, ram: snapshot.ram };
        let all = linux.user_threads()?;
        let running_on = |(cpu, registers): (u64, &Registers)| {
            let stack_pointer = registers.general[arch.threads().stack_pointer];
            let claimants = all.iter().copied().filter(|&task| linux.cpu(task) == Some(cpu));
            claimants.max_by_key(|&task| linux.stack_holds(task, stack_pointer))
        };
        let running = (0..).zip(&snapshot.cpus).map(running_on).collect();
        Some(Self { linux, all, running, cpus: &snapshot.cpus })
    }

    /// Where a thread is in its program, unless it has none yet or no longer.
    fn position(&self, task: TaskAddress) -> Option<Entry> {
        let cpu = self.running.iter().position(|&running| running == Some(task)).map(|cpu| &self.cpus[cpu]);
        match cpu {
            Some(registers) if !simuboost_arch::is_kernel(registers.pc, registers.pc) => {
                Some(Entry::Interrupted(registers.clone()))
            }
            _ if self.linux.is_exiting(task) => None,
            _ => cpu.and_then(|cpu| self.linux.entry_in_progress(task, cpu)).or_else(|| self.linux.entry(task)),
        }
    }

    fn is_busy_in_call(&self, task: TaskAddress) -> bool {
        let in_call = self.linux.is_exiting(task) || matches!(self.position(task), Some(Entry::Call(_)));
        in_call && !self.linux.is_waiting(task)
    }
}

/// Makes the landmarks of one interval of a Linux guest.
struct Comparison<'a, R> {
    start: Threads<'a, R>,
    end: Threads<'a, R>,
    changed_pages: FxHashSet<u64>,
    /// For each page table at the end: how many threads use it, and its changed pages once they are known.
    spaces: FxHashMap<u64, (usize, Option<Vec<u64>>)>,
    witnessed: usize,
}

impl<R: PhysicalMemory> Comparison<'_, R> {
    fn goal(&mut self, task: TaskAddress, survivors: &FxHashSet<TaskAddress>) -> Goal {
        if !survivors.contains(&task) || self.end.linux.is_exiting(task) {
            return Goal::Exit;
        }
        let is_running = self.end.running.contains(&Some(task));
        if !is_running && self.start.linux.run_time(task) == self.end.linux.run_time(task) {
            return Goal::Stay;
        }
        let Some(landmark) = self.landmark(task, Age::Old) else { return Goal::Unknown };
        let is_where_it_was = self.start.position(task).is_some_and(|entry| *entry.registers() == landmark.registers);
        if !is_where_it_was || landmark.witnesses.count() > 0 || landmark.bytes_transferred() > 0 {
            Goal::Reach(landmark)
        } else if landmark.in_call || !is_running {
            Goal::Stay
        } else {
            Goal::Unknown
        }
    }

    fn landmark(&mut self, task: TaskAddress, age: Age) -> Option<Landmark> {
        let entry = self.end.position(task)?;
        let registers = entry.registers().clone();
        let exec_calls = self.end.linux.arch.threads().exec_calls;
        let transferred_before = if age == Age::Old { self.start.linux.transferred(task) } else { 0 };
        // The landmark is the moment before the call, at which the call's own bytes were not counted yet.
        let in_this_call = if let Entry::Call(call) = &entry { call.transferred } else { 0 };
        let mut landmark = Landmark {
            in_call: matches!(entry, Entry::Call(_)),
            pid: self.end.linux.pid(task),
            transferred: [transferred_before, self.end.linux.transferred(task).saturating_sub(in_this_call)],
            witnesses: Witnesses::default(),
            registers,
        };
        // In `execve`, the memory may already be that of the next program.
        let is_in_exec = matches!(&entry, Entry::Call(call) if exec_calls.contains(&call.number));
        if !is_in_exec && self.witnessed < MOST_WITNESSED {
            self.witnessed += 1;
            let old_space = if age == Age::Old { self.start.linux.address_space(task) } else { None };
            landmark.witnesses = self.witnesses(old_space, self.end.linux.address_space(task)?, &landmark.registers);
        }
        Some(landmark)
    }

    fn witnesses(&mut self, old_space: Option<AddressSpace>, space: AddressSpace, registers: &Registers) -> Witnesses {
        let ram = self.end.linux.ram;
        let (threads, pages) = self.spaces.entry(space.root).or_default();
        let pages = pages.get_or_insert_with(|| {
            let mut pages = Vec::new();
            space.for_each_written_page(ram, |page, physical| {
                pages.extend(self.changed_pages.contains(&physical).then_some(page));
            });
            pages
        });
        let stack_pointer = registers.general[space.arch.threads().stack_pointer];
        let own_stack = stack_pointer.saturating_sub(PAGE_BYTES - 1)..stack_pointer.saturating_add(2 * PAGE_BYTES);
        let mut pages = pages.clone();
        if *threads > 1 {
            // The other threads will be ahead or behind, so only this one's stack tells where it is.
            pages.retain(|page| own_stack.contains(page));
        }
        let before = old_space.map(|space| ProgramMemory { ram: self.start.linux.ram, space: Some(space) });
        let pointers = registers.general.iter().copied().chain([stack_pointer.wrapping_add(PAGE_BYTES)]);
        Witnesses::collect(before.as_ref(), &ProgramMemory { ram, space: Some(space) }, pages, pointers)
    }
}

/// Whether a thread existed at the start of the interval.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    Old,
    Newborn,
}

impl Plan {
    /// `changed_pages` are the physical addresses of the pages that differ between the two checkpoints. The `layout` is
    /// used if both have a kernel that fits it.
    pub fn new<R: PhysicalMemory>(
        arch: Arch,
        layout: Option<&Layout>,
        [start, end]: [&Snapshot<R>; 2],
        changed_pages: Vec<u64>,
        limits: Limits,
    ) -> Self {
        let threads = |snapshot| Threads::read(arch, layout?, snapshot);
        match threads(start).zip(threads(end)).filter(|(start, _)| !start.all.is_empty()) {
            Some((start, end)) => Self::of_threads(start, end, changed_pages, limits),
            None => Self::of_cpus(start, end, &changed_pages, limits),
        }
    }

    fn of_threads<R: PhysicalMemory>(
        start: Threads<R>,
        end: Threads<R>,
        changed_pages: Vec<u64>,
        limits: Limits,
    ) -> Self {
        let existed: FxHashSet<_> = start.all.iter().copied().collect();
        // A new thread may get the `task_struct` of one that has ended.
        let is_old =
            |task: &TaskAddress| existed.contains(task) && start.linux.start_time(*task) == end.linux.start_time(*task);
        let survivors: FxHashSet<_> = end.all.iter().copied().filter(is_old).collect();
        let mut born: Vec<_> = end.all.iter().copied().filter(|task| !survivors.contains(task)).collect();
        born.sort_by_key(|&task| (end.linux.start_time(task), end.linux.pid(task)));

        let mut spaces = FxHashMap::<u64, (usize, _)>::default();
        for space in end.all.iter().filter_map(|&task| end.linux.address_space(task)) {
            spaces.entry(space.root).or_default().0 += 1;
        }
        let layout = Some(start.linux.layout.clone());
        let running = start.running.clone();
        let tasks = start.all.clone();
        let changed_pages = changed_pages.into_iter().collect();
        let mut comparison = Comparison { start, end, changed_pages, spaces, witnessed: 0 };
        let planned = |task| PlannedThread {
            task,
            starts_in_call: comparison.start.is_busy_in_call(task),
            goal: comparison.goal(task, &survivors),
        };
        let threads = tasks.into_iter().map(planned).collect();
        let newborn = born.into_iter().filter_map(|task| comparison.landmark(task, Age::Newborn)).collect();
        Self { limits, layout, threads, running, newborn }
    }

    fn of_cpus<R: PhysicalMemory>(
        start: &Snapshot<R>,
        end: &Snapshot<R>,
        changed_pages: &[u64],
        limits: Limits,
    ) -> Self {
        let before = ProgramMemory { ram: start.ram, space: None };
        let after = ProgramMemory { ram: end.ram, space: None };
        let planned = |(cpu, (old, new)): (u64, (&Registers, &Registers))| {
            // With several vCPUs, memory does not tell where one of them is.
            let pages = if end.cpus.len() == 1 { changed_pages.to_vec() } else { Vec::new() };
            let witnesses = Witnesses::collect(Some(&before), &after, pages, new.general.iter().copied());
            let goal = if old != new || witnesses.count() > 0 {
                Goal::Reach(Landmark { registers: new.clone(), in_call: false, pid: 0, transferred: [0; 2], witnesses })
            } else {
                Goal::Unknown
            };
            PlannedThread { task: TaskAddress(cpu), starts_in_call: false, goal }
        };
        let threads: Vec<_> = (0..).zip(start.cpus.iter().zip(&end.cpus)).map(planned).collect();
        let running = threads.iter().map(|thread| Some(thread.task)).collect();
        Self { limits, layout: None, threads, running, newborn: Vec::new() }
    }

    /// Whether it has a landmark for each thread, rather than one for each vCPU.
    pub fn knows_threads(&self) -> bool {
        self.layout.is_some()
    }

    /// Whether every thread waited throughout the interval, so that only time passed.
    pub fn is_idle(&self) -> bool {
        let waits = |thread: &PlannedThread| matches!(thread.goal, Goal::Stay) && !thread.starts_in_call;
        self.newborn.is_empty() && self.threads.iter().all(waits)
    }
}
