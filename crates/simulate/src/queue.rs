//! The intervals that wait for a worker.

use super::Span;
use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};

/// The jobs for each worker that make up the end of a simulation.
const LAST_ROUNDS: usize = 3;

/// Hands out intervals in order, so that merging keeps up, but the last few longest first, so that the workers
/// finish together.
pub(super) struct Queue {
    /// Each with its instructions.
    incoming: Receiver<(Span, u64)>,
    waiting: VecDeque<(Span, u64)>,
    workers: usize,
}

impl Queue {
    pub(super) fn new(incoming: Receiver<(Span, u64)>, workers: u32) -> Self {
        Self { incoming, waiting: VecDeque::new(), workers: workers as usize }
    }
}

impl Iterator for Queue {
    type Item = Span;

    /// Blocks until an interval has been recorded, or none will be.
    fn next(&mut self) -> Option<Span> {
        if self.waiting.is_empty() {
            self.waiting.push_back(self.incoming.recv().ok()?);
        }
        let closed = loop {
            match self.incoming.try_recv() {
                Ok(job) => self.waiting.push_back(job),
                Err(why) => break why == TryRecvError::Disconnected,
            }
        };
        if closed && self.workers > 1 && self.waiting.len() <= LAST_ROUNDS * self.workers {
            self.waiting.make_contiguous().sort_by_key(|(_, instructions)| std::cmp::Reverse(*instructions));
        }
        self.waiting.pop_front().map(|(span, _)| span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_intervals_go_longest_first() {
        let (feed, incoming) = std::sync::mpsc::channel();
        for (index, instructions) in (0..).zip([1, 2, 5, 5, 3, 9, 1, 7]) {
            feed.send((index..index + 1, instructions)).unwrap();
        }
        drop(feed);
        assert_eq!(Queue::new(incoming, 2).map(|span| span.start).collect::<Vec<_>>(), [0, 1, 5, 7, 2, 3, 4, 6]);
    }
}
