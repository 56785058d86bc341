//! The pass with the analyses: lets through what belongs to the interval, and hides the rest.
//!
//! Threads are scheduled differently than in the recording, so some reach their landmarks long before others. They
//! keep running, since the others may wait for them, but what they do then belongs to the next interval.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use simuboost_analysis::event::Batch;
use simuboost_arch::Arch;

use crate::shares::{End, Extent, Origin, Shares};
use simuboost_linux::PhysicalMemory;
use simuboost_linux::{Hooks, Layout, Linux, TaskAddress};

/// How far a selection got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The shares that have not ended.
    pub unfinished: u64,
    /// The shares that ended at another instruction than in the search. In a replay, none does.
    pub displaced: u64,
    /// The instructions that the analyses saw.
    pub selected: u64,
    /// The instructions of user code that ran, whether they were seen or not.
    pub user: u64,
    /// The instructions that were hidden.
    pub hidden: u64,
}

/// Follows the guest's threads through their shares.
pub struct Selection {
    arch: Arch,
    layout: Option<Layout>,
    extent: Extent,
    /// With several vCPUs there is no replay, so a thread may need a few instructions fewer than in the search.
    allows_shortfall: bool,
    threads: Vec<Thread>,
    unborn: FxHashMap<Origin, usize>,
    living: FxHashMap<TaskAddress, Member>,
    running: Vec<Member>,
    children_of_kernel: u32,
    progress: Progress,
}

#[derive(Clone, Copy)]
enum Member {
    /// One of the kernel's own threads, or any thread that is born in the last interval.
    Always,
    /// A thread that was born after its parent's share.
    Never,
    Share(usize),
}

struct Thread {
    phase: Phase,
    end: End,
    /// The user instructions that are still to come.
    left: u64,
    /// Whether the interval has to wait for it.
    is_awaited: bool,
    children: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// It is finishing a system call of the interval before.
    Before,
    Within,
    After,
}

impl Selection {
    /// Starts one before the first instruction of a guest with so many vCPUs.
    pub fn new(arch: Arch, cpus: u32, shares: Shares) -> Self {
        let mut threads = Vec::new();
        let mut unborn = FxHashMap::default();
        let mut living = FxHashMap::default();
        for share in shares.threads {
            match share.origin {
                Origin::Task(task) => drop(living.insert(task, Member::Share(threads.len()))),
                origin @ Origin::Child { .. } => drop(unborn.insert(origin, threads.len())),
            }
            threads.push(Thread {
                phase: if share.starts_in_call { Phase::Before } else { Phase::Within },
                end: share.end,
                left: share.end.instructions(),
                is_awaited: share.end != End::After(0),
                children: 0,
            });
        }
        let member = |task: &Option<TaskAddress>| task.and_then(|task| living.get(&task).copied());
        let mut running: Vec<_> = shares.running.iter().map(|task| member(task).unwrap_or(Member::Always)).collect();
        running.resize(cpus as usize, Member::Always);
        let unfinished = threads.iter().filter(|thread| thread.is_awaited).count() as u64;
        Self {
            arch,
            layout: shares.layout,
            extent: shares.extent,
            allows_shortfall: cpus > 1,
            threads,
            unborn,
            living,
            running,
            children_of_kernel: 0,
            progress: Progress { unfinished, ..Progress::default() },
        }
    }

    /// The kernel's functions at which it has to be told.
    pub fn hooks(&self) -> Option<Hooks> {
        self.layout.as_ref().map(|layout| layout.hooks)
    }

    /// Whether the interval has ended.
    pub fn is_over(&self) -> bool {
        self.extent == Extent::Shares && self.progress.unfinished == 0
    }

    /// How far it has got.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// The part of a batch that belongs to the interval: its first step, and its instructions from there on. The batch
    /// is all of one thread, and has `user` instructions outside the kernel.
    pub fn select(&mut self, batch: &Batch, user: u64) -> (usize, u64) {
        let all = u64::from(batch.instructions);
        let user = if self.layout.is_some() { user } else { all };
        let (first_step, instructions) = match self.running[batch.cpu as usize] {
            _ if self.is_over() => (0, 0),
            Member::Always => (0, all),
            Member::Never => (0, 0),
            Member::Share(at) => match &mut self.threads[at] {
                Thread { phase: Phase::After, .. } => (0, 0),
                Thread { phase: Phase::Within, left, .. } if user < *left => {
                    *left -= user;
                    (0, all)
                }
                _ => self.select_steps(batch, at),
            },
        };
        self.progress.user += user;
        self.progress.selected += instructions;
        self.progress.hidden += all - instructions;
        (first_step, instructions)
    }

    /// The same for a batch in which a share may begin or end.
    #[cold]
    fn select_steps(&mut self, batch: &Batch, at: usize) -> (usize, u64) {
        let mut first_step = 0;
        let mut selected = 0;
        for &step in batch.steps {
            let instructions = batch.executed(step);
            let is_user = self.layout.is_none() || !instructions[0].is_kernel();
            let thread = &mut self.threads[at];
            if !is_user {
                if thread.phase == Phase::Before {
                    first_step += 1;
                } else {
                    selected += instructions.len() as u64;
                }
                continue;
            }
            thread.phase = Phase::Within;
            let (within, beyond) =
                instructions.split_at(instructions.len().min(thread.left.try_into().unwrap_or(usize::MAX)));
            selected += within.len() as u64;
            thread.left -= within.len() as u64;
            let found = match thread.end {
                End::Before { pc, .. } => beyond.first().map(|next| next.pc == pc),
                End::InCall { pc, .. } => within.last().filter(|_| thread.left == 0).map(|last| last.pc == pc),
                End::After(_) | End::Exit => None,
            };
            self.progress.displaced += u64::from(found == Some(false));
            if !beyond.is_empty() {
                thread.phase = Phase::After;
                self.release(at);
                break;
            }
            if thread.left == 0 && matches!(thread.end, End::After(_)) {
                self.release(at);
            }
        }
        (first_step, selected)
    }

    /// The interval no longer waits for a thread.
    fn release(&mut self, at: usize) {
        self.progress.unfinished -= u64::from(std::mem::take(&mut self.threads[at].is_awaited));
    }

    /// A vCPU goes from one thread to another.
    pub fn switch(&mut self, cpu: usize, previous: TaskAddress, next: TaskAddress, ram: &impl PhysicalMemory) {
        self.running[cpu] = self.living.get(&next).copied().unwrap_or(Member::Always);
        let Some(layout) = &self.layout else { return };
        let linux = Linux { arch: self.arch, layout, ram };
        if linux.is_dead(previous) {
            if let Some(Member::Share(at)) = self.living.remove(&previous) {
                self.release(at);
            }
        } else if let Some(&Member::Share(at)) = self.living.get(&previous)
            && linux.is_waiting(previous)
        {
            let thread = &mut self.threads[at];
            if thread.phase == Phase::Before {
                thread.phase = Phase::Within;
            }
            let shortfall = if self.allows_shortfall { thread.end.instructions() / 1000 } else { 0 };
            if matches!(thread.end, End::InCall { .. }) && thread.left <= shortfall {
                self.release(at);
            }
        }
    }

    /// The thread that a vCPU is running has made a new one.
    pub fn birth(&mut self, cpu: usize, task: TaskAddress, ram: &impl PhysicalMemory) {
        let Some(layout) = &self.layout else { return };
        let linux = Linux { arch: self.arch, layout, ram };
        if self.extent == Extent::GuestEnding || linux.is_kernel_thread(task) || self.living.contains_key(&task) {
            return;
        }
        let (parent, children) = match self.running[cpu] {
            Member::Never => {
                self.living.insert(task, Member::Never);
                return;
            }
            Member::Always => (None, &mut self.children_of_kernel),
            Member::Share(at) => (Some(at), &mut self.threads[at].children),
        };
        let origin = Origin::Child { parent, number: *children };
        *children += 1;
        self.living.insert(task, self.unborn.remove(&origin).map_or(Member::Never, Member::Share));
    }
}
