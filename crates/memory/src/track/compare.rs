//! The `compare` tracker: it needs nothing from the kernel and trusts nothing, so it is the fallback and the oracle.

use super::{CopyCounts, Sink, Source, Tracker};
use crate::pool::{Content, ZERO};
use crate::{Error, slot};
use fixedbitset::FixedBitSet;
use simuboost_store::{Page, PageIndex};

pub(super) struct Compare {
    source: Source,
    /// RAM as of the last cut.
    shadow: Vec<Content>,
    changed: FixedBitSet,
}

impl Compare {
    pub(super) fn start(source: Source) -> Self {
        let pages = source.ram.pages();
        Self { source, shadow: vec![None; pages], changed: FixedBitSet::with_capacity(pages) }
    }

    /// Forgets which pages the cuts so far found changed, and returns them.
    pub(super) fn take_changed(&mut self) -> FixedBitSet {
        std::mem::replace(&mut self.changed, FixedBitSet::with_capacity(self.shadow.len()))
    }

    /// A page as it was at the last cut.
    pub(super) fn page(&self, page: usize) -> &Page {
        self.shadow[page].as_deref().unwrap_or(&ZERO)
    }
}

impl Tracker for Compare {
    fn cut(&mut self, _: &Sink) -> Result<(), Error> {
        let allocated = self.source.allocated()?;
        for (page, before) in self.shadow.iter_mut().enumerate() {
            if !allocated.contains(page) {
                if before.take().is_some() {
                    self.changed.insert(page);
                }
            } else if !self.source.mapping.equals(page, before.as_deref().unwrap_or(&ZERO)) {
                self.source.mapping.copy(page, before.get_or_insert_with(|| Box::new(ZERO)));
                self.changed.insert(page);
            }
        }
        Ok(())
    }

    fn finish(&mut self, sink: &Sink) -> Result<CopyCounts, Error> {
        let copy = |page: usize| {
            self.shadow[page].as_deref().map(|content| {
                let mut buffer = self.source.pool.take();
                *buffer = *content;
                buffer
            })
        };
        self.source.send(sink, self.changed.ones().map(|page| (page, copy(page))));
        let dirty_pages = self.changed.count_ones(..) as u64;
        self.changed.clear();
        Ok(CopyCounts { dirty_pages, pages_copied_in_pause: dirty_pages, ..CopyCounts::default() })
    }

    fn repeat(&mut self, pages: &[PageIndex]) {
        self.changed.extend(pages.iter().copied().map(slot));
    }

    fn take_as_stored(&mut self) -> Result<(), Error> {
        self.cut(&std::sync::mpsc::channel().0)?;
        self.changed.clear();
        Ok(())
    }
}
