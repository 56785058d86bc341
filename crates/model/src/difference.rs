//! What changed between two checkpoints, as `diff` prints it.

use crate::CheckpointId;
use serde::Serialize;

/// Neighbouring pages that all differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ChangedRange {
    /// Where it starts in the raw export.
    pub offset: u64,
    /// For RAM, where it starts in the guest's physical memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    /// Its length.
    pub bytes: u64,
}

/// The differences in RAM, firmware or disk.
#[derive(Clone, Debug, Serialize)]
pub struct Changes {
    /// Pages or blocks of 4 KiB whose content differs.
    pub pages: usize,
    /// Ascending.
    pub ranges: Vec<ChangedRange>,
}

/// A general register with two values.
#[derive(Clone, Debug, Serialize)]
pub struct RegisterChange {
    /// The vCPU, from 0.
    pub cpu: usize,
    /// As gdb calls it.
    pub name: String,
    /// Hexadecimal, because many JSON readers round 64-bit numbers.
    pub from: String,
    /// Likewise.
    pub to: String,
}

/// All that differs between two checkpoints, but for the state of devices.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The first checkpoint.
    pub from: CheckpointId,
    /// The second.
    pub to: CheckpointId,
    /// Instructions between the two. Zero if they are not known.
    pub instructions: u64,
    /// In RAM.
    pub ram: Changes,
    /// In the ROM blocks.
    pub firmware: Changes,
    /// On the disk.
    pub disk: Changes,
    /// In the general registers, unless they are saved in a form that is not known.
    pub registers: Option<Vec<RegisterChange>>,
}
