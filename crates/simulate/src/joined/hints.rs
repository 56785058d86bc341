//! What the supervisor knows of a run that helps a worker's search.

use serde::{Deserialize, Serialize};
use simuboost_landmark::Limits;
use simuboost_linux::Layout;
use simuboost_qemu::{Accelerator, Machine};
use std::time::Duration;

/// In an attempt's directory.
pub(super) const FILE: &str = "hints.json";
/// The scheduler and the recorder's timer make any interval's length uncertain by about this much.
const SLACK: Duration = Duration::from_millis(10);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Hints {
    /// Where the guest's kernel keeps its threads, if it is a Linux that tells.
    pub layout: Option<Layout>,
    pub speed: Speed,
}

/// How many instructions the recording ran in a second, in the intervals that have been joined so far.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Speed {
    instructions: f64,
    seconds: f64,
    fastest: f64,
    intervals: u32,
}

impl Speed {
    pub(super) fn observe(&mut self, instructions: u64, duration: Duration) {
        let seconds = (duration + SLACK).as_secs_f64();
        self.instructions += instructions as f64;
        self.seconds += seconds;
        self.fastest = self.fastest.max(instructions as f64 / seconds);
        self.intervals += 1;
    }

    /// How long a search of an interval goes on. KVM does not count instructions, so only the time is used.
    pub(super) fn limits(&self, machine: &Machine, duration: Duration) -> Limits {
        /// The first few intervals say little, since they start the program and wait for its files.
        const ENOUGH_INTERVALS: u32 = 4;
        // No processor is faster than this, although QEMU counts each byte of a `rep movsb` as an instruction.
        let limit_of_one = if machine.accelerator == Accelerator::Kvm { 16e9 } else { 3e9 };
        let limit = limit_of_one * f64::from(machine.cpus);
        let (usual, high) = if self.intervals >= ENOUGH_INTERVALS {
            (self.instructions / self.seconds, self.fastest)
        } else {
            (limit / 16.0, self.fastest.max(limit / 16.0))
        };
        #[expect(clippy::cast_possible_truncation, reason = "it saturates, as wanted")]
        let at = |speed: f64| (speed * (duration + SLACK).as_secs_f64()) as u64;
        // The intervals so far may all have been slow ones, such as those in which a program starts. So they can make a
        // search more patient, but never make it give up sooner.
        let patience = (3.0 * high).max(limit / 8.0);
        Limits { expected: at(usual), patience: at(patience), most: at(limit) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use simuboost_qemu::Arch;

    #[test]
    fn a_slow_start_does_not_cut_the_search_of_a_fast_interval_short() {
        let mut machine = Machine::new(Arch::X86_64);
        machine.accelerator = Accelerator::Kvm;
        let duration = Duration::from_millis(50);
        let mut speed = Speed::default();
        (0..8).for_each(|_| speed.observe(200_000, duration));
        // A processor at 4 GHz that finishes three instructions in each cycle.
        assert!(speed.limits(&machine, duration).most >= 600_000_000);
    }
}
