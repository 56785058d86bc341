//! The spans that wait for a worker, and the limit on how many workers of a group are busy at once.

use simuboost_model::Span;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Condvar, Mutex, PoisonError};

/// The jobs for each worker that make up the end of a simulation.
const LAST_ROUNDS: usize = 3;

/// A span with its length.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub span: Span,
    /// See [`Run::work`](simuboost_run::Run::work).
    pub work: u64,
}

/// Hands out jobs in order, so that merging keeps up, but the last few longest first, so that the workers finish
/// together.
pub(crate) struct Queue {
    incoming: Receiver<Job>,
    waiting: VecDeque<Job>,
    workers: usize,
}

impl Queue {
    pub(crate) fn new(incoming: Receiver<Job>, workers: u32) -> Self {
        Self { incoming, waiting: VecDeque::new(), workers: workers as usize }
    }
}

impl Iterator for Queue {
    type Item = Job;

    /// Blocks until an interval has been recorded, or none will be.
    fn next(&mut self) -> Option<Job> {
        if self.waiting.is_empty() {
            self.waiting.push_back(self.incoming.recv().ok()?);
        }
        let has_all = loop {
            match self.incoming.try_recv() {
                Ok(job) => self.waiting.push_back(job),
                Err(why) => break why == TryRecvError::Disconnected,
            }
        };
        if has_all && self.workers > 1 && self.waiting.len() <= LAST_ROUNDS * self.workers {
            self.waiting.make_contiguous().sort_by_key(|job| Reverse(job.work));
        }
        self.waiting.pop_front()
    }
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

    #[test]
    fn only_the_last_intervals_go_longest_first() {
        let (feed, incoming) = std::sync::mpsc::channel();
        for (index, work) in (0..).zip([1, 2, 5, 5, 3, 9, 1, 7]) {
            feed.send(Job { span: (index..index + 1).into(), work }).unwrap();
        }
        drop(feed);
        assert_eq!(Queue::new(incoming, 2).map(|job| job.span.start.0).collect::<Vec<_>>(), [0, 1, 5, 7, 2, 3, 4, 6]);
    }
}
