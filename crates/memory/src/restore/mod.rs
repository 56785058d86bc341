//! Fills a worker's RAM from a checkpoint, and checks it against another after the replay.

mod lazy;
mod resumed;

pub use resumed::Resumed;

use crate::file::runs;
use crate::pool::ZERO;
use crate::userfault::{FEATURE_MISSING_SHMEM, FEATURE_WP_ASYNC, Registration};
use crate::{Error, MemoryFile, RemoteRam, lock, page_at, slot};
use fixedbitset::FixedBitSet;
use lazy::LazyLoader;
use serde::{Deserialize, Serialize};
use simuboost_store::{Checkpoint, Page, PageIndex, Plane};
use std::sync::{Arc, Mutex};

/// A way to fill RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RestoreKind {
    /// Pages arrive when the guest first touches them, or earlier if they are known to be needed.
    Lazy,
    /// Pages are written before the guest starts.
    Eager,
}

/// One worker's guest RAM. It outlives each QEMU, so the next load costs only the difference.
pub struct Replica {
    ram: MemoryFile,
    kind: RestoreKind,
    logs_writes: bool,
    /// The checkpoint that every filled page is known to equal.
    holds: Option<Checkpoint>,
    /// The pages that lazy restore has filled.
    filled: Arc<Mutex<FixedBitSet>>,
}

impl Replica {
    /// Empty RAM. Unless it `logs_writes`, all pages in use are read to find differences.
    pub fn new(bytes: u64, kind: RestoreKind, logs_writes: bool) -> Result<Self, Error> {
        let ram = MemoryFile::new(bytes)?;
        let filled = Arc::new(Mutex::new(FixedBitSet::with_capacity(ram.pages())));
        Ok(Self { ram, kind, logs_writes, holds: None, filled })
    }

    /// The file to give to QEMU.
    pub fn ram(&self) -> &MemoryFile {
        &self.ram
    }

    /// Removes or replaces the pages that differ from `start`. QEMU may be starting meanwhile.
    pub fn roll_to(&mut self, start: &Checkpoint) -> Result<(), Error> {
        let filled = &mut *lock(&self.filled);
        let outdated = match (self.holds.take(), self.kind) {
            (Some(held), _) => held.diff(start, Plane::Ram)?,
            (None, kind) => {
                self.ram.discard(0..self.ram.pages())?;
                filled.clear();
                if kind == RestoreKind::Eager { start.occupied(Plane::Ram)? } else { Vec::new() }
            }
        };
        if self.kind == RestoreKind::Eager {
            return Ok(start.read_pages(Plane::Ram, &outdated, |page, content| self.ram.write(page, content))?);
        }
        for range in runs(outdated.into_iter().map(slot).filter(|&page| filled.contains(page))) {
            filled.remove_range(range.clone());
            self.ram.discard(range)?;
        }
        Ok(())
    }

    /// Serves and watches QEMU's use of RAM from `start`, which `roll_to` was given, to `end`.
    pub fn watch(
        &mut self,
        remote: Option<RemoteRam>,
        start: &Checkpoint,
        end: &Checkpoint,
    ) -> Result<Watch<'_>, Error> {
        let lazy = self.kind == RestoreKind::Lazy;
        let features =
            if lazy { FEATURE_MISSING_SHMEM } else { 0 } | if self.logs_writes { FEATURE_WP_ASYNC } else { 0 };
        let registration =
            (features != 0).then(|| Registration::new(remote, self.ram.pages(), features)).transpose()?.map(Arc::new);
        let loader = match &registration {
            Some(ram) if lazy => Some(LazyLoader::start(ram, start, end, &self.filled, self.logs_writes)?),
            _ => None,
        };
        Ok(Watch { replica: self, registration, loader, start: start.clone(), end: end.clone() })
    }

    /// Goes on serving and watching the same QEMU, from the checkpoint that it has reached to `end`.
    pub fn resume_watch(&mut self, paused: PausedWatch, end: &Checkpoint) -> Watch<'_> {
        let PausedWatch { registration, mut loader, reached } = paused;
        self.holds = None;
        if let Some(loader) = &mut loader {
            loader.move_to(&reached, end);
        }
        Watch { replica: self, registration, loader, start: reached, end: end.clone() }
    }
}

/// A replica whose QEMU has stopped at a checkpoint, and may go on.
pub struct PausedWatch {
    registration: Option<Arc<Registration>>,
    loader: Option<LazyLoader>,
    reached: Checkpoint,
}

/// A replica in use by one QEMU.
pub struct Watch<'a> {
    replica: &'a mut Replica,
    registration: Option<Arc<Registration>>,
    loader: Option<LazyLoader>,
    start: Checkpoint,
    end: Checkpoint,
}

impl Watch<'_> {
    /// Starts fetching the pages that the interval is known to use.
    pub fn prefetch(&mut self) -> Result<(), Error> {
        self.loader.as_mut().map_or(Ok(()), LazyLoader::prefetch)
    }

    /// Fails if a page could not be served.
    pub fn check(&self) -> Result<(), Error> {
        self.loader.as_ref().map_or(Ok(()), LazyLoader::check)
    }

    /// The pages that have been filled or written. Any other still equals the start checkpoint.
    pub fn pages_in_use(&self) -> Result<impl Iterator<Item = PageIndex>, Error> {
        Ok(self.replica.ram.allocated()?.into_iter().flatten().map(page_at))
    }

    /// Reads one of those.
    pub fn read(&self, page: PageIndex, content: &mut Page) -> Result<(), Error> {
        self.replica.ram.read(page, content)
    }

    /// With the guest stopped: the pages that differ from the end checkpoint.
    ///
    /// An unwritten page still equals the start checkpoint, so only written pages are read.
    pub fn differences(&mut self) -> Result<Vec<PageIndex>, Error> {
        if let Some(loader) = &mut self.loader {
            loader.end_prefetch();
        }
        self.check()?;
        let ram = &self.replica.ram;
        let ranges = match &self.registration {
            Some(registration) if self.replica.logs_writes => registration.take_written()?,
            _ => ram.allocated()?,
        };
        let mut written = FixedBitSet::with_capacity(ram.pages());
        ranges.into_iter().for_each(|range| written.insert_range(range));
        let mut wrong = self.start.diff(&self.end, Plane::Ram)?;
        wrong.retain(|&page| !written.contains(slot(page)));
        let mut content = ZERO;
        for page in written.ones().map(page_at) {
            ram.read(page, &mut content)?;
            if !self.end.matches(Plane::Ram, page, &content)? {
                wrong.push(page);
            }
        }
        wrong.sort_unstable();
        self.replica.holds = wrong.is_empty().then(|| self.end.clone());
        Ok(wrong)
    }

    /// Ends an interval that has no [differences](Watch::differences), but keeps QEMU's RAM registered.
    pub fn pause(self) -> PausedWatch {
        PausedWatch { registration: self.registration, loader: self.loader, reached: self.end }
    }
}
