//! The first pass over an interval: follows the guest's threads, and finds the end of each one's share.

mod conclusion;

use rustc_hash::FxHashMap;
use simuboost_arch::Arch;

pub use self::conclusion::Findings;
use crate::landmark::Landmark;
use crate::matcher::{Matcher, Moment, ThreadState};
use crate::plan::{Goal, Limits, Plan};
use crate::shares::Origin;
use crate::stream_position::StreamPosition;
use crate::witnesses::ProgramMemory;
use simuboost_linux::PhysicalMemory;
use simuboost_linux::{Hooks, Layout, Linux, TaskAddress};

/// Without timer ticks, the limits are looked at after about this many instructions.
const INSTRUCTIONS_PER_REVIEW: u64 = 1 << 20;

/// A search in progress. The plugin tells it what the guest does, each time after [`Search::advance`].
pub struct Search<R> {
    arch: Arch,
    ram: R,
    layout: Option<Layout>,
    limits: Limits,
    /// Those of the threads that exist at the start, and then those of the newborn.
    landmarks: Vec<Landmark>,
    first_newborn: usize,
    /// In the order of their births.
    threads: Vec<Thread>,
    living: FxHashMap<TaskAddress, usize>,
    running_at_start: Vec<Option<TaskAddress>>,
    /// The thread that each vCPU is running, unless that is one of the kernel's.
    running: Vec<Option<usize>>,
    children_of_kernel: u32,
    background: u64,
    total: u64,
    next_review: u64,
    is_idle: bool,
    has_passed_expected: bool,
    is_over: bool,
}

struct Thread {
    task: TaskAddress,
    origin: Origin,
    starts_in_call: bool,
    aim: Aim,
    /// The landmarks that may be its own, by their positions. A newborn thread tries all those of the newborn.
    matchers: Vec<(usize, Matcher)>,
    /// If its own landmark is in a system call, and it reads or writes on its way there.
    stream: Option<StreamPosition>,
    user: u64,
    own: u64,
    children: u32,
    /// Its parent's user instructions when it was born.
    born_after: u64,
    /// Its user instructions when it last began to wait.
    waited_after: Option<u64>,
    transferred: u64,
    death: Option<Moment>,
    /// Where it was when the interval's expected length had passed.
    at_expected: Option<Moment>,
}

/// What the plan says of a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Stay,
    Exit,
    OwnLandmark,
    Unknown,
    /// It is born in the interval. It either ends there, or one of the landmarks of the newborn is its own.
    Newborn,
}

impl Thread {
    fn new(task: TaskAddress, origin: Origin, aim: Aim, landmarks: std::ops::Range<usize>) -> Self {
        Self {
            task,
            origin,
            starts_in_call: false,
            aim,
            matchers: landmarks.map(|landmark| (landmark, Matcher::default())).collect(),
            stream: None,
            user: 0,
            own: 0,
            children: 0,
            born_after: 0,
            waited_after: None,
            transferred: 0,
            death: None,
            at_expected: None,
        }
    }
}

impl<R: PhysicalMemory> Search<R> {
    /// Starts one before the guest's first instruction.
    pub fn new(arch: Arch, plan: Plan, ram: R) -> Self {
        let is_idle = plan.is_idle();
        let mut landmarks = Vec::new();
        let mut threads = Vec::new();
        for planned in plan.threads {
            let first = landmarks.len();
            let aim = match planned.goal {
                Goal::Stay => Aim::Stay,
                Goal::Exit => Aim::Exit,
                Goal::Unknown => Aim::Unknown,
                Goal::Reach(landmark) => {
                    landmarks.push(landmark);
                    Aim::OwnLandmark
                }
            };
            let thread = Thread::new(planned.task, Origin::Task(planned.task), aim, first..landmarks.len());
            let in_stream = landmarks.get(first).filter(|it| it.in_call && it.bytes_transferred() > 0);
            let stream = in_stream.map(|landmark| StreamPosition::new(landmark.transferred));
            threads.push(Thread { starts_in_call: planned.starts_in_call, stream, ..thread });
        }
        let first_newborn = landmarks.len();
        landmarks.extend(plan.newborn);
        let living: FxHashMap<_, _> = threads.iter().enumerate().map(|(at, thread)| (thread.task, at)).collect();
        let running = plan.running.iter().map(|task| living.get(task.as_ref()?).copied()).collect();
        let mut search = Self {
            arch,
            ram,
            layout: plan.layout,
            limits: plan.limits,
            landmarks,
            first_newborn,
            threads,
            living,
            running_at_start: plan.running,
            running,
            children_of_kernel: 0,
            background: 0,
            total: 0,
            next_review: 0,
            is_idle,
            has_passed_expected: false,
            is_over: false,
        };
        for thread in 0..search.threads.len() {
            // The saved registers of a running thread are old, unless it is in a system call.
            if search.threads[thread].starts_in_call || !search.running.contains(&Some(thread)) {
                search.consider_start(thread);
            }
        }
        search.review();
        search
    }

    /// The kernel's functions at which it has to be told. Without them, all code counts as user code.
    pub fn hooks(&self) -> Option<Hooks> {
        self.layout.as_ref().map(|layout| layout.hooks)
    }

    /// The addresses of the instructions at which [`Search::visit`] has to be called.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.landmarks.iter().map(|landmark| landmark.registers.pc)
    }

    /// Whether it needs the guest no longer.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Takes the instructions that a vCPU has started since the last call.
    #[inline]
    pub fn advance(&mut self, cpu: usize, user: u64, kernel: u64) {
        self.total += user + kernel;
        match self.running[cpu] {
            Some(thread) => {
                self.threads[thread].user += user;
                self.threads[thread].own += user + kernel;
            }
            None => self.background += user + kernel,
        }
    }

    /// A vCPU is about to run the instruction at `pc`, with these general registers.
    #[inline]
    pub fn visit(&mut self, cpu: usize, pc: u64, general: &[u64]) {
        let Some(thread) = self.running[cpu] else { return };
        if self.threads[thread].stream.is_some() {
            self.follow_stream(thread, pc);
        }
        for at in 0..self.threads[thread].matchers.len() {
            let (landmark, matcher) = &self.threads[thread].matchers[at];
            let landmark = &self.landmarks[*landmark];
            if landmark.registers.pc == pc {
                let differing = landmark.differing_registers(general);
                if matcher.is_promising(differing, self.threads[thread].user) && self.consider(thread, at, differing) {
                    self.review_if_exact(thread, at);
                }
            }
        }
        if self.total >= self.next_review {
            self.review();
        }
    }

    /// A vCPU goes from one thread to another.
    pub fn switch(&mut self, cpu: usize, previous: TaskAddress, next: TaskAddress) {
        self.running[cpu] = self.living.get(&next).copied();
        let Some(layout) = &self.layout else { return };
        let Some(&thread) = self.living.get(&previous) else { return };
        let linux = Linux { arch: self.arch, layout, ram: &self.ram };
        if linux.is_dead(previous) {
            self.threads[thread].death = Some(self.moment(thread));
            self.living.remove(&previous);
        } else if linux.is_waiting(previous) {
            self.threads[thread].waited_after = Some(self.threads[thread].user);
            self.threads[thread].transferred = linux.transferred(previous);
        } else {
            return;
        }
        self.review();
    }

    /// The thread that a vCPU is running has made a new one.
    pub fn birth(&mut self, cpu: usize, task: TaskAddress) {
        let Some(layout) = &self.layout else { return };
        let linux = Linux { arch: self.arch, layout, ram: &self.ram };
        if linux.is_kernel_thread(task) || self.living.contains_key(&task) {
            return;
        }
        let parent = self.running[cpu];
        let born_after = parent.map_or(0, |parent| self.threads[parent].user);
        let children = parent.map_or(&mut self.children_of_kernel, |parent| &mut self.threads[parent].children);
        let origin = Origin::Child { parent, number: *children };
        *children += 1;
        let thread = Thread::new(task, origin, Aim::Newborn, self.first_newborn..self.landmarks.len());
        self.living.insert(task, self.threads.len());
        self.threads.push(Thread { born_after, ..thread });
        self.consider_start(self.threads.len() - 1);
    }

    /// A vCPU has taken a timer tick.
    pub fn tick(&mut self, cpu: usize) {
        if let (Some(layout), Some(thread)) = (&self.layout, self.running[cpu]) {
            let linux = Linux { arch: self.arch, layout, ram: &self.ram };
            self.threads[thread].transferred = linux.transferred(self.threads[thread].task);
        }
        self.review();
    }

    #[inline(never)]
    fn follow_stream(&mut self, thread: usize, pc: u64) {
        let moment = self.moment(thread);
        let Thread { task, matchers, stream, .. } = &mut self.threads[thread];
        if let (Some(layout), Some(stream)) = (&self.layout, stream)
            && self.landmarks[matchers[0].0].registers.pc == pc
        {
            stream.observe(moment, Linux { arch: self.arch, layout, ram: &self.ram }.transferred(*task));
        }
    }

    fn moment(&self, thread: usize) -> Moment {
        let Thread { user, own, .. } = self.threads[thread];
        Moment { user, own, background: self.background, total: self.total }
    }

    /// A thread may be at its landmark before it runs any of its program.
    fn consider_start(&mut self, thread: usize) {
        let Some(layout) = self.layout.as_ref().filter(|_| !self.threads[thread].matchers.is_empty()) else { return };
        let Some(entry) = Linux { arch: self.arch, layout, ram: &self.ram }.entry(self.threads[thread].task) else {
            return;
        };
        for at in 0..self.threads[thread].matchers.len() {
            let landmark = &self.landmarks[self.threads[thread].matchers[at].0];
            let differing = landmark.differing_registers(&entry.registers().general);
            if landmark.registers.pc == entry.registers().pc && self.consider(thread, at, differing) {
                self.threads[thread].matchers[at].1.nearest.iter_mut().for_each(|nearest| nearest.is_start = true);
            }
        }
    }

    #[inline(never)]
    fn consider(&mut self, thread: usize, at: usize, differing_registers: u32) -> bool {
        let moment = self.moment(thread);
        let task = self.threads[thread].task;
        let linux = self.layout.as_ref().map(|layout| Linux { arch: self.arch, layout, ram: &self.ram });
        let state = ThreadState {
            memory: ProgramMemory { ram: &self.ram, space: linux.as_ref().and_then(|it| it.address_space(task)) },
            pid: linux.as_ref().map_or(0, |linux| linux.pid(task)),
            transferred: linux.as_ref().map_or(0, |linux| linux.transferred(task)),
        };
        let (landmark, matcher) = &mut self.threads[thread].matchers[at];
        matcher.consider(&mut self.landmarks[*landmark], differing_registers, &state, moment)
    }

    fn review_if_exact(&mut self, thread: usize, at: usize) {
        if self.threads[thread].matchers[at].1.nearest.is_some_and(|nearest| nearest.is_exact()) {
            self.review();
        }
    }

    /// Decides whether the search is over.
    #[cold]
    fn review(&mut self) {
        self.next_review = self.total + INSTRUCTIONS_PER_REVIEW;
        if self.total >= self.limits.expected && !std::mem::replace(&mut self.has_passed_expected, true) {
            for thread in 0..self.threads.len() {
                self.threads[thread].at_expected = Some(self.moment(thread));
            }
        }
        // In an idle interval only time passes, which the supervisor measures.
        self.is_over = self.is_over || self.total >= self.limits.most || !self.is_idle && self.is_settled();
    }
}
