//! The read-only image that the disk plane starts as.

use std::io;

/// The content of the guest's disk before its first write.
pub trait BaseImage: Send + Sync {
    /// The size in bytes, as the guest sees it.
    fn size(&self) -> u64;

    /// Fills `buf` from `offset`, with zeros past the end.
    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()>;
}
