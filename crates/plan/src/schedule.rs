//! Plays the worker pool through: jobs start in order on the first free worker, and are merged in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// One interval, in seconds.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    /// When its last checkpoint is stored.
    pub ready: f64,
    /// How long it occupies a worker.
    pub work: f64,
    /// How long it occupies the merge.
    pub merge: f64,
}

/// When the last job has been merged.
pub(crate) fn finish_time(jobs: impl IntoIterator<Item = Job>, workers: u32) -> f64 {
    // Times are never negative, so their bits sort as they do.
    let mut busy_until = BinaryHeap::new();
    let mut merged = 0.0_f64;
    for job in jobs {
        let all_busy = busy_until.len() >= workers as usize;
        let free = if all_busy { busy_until.pop().map_or(0.0, |Reverse(bits)| f64::from_bits(bits)) } else { 0.0 };
        let done = free.max(job.ready) + job.work;
        busy_until.push(Reverse(done.to_bits()));
        merged = merged.max(done) + job.merge;
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_wait_for_their_checkpoint_a_worker_and_the_merge() {
        let jobs =
            [(1.0, 6.0), (2.0, 1.0), (5.0, 1.0), (5.0, 3.0)].map(|(ready, work)| Job { ready, work, merge: 0.5 });
        assert_eq!([1, 2, 4].map(|workers| finish_time(jobs, workers)), [12.5, 9.5, 9.0]);
    }
}
