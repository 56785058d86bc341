//! The files that went into a command's guest, and those that came out of it.

use serde::Serialize;

/// A file of the host that a run holds, whole or in part.
#[derive(Clone, Debug, Serialize)]
pub struct HostFile {
    /// Its absolute path.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// How much of it the run holds, without blocks of zeros.
    pub held_bytes: u64,
}

/// A file on the guest's disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GuestFile {
    /// A relative path: from the command's directory, or from the one that the file was exported to.
    pub path: String,
    /// Its size.
    pub bytes: u64,
}
