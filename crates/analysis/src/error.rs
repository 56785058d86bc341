//! What can go wrong in choosing, running or merging an analysis.

use std::io;
use std::path::{Path, PathBuf};

/// A refused request, or a failure to read or write results.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No analysis has this name.
    #[error("unknown analysis `{name}`; choose from {known}")]
    UnknownAnalysis {
        /// The name that was asked for.
        name: String,
        /// The names that exist.
        known: String,
    },
    /// The analysis has no such option.
    #[error("analysis `{analysis}` has no option `{option}`; it takes {known}")]
    UnknownOption {
        /// The analysis.
        analysis: String,
        /// The option that was given.
        option: String,
        /// The options that exist.
        known: String,
    },
    /// An option's value is malformed or impossible.
    #[error("analysis `{analysis}`, option `{option}`: {reason}")]
    BadOption {
        /// The analysis.
        analysis: String,
        /// The option.
        option: String,
        /// What is wrong with it.
        reason: String,
    },
    /// An analysis that can run only once in a replay was given twice.
    #[error("analysis `{0}` is given twice with different options; simulate the run once for each")]
    Repeated(String),
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// An interval's file does not hold what its analysis writes.
    #[error("{} is damaged ({reason}); simulate again with --fresh", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

impl Error {
    /// For `map_err`: names the file that an I/O error is about.
    pub fn io(path: &Path) -> impl Fn(io::Error) -> Error + '_ {
        move |source| Error::Io { path: path.to_owned(), source }
    }

    /// Reports a file whose content is wrong.
    pub fn damaged(path: &Path, reason: impl ToString) -> Error {
        Error::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }
}
