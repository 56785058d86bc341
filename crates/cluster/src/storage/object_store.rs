//! The interface that a directory and an S3 bucket share: files that are written whole and read by range.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;

/// The limit for files that are read whole: descriptions, manifests, indexes and the boot files.
const MAX_WHOLE_BYTES: u64 = 1 << 30;
const STREAM_BYTES: u64 = 8 << 20;

/// The size of each file, by its name.
pub(crate) type Listing = BTreeMap<String, u64>;

/// The files of one run. Names are relative to it, and errors name the file.
pub(crate) trait ObjectStore: Send + Sync {
    /// Everything below `folder`, which may be absent, or `""` for the whole run.
    fn list(&self, folder: &str) -> io::Result<Listing>;

    /// Whether there is no file at all. This is quick, however many there are.
    fn is_empty(&self) -> io::Result<bool>;

    /// Gives less only where the file ends. A missing file is [`ErrorKind::NotFound`].
    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// The file appears whole and durable, or not at all: not if reading `content` to its end fails.
    fn write(&self, name: &str, content: &mut dyn Read) -> io::Result<()>;

    /// Removes a file, if it exists.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Frees the space of writes that were killed before their file appeared.
    fn remove_unfinished(&self) -> io::Result<()>;
}

impl dyn ObjectStore + '_ {
    /// Reads a whole file, or gives `None` if there is no such file.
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
        let mut bytes = Vec::new();
        for range in ranges {
            bytes.append(&mut self.read(name, range.clone())?);
        }
        Ok(bytes)
    }

    /// Reads the first `bytes` of a file, and fails at their end unless they have this `hash`.
    pub fn stream<'a>(&'a self, name: &'a str, bytes: u64, hash: Option<blake3::Hash>) -> impl Read + 'a {
        Stream { store: self, name, left: 0..bytes, buffer: io::Cursor::default(), hasher: blake3::Hasher::new(), hash }
    }
}

struct Stream<'a> {
    store: &'a dyn ObjectStore,
    name: &'a str,
    left: Range<u64>,
    buffer: io::Cursor<Vec<u8>>,
    hasher: blake3::Hasher,
    hash: Option<blake3::Hash>,
}

impl Read for Stream<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.buffer.position() == self.buffer.get_ref().len() as u64 {
            let damaged = |problem| io::Error::new(ErrorKind::InvalidData, format!("{} {problem}", self.name));
            if self.left.is_empty() {
                let sound = self.hash.is_none_or(|hash| hash == self.hasher.finalize());
                return if sound { Ok(0) } else { Err(damaged("is damaged: it does not match the hash in its name")) };
            }
            let bytes =
                self.store.read(self.name, self.left.start..self.left.end.min(self.left.start + STREAM_BYTES))?;
            if bytes.is_empty() {
                return Err(damaged("has shrunk while it was read"));
            }
            self.hasher.update(&bytes);
            self.left.start += bytes.len() as u64;
            self.buffer = io::Cursor::new(bytes);
        }
        self.buffer.read(into)
    }
}
