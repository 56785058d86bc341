//! What a directory and a bucket have in common.

use crate::supply::{BLOCK_BYTES, Blob, Origin};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

/// For files that are read whole: descriptions, manifests, indexes and the boot files.
const MAX_WHOLE_BYTES: u64 = 1 << 30;
const STREAM_BYTES: u64 = 8 << 20;

/// Sizes by name.
pub(crate) type Listing = BTreeMap<String, u64>;

/// The files of one run. Names are relative to it, and errors name the file.
pub(crate) trait Shelf: Send + Sync {
    /// Everything below `folder`, which may be absent, or `""` for the whole run.
    fn list(&self, folder: &str) -> io::Result<Listing>;

    /// Quick, however much there is.
    fn is_empty(&self) -> io::Result<bool>;

    /// Gives less only where the file ends. A missing file is [`ErrorKind::NotFound`].
    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// The file appears whole and durable, or not at all: not if reading `content` to its end fails.
    fn write(&self, name: &str, content: &mut dyn Read) -> io::Result<()>;

    /// A missing file is no error.
    fn remove(&self, name: &str) -> io::Result<()>;
}

impl dyn Shelf + '_ {
    /// `None` if there is no such file.
    pub fn get(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        match self.read(name, 0..MAX_WHOLE_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(bytes) if bytes.len() as u64 == MAX_WHOLE_BYTES => {
                Err(io::Error::other(format!("{name} is beyond the limit of {MAX_WHOLE_BYTES} bytes")))
            }
            read => read.map(Some),
        }
    }

    /// These ascending ranges, end to end, as far as the file goes.
    pub fn read_ranges(&self, name: &str, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
        ranges
            .iter()
            .map(|range| self.read(name, range.clone()))
            .collect::<io::Result<Vec<_>>>()
            .map(|all| all.concat())
    }

    /// Reads the first `bytes` of a file, and fails at their end unless they have this `hash`.
    pub fn stream<'a>(&'a self, name: &'a str, bytes: u64, hash: Option<blake3::Hash>) -> impl Read + 'a {
        Stream { shelf: self, name, left: 0..bytes, held: io::Cursor::default(), hasher: blake3::Hasher::new(), hash }
    }
}

struct Stream<'a> {
    shelf: &'a dyn Shelf,
    name: &'a str,
    left: Range<u64>,
    held: io::Cursor<Vec<u8>>,
    hasher: blake3::Hasher,
    hash: Option<blake3::Hash>,
}

impl Read for Stream<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.held.position() == self.held.get_ref().len() as u64 {
            let damaged = |problem| io::Error::new(ErrorKind::InvalidData, format!("{} {problem}", self.name));
            if self.left.is_empty() {
                let sound = self.hash.is_none_or(|hash| hash == self.hasher.finalize());
                return if sound { Ok(0) } else { Err(damaged("is damaged: it does not match the hash in its name")) };
            }
            let bytes =
                self.shelf.read(self.name, self.left.start..self.left.end.min(self.left.start + STREAM_BYTES))?;
            if bytes.is_empty() {
                return Err(damaged("has shrunk while it was read"));
            }
            self.hasher.update(&bytes);
            self.left.start += bytes.len() as u64;
            self.held = io::Cursor::new(bytes);
        }
        self.held.read(into)
    }
}

/// A request to a store takes far longer than one to the producer, so each fetches more.
pub(crate) struct ShelfOrigin(pub Arc<dyn Shelf>);

impl Origin for ShelfOrigin {
    fn window(&self) -> u64 {
        BLOCK_BYTES
    }

    fn fetch(&self, blob: &Blob, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
        self.0.read_ranges(&blob.name, ranges)
    }
}
