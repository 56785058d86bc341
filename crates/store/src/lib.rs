//! Keeps the checkpoints of a run: packs, page maps and manifests. It knows nothing of QEMU.
#![forbid(unsafe_code)]

mod address;
mod base;

pub use address::{CheckpointId, InstructionCount, Layout, PAGE_SIZE, Page, PageIndex, Plane};
pub use base::BaseImage;

/// The version of the files that this crate reads and writes.
pub const FORMAT_VERSION: u32 = 1;
