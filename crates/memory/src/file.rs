//! Memory that the supervisor shares with QEMU.

use crate::{Error, failed, slot};
use rustix::fs::{MemfdFlags, SeekFrom, inotify, memfd_create, seek};
use rustix::io::Errno;
use simuboost_store::{PAGE_SIZE, Page, PageIndex};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

const PAGE_BYTES: u64 = PAGE_SIZE as u64;

/// An anonymous file of pages. It has no name in `/dev/shm`, so it is not limited by it and cannot be left behind.
#[derive(Debug)]
pub struct MemoryFile {
    file: File,
    pages: usize,
}

impl MemoryFile {
    /// A file of zeros that takes no memory yet.
    pub fn new(bytes: u64) -> Result<Self, Error> {
        let created = memfd_create("simuboost-ram", MemfdFlags::CLOEXEC).map_err(failed("create guest RAM"))?;
        // The descriptor from memfd_create raises no inotify events; one that is opened by path does.
        let file = File::options().read(true).write(true).open(path_of(&created)).map_err(failed("open guest RAM"))?;
        file.set_len(bytes).map_err(failed("size guest RAM"))?;
        Ok(Self { file, pages: slot(PageIndex(bytes / PAGE_BYTES)) })
    }

    /// The file, to pass to QEMU.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn pages(&self) -> usize {
        self.pages
    }

    pub(crate) fn read(&self, page: PageIndex, into: &mut Page) -> Result<(), Error> {
        self.file.read_exact_at(into, page.0 * PAGE_BYTES).map_err(failed("read guest RAM"))
    }

    pub(crate) fn write(&self, page: PageIndex, content: &Page) -> std::io::Result<()> {
        self.file.write_all_at(content, page.0 * PAGE_BYTES)
    }

    /// Gives pages back to the host; they read as zero.
    pub(crate) fn discard(&self, pages: Range<usize>) -> Result<(), Error> {
        use rustix::fs::FallocateFlags as Mode;
        let offset = pages.start as u64 * PAGE_BYTES;
        let length = pages.len() as u64 * PAGE_BYTES;
        rustix::fs::fallocate(&self.file, Mode::PUNCH_HOLE | Mode::KEEP_SIZE, offset, length)
            .map_err(failed("discard guest RAM"))
    }

    /// The pages that have memory or swap behind them. All others are zero.
    pub(crate) fn allocated(&self) -> Result<Vec<Range<usize>>, Error> {
        let mut ranges = Vec::new();
        let mut end = 0;
        loop {
            let start = match seek(&self.file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(ranges),
                found => found.map_err(failed("find the used part of guest RAM"))?,
            };
            end = seek(&self.file, SeekFrom::Hole(start)).map_err(failed("find the used part of guest RAM"))?;
            ranges.push(slot(PageIndex(start / PAGE_BYTES))..slot(PageIndex(end.div_ceil(PAGE_BYTES))));
        }
    }

    pub(crate) fn watch_discards(&self) -> Result<Discards, Error> {
        let flags = inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK;
        let events = inotify::init(flags).map_err(failed("watch guest RAM (see fs.inotify.max_user_instances)"))?;
        inotify::add_watch(&events, path_of(&self.file), inotify::WatchFlags::MODIFY)
            .map_err(failed("watch guest RAM (see fs.inotify.max_user_watches)"))?;
        Ok(Discards(events))
    }
}

fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Notices changes that write-protection misses: holes punched in the file, and `write` calls.
/// Stores through a mapping raise no inotify event, so a running guest does not.
pub(crate) struct Discards(OwnedFd);

impl Discards {
    /// Whether any page may have changed that way since the last call.
    pub(crate) fn happened(&self) -> bool {
        let mut any = false;
        while rustix::io::read(&self.0, &mut [0; 256]).is_ok() {
            any = true;
        }
        any
    }
}

/// Joins ascending pages into ranges.
pub(crate) fn runs(pages: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for page in pages {
        match runs.last_mut() {
            Some(run) if run.end == page => run.end += 1,
            _ => runs.push(page..page + 1),
        }
    }
    runs
}
