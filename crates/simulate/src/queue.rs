//! The spans that wait for a worker, and the limit on how many workers of a group are busy at once.

use simuboost_model::Span;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Condvar, Mutex, PoisonError};

/// The jobs for each worker that make up the end of a simulation.
const LAST_ROUNDS: usize = 3;
/// A worker starts a stretch among this many of the oldest waiting jobs for each worker. That bounds how far the
/// simulation gets ahead of the merge, which goes in order.
const LOOK_AHEAD: usize = 16;

/// A span with its length.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub span: Span,
    /// See [`Run::work`](simuboost_run::Run::work).
    pub work: u64,
}

/// How the intervals are shared among the workers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assignment {
    /// Each job gets a new QEMU, so any worker will do. Jobs go out in order, so that merging keeps up, but the last few
    /// longest first, so that the workers finish together.
    Single,
    /// A worker's QEMU goes on into the next interval, unless another worker has taken that. It then takes over the
    /// second half of the longest stretch that lies ahead of another worker.
    Stretches,
}

/// Hands out jobs to workers.
pub(crate) struct Queue {
    incoming: Receiver<Job>,
    waiting: VecDeque<Job>,
    assignment: Assignment,
    /// The job that each worker is busy with.
    running: Vec<Option<Job>>,
}

impl Queue {
    pub(crate) fn new(incoming: Receiver<Job>, workers: u32, assignment: Assignment) -> Self {
        Self { incoming, waiting: VecDeque::new(), assignment, running: vec![None; workers as usize] }
    }

    /// The next job for a worker that has finished its last. Blocks until an interval has been recorded, or none will be.
    pub(crate) fn take(&mut self, worker: u32) -> Option<Job> {
        let finished = self.running[worker as usize].take();
        if self.waiting.is_empty() {
            self.waiting.push_back(self.incoming.recv().ok()?);
        }
        let has_all = loop {
            match self.incoming.try_recv() {
                Ok(job) => self.waiting.push_back(job),
                Err(why) => break why == TryRecvError::Disconnected,
            }
        };
        let workers = self.running.len();
        let position = match self.assignment {
            Assignment::Single if has_all && workers > 1 && self.waiting.len() <= LAST_ROUNDS * workers => {
                self.position_of_longest()
            }
            Assignment::Single => 0,
            Assignment::Stretches => {
                finished.and_then(|job| self.position_after(job)).unwrap_or_else(|| self.position_of_new_stretch())
            }
        };
        self.running[worker as usize] = self.waiting.remove(position);
        self.running[worker as usize]
    }

    fn position_of_longest(&self) -> usize {
        (0..self.waiting.len()).min_by_key(|&position| Reverse(self.waiting[position].work)).unwrap_or(0)
    }

    fn position_after(&self, finished: Job) -> Option<usize> {
        self.waiting.binary_search_by_key(&finished.span.end, |job| job.span.start).ok()
    }

    /// The start of the oldest stretch that no worker is heading for, or else the middle of the longest.
    fn position_of_new_stretch(&self) -> usize {
        let oldest: Vec<Job> = self.waiting.iter().copied().take(LOOK_AHEAD * self.running.len()).collect();
        let mut first = 0;
        let mut longest_work = 0;
        let mut middle_of_longest = 0;
        for stretch in oldest.chunk_by(|job, next| job.span.end == next.span.start) {
            let Some(leading) = self.running.iter().flatten().find(|job| job.span.end == stretch[0].span.start) else {
                return first;
            };
            let work = stretch.iter().fold(leading.work, |sum, job| sum.saturating_add(job.work));
            if work > longest_work {
                longest_work = work;
                middle_of_longest = first + jobs_within(stretch, (work / 2).saturating_sub(leading.work));
            }
            first += stretch.len();
        }
        middle_of_longest
    }
}

/// How many of the first jobs of `stretch` come closest to `work`, if at least one is left.
fn jobs_within(stretch: &[Job], mut work: u64) -> usize {
    let exceeds = |job: &Job| {
        let exceeds = job.work / 2 >= work;
        work = work.saturating_sub(job.work);
        exceeds
    };
    stretch.iter().position(exceeds).unwrap_or(stretch.len() - 1)
}

/// Lets so many attempts run at a time.
pub(crate) struct Semaphore {
    free: Mutex<u32>,
    freed: Condvar,
}

/// The right to run one attempt. Dropping it gives that back.
pub(crate) struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    pub(crate) fn new(permits: u32) -> Self {
        Self { free: Mutex::new(permits), freed: Condvar::new() }
    }

    pub(crate) fn acquire(&self) -> Permit<'_> {
        let free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        *self.freed.wait_while(free, |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The intervals that each worker takes, if each needs as long as its job has work.
    fn schedule(works: &[u64], workers: u32, assignment: Assignment) -> Vec<Vec<u32>> {
        let (feed, incoming) = std::sync::mpsc::channel();
        for (index, &work) in (0..).zip(works) {
            feed.send(Job { span: (index..index + 1).into(), work }).unwrap();
        }
        drop(feed);
        let mut queue = Queue::new(incoming, workers, assignment);
        let mut taken = vec![Vec::new(); workers as usize];
        let mut busy_until = vec![0; workers as usize];
        loop {
            let worker = (0..workers).min_by_key(|&worker| busy_until[worker as usize]).unwrap();
            let Some(job) = queue.take(worker) else { return taken };
            taken[worker as usize].push(job.span.start.0);
            busy_until[worker as usize] += job.work;
        }
    }

    #[test]
    fn only_the_last_intervals_go_longest_first() {
        assert_eq!(schedule(&[1, 2, 5, 5, 3, 9, 1, 7], 2, Assignment::Single), [[0, 5, 3, 6], [1, 7, 2, 4]]);
    }

    #[test]
    fn a_short_run_is_divided_by_its_work() {
        assert_eq!(schedule(&[10; 6], 2, Assignment::Stretches), [[0, 1, 2], [3, 4, 5]]);
        assert_eq!(schedule(&[30, 10, 10, 10], 2, Assignment::Stretches), [vec![0], vec![1, 2, 3]]);
        assert_eq!(schedule(&[0; 3], 1, Assignment::Stretches), [[0, 1, 2]]);
    }

    #[test]
    fn every_interval_is_taken_once_and_most_follow_the_worker_s_last() {
        for (workers, intervals) in [(2, 600), (7, 1000), (96, 5000)] {
            let mut random = fastrand::Rng::with_seed(intervals);
            let works: Vec<u64> = (0..intervals).map(|_| random.u64(50..150)).collect();
            let taken = schedule(&works, workers, Assignment::Stretches);

            let mut all = taken.concat();
            all.sort_unstable();
            assert!(all.iter().map(|&index| u64::from(index)).eq(0..intervals));
            let jumps = taken.iter().flat_map(|taken| taken.windows(2)).filter(|pair| pair[1] != pair[0] + 1).count();
            assert!(jumps < works.len() / 8, "{jumps} jumps with {workers} workers");
            let work_of = |taken: &Vec<u32>| taken.iter().map(|&index| works[index as usize]).sum::<u64>();
            let totals: Vec<u64> = taken.iter().map(work_of).collect();
            assert!(totals.iter().max().unwrap() - totals.iter().min().unwrap() < 150);
        }
    }
}
