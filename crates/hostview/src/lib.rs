//! The host view: the host's files as a read-only filesystem on the guest's disk, made up as the guest reads it.
//!
//! QEMU's record/replay logs only block devices, so the files are an EROFS image in an area at the end of the disk.
//! No such image exists beforehand. When the guest first reads a block, [`LiveView`] makes it from the host's files
//! and writes it to the disk, from where it goes into the next checkpoint. A block never changes after that, so any
//! later checkpoint can answer for it, which is what [`StoredView`] does for a replay.
//!
//! [`Rules`] say which files are visible, and [`Discovery`] finds the rules for a command.

#![forbid(unsafe_code)]

mod blocks;
mod catalog;
mod discovery;
mod environment;
mod erofs;
mod extents;
mod host;
pub mod layout;
mod live;
mod rules;
mod stored;
mod symbol_tables;
#[cfg(test)]
mod tests;

pub use discovery::{Discovery, paths_in};
pub use environment::guest_environment;
pub use extents::{FileExtent, files};
pub use live::{ExtraFile, Fetching, HostAccess, LiveView, Miss, MissListener};
pub use rules::{Rules, is_run, is_virtual};
pub use stored::StoredView;
