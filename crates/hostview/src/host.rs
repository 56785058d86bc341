//! Reads the content of the host's files, and notices when one is no longer the file that the guest looked up.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use simuboost_store::{PAGE_SIZE, Page};

use crate::catalog;
use crate::erofs::Time;
use crate::layout::BLOCK_BYTES;

/// So many files stay open. One that is open can still be read after it was removed or replaced on the host, as when
/// the user builds the program again.
const OPEN_FILES: usize = 128;

/// What tells one version of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub inode: u64,
    pub bytes: u64,
    pub modified: Time,
}

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        let nanoseconds = u32::try_from(metadata.mtime_nsec()).unwrap_or(0);
        Self { inode: metadata.ino(), bytes: metadata.len(), modified: Time { seconds: metadata.mtime(), nanoseconds } }
    }
}

/// The files that were read last, the latest at the back.
#[derive(Default)]
pub(crate) struct OpenFiles(VecDeque<OpenFile>);

struct OpenFile {
    first_block: u64,
    file: File,
}

impl OpenFiles {
    /// Reads one of the blocks of `file`. It fails if the file has changed, since the guest must not get a mixture of
    /// two versions.
    pub fn read(&mut self, file: &catalog::File, block: u64, page: &mut Page) -> io::Result<()> {
        let source = self.open(file)?;
        let offset = (block - file.first_block) * BLOCK_BYTES;
        let length = usize::try_from(file.identity.bytes - offset).map_or(PAGE_SIZE, |left| left.min(PAGE_SIZE));
        page[length..].fill(0);
        let outcome = source.read_exact_at(&mut page[..length], offset);
        // A write changes the time before it changes the content, so this comes after the read.
        if Identity::of(&source.metadata()?) != file.identity {
            return Err(io::Error::other("it has changed on the host since the guest first looked at it"));
        }
        outcome
    }

    fn open(&mut self, file: &catalog::File) -> io::Result<&File> {
        let position = self.0.iter().rposition(|open| open.first_block == file.first_block);
        let open = match position.and_then(|position| self.0.remove(position)) {
            Some(open) => open,
            None => {
                // A pipe or a link may have taken the file's place.
                let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
                let descriptor = rustix::fs::open(Path::new(&file.path), flags, Mode::empty())?;
                OpenFile { first_block: file.first_block, file: descriptor.into() }
            }
        };
        if self.0.len() == OPEN_FILES {
            self.0.pop_front();
        }
        self.0.push_back(open);
        Ok(&self.0[self.0.len() - 1].file)
    }
}
