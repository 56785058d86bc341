//! Guest RAM: the shared file that holds it, the trackers that find and copy written pages while recording, and
//! the restore paths that fill it for a replay.

mod abilities;
mod create;
mod file;
mod mapping;
mod pool;
mod restore;
#[cfg(test)]
mod tests;
mod track;
mod userfault;

pub use abilities::Abilities;
pub use file::MemoryFile;
pub use pool::Batch;
pub use restore::{PausedWatch, Replica, RestoreKind, Resumed, Watch};
pub use track::{Activation, CopyCounts, KvmLog, Sink, Tracker, TrackerKind, Tracking, start_tracker};
pub use userfault::RemoteRam;

use std::io;

/// Why guest RAM could not be tracked or restored.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// What the kernel said.
        cause: io::Error,
    },
    /// The kernel or the user's rights rule a mechanism out.
    #[error("{what} is not available here: {reason}")]
    Unavailable {
        /// The tracker or restore path.
        what: String,
        /// What it lacks, and how to get it.
        reason: String,
    },
    /// A checkpoint could not be read.
    #[error(transparent)]
    Store(#[from] simuboost_store::Error),
}

/// Names the action in a failed system call's error.
fn failed<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::System { action, cause: cause.into() }
}

/// Locks a mutex whose data stays usable after another thread's panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A page's place in a bitmap or table.
#[expect(clippy::cast_possible_truncation, reason = "hosts are 64-bit")]
fn slot(page: simuboost_store::PageIndex) -> usize {
    page.0 as usize
}

/// The inverse of [`slot`].
fn page_at(slot: usize) -> simuboost_store::PageIndex {
    simuboost_store::PageIndex(slot as u64)
}
