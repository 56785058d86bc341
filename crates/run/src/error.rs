//! What can go wrong, in words for the user.

use std::io;
use std::path::{Path, PathBuf};

/// Why recording, simulating or reading a run failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request itself is wrong, and nothing was started.
    #[error("{0}")]
    Usage(String),
    /// The user interrupted work that had nothing to keep yet.
    #[error("interrupted")]
    Interrupted,
    /// A file could not be used.
    #[error("cannot {action} {path:?}: {cause}")]
    File {
        /// What was being done.
        action: &'static str,
        /// To which file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The run cannot be used as it is, or with this QEMU or base image.
    #[error("{0}")]
    Run(String),
    /// The run names a file of the host, and is not known to be the user's own.
    #[error("{0}, or allow this with --trust")]
    Untrusted(String),
    /// The guest did not get as far as its command.
    #[error("the guest did not start its command: {reason}; its kernel said:\n{log}")]
    Boot {
        /// What happened instead.
        reason: String,
        /// The end of the kernel's console.
        log: String,
    },
    /// The recording ended early. The checkpoints before that are whole.
    #[error("recording failed after {stored} checkpoints, which remain usable: {cause}")]
    Recording {
        /// How many there are.
        stored: u32,
        /// What ended it.
        cause: Box<Error>,
    },
    /// A replay did not repeat the recording.
    #[error("{0}")]
    Replay(String),
    /// The user's merge command failed.
    #[error("the --merge command {0}")]
    MergeCommand(String),
    /// From QEMU.
    #[error(transparent)]
    Qemu(#[from] simuboost_qemu::Error),
    /// From guest RAM.
    #[error(transparent)]
    Memory(#[from] simuboost_memory::Error),
    /// From the store.
    #[error(transparent)]
    Store(#[from] simuboost_store::Error),
    /// From building the guest.
    #[error(transparent)]
    Guest(#[from] simuboost_guest::Error),
    /// From an analysis.
    #[error(transparent)]
    Analysis(#[from] simuboost_analysis::Error),
}

/// Names the action and the file in an I/O error.
pub fn on<E: Into<io::Error>>(action: &'static str, path: impl AsRef<Path>) -> impl FnOnce(E) -> Error {
    move |cause| Error::File { action, path: path.as_ref().to_owned(), cause: cause.into() }
}

impl Error {
    /// Adds QEMU's exit status and last words, if the error is QEMU's.
    pub fn explained_by(self, qemu: &mut simuboost_qemu::Qemu) -> Self {
        match self {
            Self::Qemu(error) => Self::Qemu(qemu.explain(&error)),
            other => other,
        }
    }
}
