//! Writes files to the destination of a copy, counts them, and stops when the copy is interrupted.

use crate::layout;
use crate::storage::ObjectStore;
use crate::threads::lock;
use serde::Serialize;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// What a copy did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// Files that were sent.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The checkpoints that the destination has now.
    pub checkpoints: u64,
}

pub(super) struct Transfer {
    pub to: Arc<dyn ObjectStore>,
    stop: Arc<AtomicBool>,
    pub copied: Mutex<Copied>,
}

impl Transfer {
    pub fn new(to: Arc<dyn ObjectStore>, stop: Arc<AtomicBool>) -> Self {
        Self { to, stop, copied: Mutex::default() }
    }

    /// Lets `write` write one file and say how many bytes that took.
    pub fn count(&self, write: impl FnOnce() -> io::Result<u64>) -> io::Result<()> {
        if self.stop.load(Relaxed) {
            return Err(io::Error::other("interrupted"));
        }
        let bytes = write()?;
        let mut copied = lock(&self.copied);
        copied.files += 1;
        copied.bytes += bytes;
        Ok(())
    }

    pub fn put(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.count(|| self.to.write(name, &mut &*content).map(|()| content.len() as u64))
    }

    /// Streams a file from another store. A pack arrives only if it matches the hash in its name.
    pub fn send(&self, from: &dyn ObjectStore, name: &str, bytes: u64, new_name: &str) -> io::Result<()> {
        let hash = layout::parse_pack(name).map(|(_, hash)| hash);
        self.count(|| self.to.write(new_name, &mut from.stream(name, bytes, hash)).map(|()| bytes))
    }
}
