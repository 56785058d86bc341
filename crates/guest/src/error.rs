//! Why a guest could not be built, or its files not be brought back.

use std::io;
use std::path::{Path, PathBuf};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is complete: it includes its cause.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "the {0} machine has no firmware that boots from a disk; add --kernel, and --initrd if the kernel needs one"
    )]
    NeedsKernel(crate::Arch),
    #[error("cannot find {program} for {arch}: it is no command of busybox, and no program for {arch} on PATH")]
    ForeignProgramNotFound { program: String, arch: crate::Arch },
    #[error("no command was given; put it after `--`")]
    NoCommand,
    #[error("cannot find the program {0} on PATH; install it, or give its path")]
    ProgramNotFound(PathBuf),
    #[error("cannot run {program}: {reason}")]
    NotRunnable { program: PathBuf, reason: String },
    #[error("cannot find the library {library}, which {needed_by} needs; install it, or set LD_LIBRARY_PATH")]
    LibraryNotFound { library: String, needed_by: PathBuf },
    #[error("cannot copy {path} into the guest: {reason}")]
    NotCopyable { path: PathBuf, reason: String },
    #[error("cannot use {path} as the guest's kernel: {reason}")]
    BadKernel { path: PathBuf, reason: String },
    #[error("cannot get {what} from the distribution: {reason}; {fix}")]
    Package { what: &'static str, reason: String, fix: String },
    #[error("cannot find {name}; install the package {package}")]
    ToolNotFound { name: &'static str, package: &'static str },
    #[error("{name} failed: {message}")]
    ToolFailed { name: &'static str, message: String },
    #[error("there is no directory for the guest cache; set SIMUBOOST_CACHE or HOME")]
    NoCacheDirectory,
    #[error("cannot copy out {0:?}: the path has no name to save it under")]
    NamelessCopyOut(PathBuf),
    #[error("cannot copy out {}: no such file or directory in the guest", list(missing))]
    MissingInGuest { missing: Vec<PathBuf>, copied: Vec<PathBuf> },
    #[error("cannot copy files out, as the guest left a damaged archive: {0}")]
    BadArchive(String),
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

fn list(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}

/// Adds the action and the path to an I/O error.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause })
    }
}
