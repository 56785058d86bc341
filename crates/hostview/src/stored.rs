//! The view of a guest that runs again from a checkpoint, and gets only what its run holds.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use simuboost_disk::{Availability, Disk, ReadOnlyArea};
use simuboost_store::{BaseImage, Page};

use crate::catalog::Catalog;
use crate::{blocks, layout};

/// Answers from the disk of a checkpoint. A block that this lacks is an I/O error for the guest.
#[derive(Default)]
pub struct StoredView {
    /// A guest that is still booting has none.
    recorded: Option<Arc<dyn BaseImage>>,
    /// It is loaded only when a block is missing, which does not happen in most replays.
    catalog: Mutex<Option<Catalog>>,
    failed_reads: AtomicU64,
}

impl StoredView {
    /// `recorded` is the whole disk of a checkpoint.
    pub fn new(recorded: Arc<dyn BaseImage>) -> Self {
        Self { recorded: Some(recorded), ..Self::default() }
    }

    /// How many of the guest's reads have failed for lack of a block.
    pub fn failed_reads(&self) -> u64 {
        self.failed_reads.load(Relaxed)
    }

    fn read_block(&self, block: u64, page: &mut Page) -> io::Result<Availability> {
        let Some(recorded) = self.recorded.as_deref() else { return Ok(Availability::Missing) };
        if blocks::read(recorded, block, page)? == Availability::Present {
            return Ok(Availability::Present);
        }
        // The simulation of a fast recording draws other names for its temporary files, and so looks for them in other
        // blocks of a directory. The catalog has all of those.
        let mut loaded = self.catalog.lock().unwrap_or_else(PoisonError::into_inner);
        let catalog = match &mut *loaded {
            Some(catalog) => catalog,
            empty => empty.insert(Catalog::load(recorded)?),
        };
        let Some(content) = catalog.directory_block(block) else { return Ok(Availability::Missing) };
        *page = content;
        Ok(Availability::Present)
    }
}

impl ReadOnlyArea for StoredView {
    fn range(&self) -> Range<u64> {
        layout::VIEW
    }

    fn read(&self, offset: u64, buffer: &mut [u8], _: &Disk) -> io::Result<Availability> {
        let availability = blocks::read_range(offset, buffer, |block, page| self.read_block(block, page))?;
        if availability == Availability::Missing {
            self.failed_reads.fetch_add(1, Relaxed);
        }
        Ok(availability)
    }
}
