//! The memory budget: a bounded set of buffers for pages on their way to the store.

use crate::lock;
use simuboost_store::{PAGE_SIZE, Page, PageIndex};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

pub(crate) static ZERO: Page = [0; PAGE_SIZE];
/// Pages that travel together. Buffers come back a batch at a time.
pub(crate) const BATCH_PAGES: usize = 256;

/// A page's content; zeros take no buffer.
pub(crate) type Content = Option<Box<Page>>;

pub(crate) struct Pool {
    state: Mutex<State>,
    returned: Condvar,
}

struct State {
    /// Kept rather than freed, since copying into fresh memory is several times slower.
    spare: Vec<Box<Page>>,
    unallocated: u64,
}

impl Pool {
    pub(crate) fn new(budget_bytes: u64) -> Arc<Self> {
        // Two threads can each hold an unsent batch; with less than that they could wait for ever.
        let unallocated = (budget_bytes / PAGE_SIZE as u64).max(4 * BATCH_PAGES as u64);
        Arc::new(Self { state: Mutex::new(State { spare: Vec::new(), unallocated }), returned: Condvar::new() })
    }

    pub(crate) fn try_take(&self) -> Option<Box<Page>> {
        lock(&self.state).take()
    }

    /// Waits for the store to give a buffer back. This is the back-pressure.
    pub(crate) fn take(&self) -> Box<Page> {
        let mut state = lock(&self.state);
        loop {
            match state.take() {
                Some(buffer) => return buffer,
                None => state = self.returned.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    pub(crate) fn batch(self: &Arc<Self>, pages: Vec<(PageIndex, Content)>) -> Batch {
        Batch { pages, pool: Arc::clone(self) }
    }
}

impl State {
    fn take(&mut self) -> Option<Box<Page>> {
        self.spare.pop().or_else(|| {
            self.unallocated = self.unallocated.checked_sub(1)?;
            Some(Box::new(ZERO))
        })
    }
}

/// Copies of pages as they were at a cut. Dropping it returns their memory to the budget.
pub struct Batch {
    pages: Vec<(PageIndex, Content)>,
    pool: Arc<Pool>,
}

impl Batch {
    /// Each page and its content.
    pub fn pages(&self) -> impl Iterator<Item = (PageIndex, &Page)> {
        self.pages.iter().map(|(index, content)| (*index, content.as_deref().unwrap_or(&ZERO)))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        lock(&self.pool.state).spare.extend(self.pages.drain(..).filter_map(|(_, content)| content));
        self.pool.returned.notify_all();
    }
}
