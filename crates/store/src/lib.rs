//! Keeps the checkpoints of a run: packs, page maps and manifests. It knows nothing of QEMU.
//!
//! A [`Writer`] adds checkpoints, one [`Draft`] at a time. A [`Store`] reads them, also while they are being added.
//! A [`Pruner`] removes old ones, beside both. `docs/format.md` describes the files.
#![forbid(unsafe_code)]

mod address;
mod base;
mod cache;
mod checkpoint;
mod dedup;
mod directory;
mod entry;
mod error;
mod fork;
mod frame;
mod inventory;
mod lease;
mod live;
mod lock;
mod manifest;
mod map;
mod pack;
mod packer;
mod pages;
mod part;
mod predict;
mod prune;
mod record;
mod repair;
mod salvage;
mod similar;
mod source;
mod store;
mod verify;
mod writer;

pub use address::{CheckpointId, InstructionCount, Layout, PAGE_SIZE, Page, PageIndex, Plane};
pub use base::BaseImage;
pub use checkpoint::Checkpoint;
pub use error::Error;
pub use lease::{Hold, Lease};
pub use lock::{PruneBarrier, lacks_locks, means_no_locks, open_to_lock};
pub use manifest::{Manifest, Savings};
pub use part::Part;
pub use prune::Pruner;
pub use repair::Repair;
pub use source::*;
pub use store::Store;
pub use verify::Damage;
pub use writer::{Draft, Writer};

/// The version of the files that this crate reads and writes.
pub const FORMAT_VERSION: u32 = 1;

/// The result of an operation on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;
