//! The guest's RAM or disk.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type Read = dyn Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync;

/// Bytes that can be read at any offset.
///
/// A search follows the guest's pointers, so a read beyond the end is ordinary and merely yields nothing. A read that
/// fails within bounds is the host's problem, and is kept to be reported.
#[derive(Clone)]
pub struct Medium {
    size: u64,
    read: Arc<Read>,
    error: Arc<Mutex<Option<io::Error>>>,
    pub(crate) lower: Arc<LowerLayer>,
}

/// The files of a disk that lie under its filesystem, as the lower layer of an overlay.
#[derive(Default)]
pub struct LowerLayer {
    /// The bytes of the disk that hold each, by its path.
    pub files: BTreeMap<String, Range<u64>>,
    /// The directory of the filesystem that is the upper layer. The guest does not see it in its paths.
    pub upper_directory: &'static str,
}

impl Medium {
    /// `read` fills its buffer from an offset, and is asked only for bytes below `size`.
    pub fn new(size: u64, read: impl Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { size, read: Arc::new(read), error: Arc::default(), lower: Arc::default() }
    }

    /// For a disk whose guest has an overlay as its root.
    #[must_use]
    pub fn with_lower_layer(self, lower: LowerLayer) -> Self {
        Self { lower: Arc::new(lower), ..self }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn fill(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        offset.checked_add(buffer.len() as u64).filter(|&end| end <= self.size)?;
        (self.read)(offset, buffer).map_err(|error| *self.error() = Some(error)).ok()
    }

    /// Up to `length` bytes: fewer at the end, and none on failure.
    pub(crate) fn bytes(&self, offset: u64, length: usize) -> Vec<u8> {
        let left = usize::try_from(self.size.saturating_sub(offset)).unwrap_or(usize::MAX);
        let mut bytes = vec![0; length.min(left)];
        if bytes.is_empty() || self.fill(offset, &mut bytes).is_none() {
            bytes.clear();
        }
        bytes
    }

    /// The offsets at which a short pattern starts, in order.
    pub(crate) fn occurrences<'a>(&'a self, pattern: &'a [u8]) -> impl Iterator<Item = u64> + 'a {
        const STEP: usize = 1 << 20;
        (0..self.size).step_by(STEP).flat_map(move |start| {
            let bytes = self.bytes(start, STEP + pattern.len() - 1);
            memchr::memmem::find_iter(&bytes, pattern).map(|at| start + at as u64).collect::<Vec<_>>()
        })
    }

    /// Fails if a read within bounds has failed since the last call.
    pub fn take_error(&self) -> io::Result<()> {
        self.error().take().map_or(Ok(()), Err)
    }

    fn error(&self) -> MutexGuard<'_, Option<io::Error>> {
        self.error.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(test)]
    pub(crate) fn of(bytes: Vec<u8>) -> Self {
        Self::new(bytes.len() as u64, move |offset, buffer| {
            buffer.copy_from_slice(&bytes[usize::try_from(offset).unwrap()..][..buffer.len()]);
            Ok(())
        })
    }
}

/// The little-endian `u32` at an offset, if the bytes reach that far.
pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

/// The little-endian `u64` at an offset, if the bytes reach that far.
pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// The string that starts at an offset and ends before a zero byte, if that comes within 4 KiB.
pub(crate) fn string_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = bytes.get(offset..)?;
    Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(4096)])?])
}
