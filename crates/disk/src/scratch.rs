//! The nameless file that holds a disk's written blocks.
//!
//! The guest cannot wait for room on the host's disk, so while that is full, blocks stay in memory instead.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use simuboost_store::{PAGE_SIZE, Page};

/// 256 MiB.
const MOST_BLOCKS_IN_MEMORY: usize = 1 << 16;
const BLOCK_BYTES: u64 = PAGE_SIZE as u64;

pub struct Scratch {
    pub file: File,
    directory: PathBuf,
    /// The blocks that the file could not take, by their offset in it.
    in_memory: Mutex<BTreeMap<u64, Box<Page>>>,
}

impl Scratch {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(directory).map_err(|error| explain(directory, &error))?;
        Ok(Self { file, directory: directory.into(), in_memory: Mutex::default() })
    }

    fn in_memory(&self) -> MutexGuard<'_, BTreeMap<u64, Box<Page>>> {
        self.in_memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes whole blocks.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let outcome = self.file.write_all_at(bytes, offset);
        let blocks = (offset..).step_by(PAGE_SIZE).zip(bytes.as_chunks::<PAGE_SIZE>().0);
        let mut in_memory = self.in_memory();
        let has_room = in_memory.len() + bytes.len() / PAGE_SIZE <= MOST_BLOCKS_IN_MEMORY;
        match outcome {
            Ok(()) => blocks.for_each(|(offset, _)| drop(in_memory.remove(&offset))),
            Err(error) if has_room && matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                in_memory.extend(blocks.map(|(offset, block)| (offset, Box::new(*block))));
            }
            Err(error) => return Err(explain(&self.directory, &error)),
        }
        Ok(())
    }

    /// Reads any part of what has been written.
    pub fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let in_memory = self.in_memory();
        if in_memory.is_empty() {
            drop(in_memory);
            return self.read_file(offset, buffer);
        }
        while !buffer.is_empty() {
            let start = usize::try_from(offset % BLOCK_BYTES).expect("blocks are small");
            let (part, rest) = buffer.split_at_mut(buffer.len().min(PAGE_SIZE - start));
            match in_memory.get(&(offset - start as u64)) {
                Some(block) => part.copy_from_slice(&block[start..][..part.len()]),
                None => self.read_file(offset, part)?,
            }
            offset += part.len() as u64;
            buffer = rest;
        }
        Ok(())
    }

    fn read_file(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(|error| explain(&self.directory, &error))
    }
}

fn explain(directory: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot keep the guest's disk writes in {}: {error}", directory.display()))
}
