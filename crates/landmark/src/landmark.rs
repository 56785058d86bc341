//! The state in which the next checkpoint holds a thread.

use serde::{Deserialize, Serialize};
use simuboost_arch::Registers;

use crate::witnesses::Witnesses;

/// Where a thread has to get to in an interval.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Landmark {
    /// The instruction that it was about to run, or with which it made a system call.
    pub registers: Registers,
    /// Whether it was in that call. The call then belongs to this interval, until it returns or waits.
    pub in_call: bool,
    /// Tells apart processes that run the same program.
    pub pid: u64,
    /// The bytes that it had read and written at the start of the interval, and at the landmark.
    pub transferred: [u64; 2],
    pub witnesses: Witnesses,
}

impl Landmark {
    /// How many of the registers that are known have other values.
    #[inline]
    pub fn differing_registers(&self, general: &[u64]) -> u32 {
        let pairs = self.registers.general.iter().zip(general).enumerate();
        let differing =
            pairs.fold(0, |mask, (position, (own, other))| mask | u32::from(own != other) << (position % 32));
        (differing & !self.registers.unknown).count_ones()
    }

    /// The bytes that the thread read and wrote in the interval.
    pub fn bytes_transferred(&self) -> u64 {
        self.transferred[1].saturating_sub(self.transferred[0])
    }
}
