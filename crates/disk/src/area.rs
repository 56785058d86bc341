//! A stretch at the end of a disk that the guest can only read, and whose content someone else supplies.

use std::io;
use std::ops::Range;

use crate::Disk;

/// Whether a read could be answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Availability {
    /// The buffer is filled.
    Present,
    /// Some of the content does not exist. The guest gets an I/O error, and goes on.
    Missing,
}

/// Supplies the content of a read-only area as the guest reads it.
pub trait ReadOnlyArea: Send + Sync {
    /// Its place in bytes, which lies beyond the base image.
    fn range(&self) -> Range<u64>;

    /// Answers a read that ends inside the area. What it writes to `disk` goes into the next checkpoint.
    ///
    /// An error is the host's failure, and ends the guest.
    fn read(&self, offset: u64, buffer: &mut [u8], disk: &Disk) -> io::Result<Availability>;
}
