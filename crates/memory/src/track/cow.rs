//! The `cow` tracker: the cut only protects. Pages are copied afterwards, and a write to an uncopied page waits
//! for its copy. With KVM's dirty log it is the `kvm` tracker.

use super::kvm::{Kvm, KvmLog};
use super::{CopyCounts, Sink, Source, Tracker, Unprotected};
use crate::file::runs;
use crate::pool::BATCH_PAGES;
use crate::userfault::{FEATURE_WP_SHMEM, Handler, Registration};
use crate::{Error, RemoteRam, lock, slot};
use fixedbitset::FixedBitSet;
use simuboost_store::PageIndex;
use std::sync::{Arc, Mutex};

/// Protecting one range costs about as much as walking this many pages in a single call.
const PAGES_PER_CALL: usize = 64;

pub(super) struct Cow {
    source: Arc<Source>,
    registration: Arc<Registration>,
    unprotected: Unprotected,
    state: Arc<Mutex<State>>,
    handler: Handler,
    kvm: Option<Kvm>,
}

struct State {
    /// Written since the last cut.
    written: FixedBitSet,
    /// Part of the last cut, and not yet copied.
    uncopied: FixedBitSet,
    /// Where those go.
    sink: Option<Sink>,
    faults: u64,
    counts: CopyCounts,
}

impl Cow {
    pub(super) fn start(source: Source, remote: Option<RemoteRam>, kvm: Option<KvmLog>) -> Result<Self, Error> {
        let pages = source.ram.pages();
        let mut registration = Registration::new(remote, pages, FEATURE_WP_SHMEM)?;
        if let Some(kvm) = &kvm {
            registration.add_alias(kvm.alias)?;
        }
        let registration = Arc::new(registration);
        let unprotected = Unprotected::start(&source)?;
        let source = Arc::new(source);
        let state = Arc::new(Mutex::new(State {
            written: unprotected.ever_used.clone(),
            uncopied: FixedBitSet::with_capacity(pages),
            sink: None,
            faults: 0,
            counts: CopyCounts::default(),
        }));
        let handler = Handler::spawn(Arc::clone(&registration), {
            let source = Arc::clone(&source);
            let registration = Arc::clone(&registration);
            let state = Arc::clone(&state);
            move |faulted| {
                let page = faulted % pages;
                let state = &mut *lock(&state);
                if let Some(sink) = state.sink.as_ref().filter(|_| state.uncopied.contains(page)) {
                    source.send(sink, [(page, source.copy(page))]);
                    state.uncopied.remove(page);
                    state.counts.cow_faults += 1;
                }
                state.written.insert(page);
                state.faults += 1;
                registration.protect(faulted..faulted + 1, false)
            }
        })?;
        Ok(Self { source, registration, unprotected, state, handler, kvm: kvm.map(|log| Kvm::new(log, pages)) })
    }
}

impl Tracker for Cow {
    fn cut(&mut self, sink: &Sink) -> Result<(), Error> {
        self.handler.check()?;
        let state = &mut *lock(&self.state);
        self.unprotected.widen(&self.source, &mut state.written)?;
        let ranges = runs(state.written.ones());
        let pages = self.source.ram.pages();
        if ranges.len() < pages / PAGES_PER_CALL {
            ranges.into_iter().try_for_each(|range| self.registration.protect(range, true))?;
        } else {
            self.registration.protect(0..pages, true)?;
        }
        let mut logged_by_kvm = None;
        if let Some(kvm) = &mut self.kvm {
            // Pages that only KVM wrote are still protected in QEMU's own mapping.
            logged_by_kvm = Some(kvm.collect(&mut state.written)?);
            self.unprotected.ever_used.union_with(&state.written);
            kvm.protect(&self.registration, &state.written)?;
        }
        std::mem::swap(&mut state.written, &mut state.uncopied);
        state.sink = Some(sink.clone());
        let write_faults = std::mem::take(&mut state.faults);
        state.counts = CopyCounts {
            dirty_pages: state.uncopied.count_ones(..) as u64,
            pages_logged: logged_by_kvm.unwrap_or(write_faults),
            write_faults,
            ..CopyCounts::default()
        };
        Ok(())
    }

    fn finish(&mut self, sink: &Sink) -> Result<CopyCounts, Error> {
        let uncopied: Vec<_> = lock(&self.state).uncopied.ones().collect();
        // The page stays protected and listed until its copy is complete, so the lock is not held while waiting for
        // a buffer. If the handler got there first, its copy is the right one.
        let copy = |&page: &usize| {
            let content = self.source.copy(page);
            let mut state = lock(&self.state);
            if state.uncopied.contains(page) {
                state.uncopied.remove(page);
                state.counts.pages_copied_in_background += 1;
                return Some((page, content));
            }
            drop(self.source.pool.batch(vec![(PageIndex::default(), content)]));
            None
        };
        for pages in uncopied.chunks(BATCH_PAGES) {
            self.source.send(sink, pages.iter().filter_map(copy));
            if let Some(kvm) = &mut self.kvm {
                kvm.copied(&self.registration, pages)?;
            }
        }
        self.handler.check()?;
        let mut state = lock(&self.state);
        state.sink = None;
        Ok(state.counts)
    }

    fn repeat(&mut self, pages: &[PageIndex]) {
        lock(&self.state).written.extend(pages.iter().copied().map(slot));
    }

    fn take_as_stored(&mut self) -> Result<(), Error> {
        lock(&self.state).written.clear();
        Ok(())
    }
}
