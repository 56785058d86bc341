//! The `log` tracker: asynchronous write-protection, and copying in rounds so that the cut has little left to do.

use super::{CopyCounts, Sink, Source, Tracker, Unprotected};
use crate::pool::{Content, ZERO};
use crate::userfault::Registration;
use crate::{Error, slot};
use fixedbitset::FixedBitSet;
use simuboost_store::PageIndex;
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_ROUNDS: usize = 8;
/// Copying this few pages takes less time than the scan of another round.
const FEW_PAGES: usize = 512;

pub(crate) struct Log {
    source: Source,
    registration: Arc<Registration>,
    unprotected: Unprotected,
    /// Written pages with no current copy.
    stale: FixedBitSet,
    copies: BTreeMap<usize, Content>,
    counts: CopyCounts,
    under_kvm: bool,
}

impl Log {
    /// `registration` has asynchronous write-protection.
    pub(crate) fn start(source: Source, registration: Arc<Registration>) -> Result<Self, Error> {
        let unprotected = Unprotected::start(&source)?;
        let stale = unprotected.ever_used.clone();
        Ok(Self {
            source,
            registration,
            unprotected,
            stale,
            copies: BTreeMap::new(),
            counts: CopyCounts::default(),
            under_kvm: false,
        })
    }

    /// Reads the log and copies what the budget has room for. Returns how many pages that was.
    fn round(&mut self) -> Result<usize, Error> {
        let written = if self.under_kvm {
            self.registration.take_written_sparingly()?
        } else {
            self.registration.take_written()?
        };
        for range in written {
            self.counts.pages_logged += range.len() as u64;
            self.stale.insert_range(range);
        }
        self.unprotected.widen(&self.source, &mut self.stale)?;
        let Source { mapping, pool, .. } = &self.source;
        let mut copied = 0;
        let mut no_room = Vec::new();
        for page in self.stale.ones() {
            let copy = self.copies.entry(page).or_default();
            if copy.is_none() && !mapping.equals(page, &ZERO) {
                *copy = pool.try_take();
                if copy.is_none() {
                    self.copies.remove(&page);
                    no_room.push(page);
                    continue;
                }
            }
            if let Some(buffer) = copy {
                mapping.copy(page, buffer);
            }
            copied += 1;
        }
        self.stale.clear();
        self.stale.extend(no_room);
        Ok(copied)
    }

    fn send_copies(&mut self, sink: &Sink) {
        self.counts.dirty_pages += self.copies.len() as u64;
        self.source.send(sink, std::mem::take(&mut self.copies));
    }
}

impl Tracker for Log {
    fn expect_kvm(&mut self) {
        self.under_kvm = true;
    }

    fn prepare(&mut self) -> Result<(), Error> {
        let mut before = None;
        for _ in 0..MAX_ROUNDS {
            let copied = self.round()?;
            self.counts.pages_copied_in_background += copied as u64;
            let gaining = before.is_none_or(|before: usize| copied < before / 4 * 3);
            if copied <= FEW_PAGES || !gaining {
                break;
            }
            before = Some(copied);
        }
        Ok(())
    }

    fn cut(&mut self, sink: &Sink) -> Result<(), Error> {
        self.counts.pages_copied_in_pause += self.round()? as u64;
        if !self.stale.is_clear() {
            self.send_copies(sink);
            self.source.send(sink, self.stale.ones().map(|page| (page, self.source.copy(page))));
            let streamed = self.stale.count_ones(..) as u64;
            self.counts.dirty_pages += streamed;
            self.counts.pages_copied_in_pause += streamed;
            self.stale.clear();
        }
        Ok(())
    }

    fn finish(&mut self, sink: &Sink) -> Result<CopyCounts, Error> {
        self.send_copies(sink);
        Ok(std::mem::take(&mut self.counts))
    }

    fn repeat(&mut self, pages: &[PageIndex]) {
        self.stale.extend(pages.iter().copied().map(slot));
    }

    fn take_as_stored(&mut self) -> Result<(), Error> {
        self.stale.clear();
        Ok(())
    }
}
