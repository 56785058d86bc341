//! Lazy restore: one thread answers faults, and another fetches ahead.

use crate::pool::ZERO;
use crate::userfault::{Handler, Registration};
use crate::{Error, failed, lock, page_at, slot};
use fixedbitset::FixedBitSet;
use simuboost_store::{Checkpoint, Page, Plane};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// After a fault, the zero pages in its aligned group of this size are filled too: they cost no read.
const GROUP_PAGES: usize = 16;

pub(super) struct LazyLoader {
    shared: Arc<Shared>,
    handler: Handler,
    prefetcher: Option<JoinHandle<()>>,
}

struct Shared {
    ram: Arc<Registration>,
    /// The checkpoints at which the interval starts and ends.
    ends: Mutex<[Checkpoint; 2]>,
    filled: Arc<Mutex<FixedBitSet>>,
    protected: bool,
    ending: AtomicBool,
}

impl LazyLoader {
    pub(super) fn start(
        ram: &Arc<Registration>,
        start: &Checkpoint,
        end: &Checkpoint,
        filled: &Arc<Mutex<FixedBitSet>>,
        protected: bool,
    ) -> Result<Self, Error> {
        let ends = Mutex::new([start.clone(), end.clone()]);
        let filled = Arc::clone(filled);
        let shared = Arc::new(Shared { ram: Arc::clone(ram), ends, filled, protected, ending: false.into() });
        let handler = Handler::spawn(Arc::clone(ram), {
            let shared = Arc::clone(&shared);
            move |page| shared.answer(page)
        })?;
        Ok(Self { shared, handler, prefetcher: None })
    }

    /// Serves a later interval. No page that is still missing may differ in its `start`.
    pub(super) fn move_to(&mut self, start: &Checkpoint, end: &Checkpoint) {
        self.end_prefetch();
        *lock(&self.shared.ends) = [start.clone(), end.clone()];
        self.shared.ending.store(false, Relaxed);
    }

    pub(super) fn prefetch(&mut self) -> Result<(), Error> {
        let shared = Arc::clone(&self.shared);
        let thread = std::thread::Builder::new().name("prefetch".into()).spawn(move || {
            // If the guest needs a page that cannot be fetched, the fault handler reports that.
            let _ = shared.prefetch();
        });
        self.prefetcher = Some(thread.map_err(failed("start prefetching"))?);
        Ok(())
    }

    pub(super) fn end_prefetch(&mut self) {
        self.shared.ending.store(true, Relaxed);
        if let Some(thread) = self.prefetcher.take() {
            // Only speed depends on the prefetcher.
            let _ = thread.join();
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.handler.check()
    }
}

impl Drop for LazyLoader {
    fn drop(&mut self) {
        self.end_prefetch();
    }
}

impl Shared {
    fn is_filled(&self, page: usize) -> bool {
        lock(&self.filled).contains(page)
    }

    fn fill(&self, page: usize, content: &Page) -> std::io::Result<()> {
        self.ram.fill(page, content, self.protected)?;
        lock(&self.filled).insert(page);
        Ok(())
    }

    fn answer(&self, page: usize) -> Result<(), Error> {
        if self.is_filled(page) {
            // Either the prefetcher won the race, and this only wakes the guest, or the page was discarded since.
            return self.ram.fill(page, &ZERO, false).map(drop).map_err(failed("refill a discarded page"));
        }
        let start = lock(&self.ends)[0].clone();
        let mut content = ZERO;
        start.read_page(Plane::Ram, page_at(page), &mut content)?;
        self.fill(page, &content).map_err(failed("restore a page"))?;
        let first = page - page % GROUP_PAGES;
        let end = (first + GROUP_PAGES).min(lock(&self.filled).len());
        for other in first..end {
            if !self.is_filled(other) && start.is_zero(Plane::Ram, page_at(other))? {
                self.fill(other, &ZERO).map_err(failed("restore a page"))?;
            }
        }
        Ok(())
    }

    /// The pages that differ in the next checkpoint are certain to be touched.
    fn prefetch(&self) -> Result<(), Error> {
        let [start, end] = lock(&self.ends).clone();
        let mut pages = start.diff(&end, Plane::Ram)?;
        pages.retain(|&page| !self.is_filled(slot(page)));
        Ok(start.read_pages(Plane::Ram, &pages, |page, content| {
            if self.ending.load(Relaxed) {
                return Err(std::io::ErrorKind::Interrupted.into());
            }
            if self.is_filled(slot(page)) { Ok(()) } else { self.fill(slot(page), content) }
        })?)
    }
}
