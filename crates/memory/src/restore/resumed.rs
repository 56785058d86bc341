//! RAM for a guest that goes on from a checkpoint, rather than being replayed up to another.

use super::lazy::LazyLoader;
use crate::track::{Source, log::Log};
use crate::userfault::{FEATURE_MISSING_SHMEM, FEATURE_WP_ASYNC, Registration};
use crate::{Error, MemoryFile, RemoteRam, RestoreKind, Tracker, TrackerKind, Tracking, start_tracker};
use fixedbitset::FixedBitSet;
use simuboost_store::{Checkpoint, Plane};
use std::sync::{Arc, Mutex};

/// More threads than this would only wait for the store's caches.
const MOST_THREADS: usize = 4;

/// Fills one QEMU's RAM from a checkpoint. It must live as long as that QEMU.
pub struct Resumed {
    ram: Arc<MemoryFile>,
    start: Checkpoint,
    next: Checkpoint,
    kind: RestoreKind,
    loader: Option<LazyLoader>,
}

impl Resumed {
    /// `ram` is empty, and QEMU may be starting on it. What differs in `next` is fetched first.
    pub fn new(ram: Arc<MemoryFile>, start: Checkpoint, next: Checkpoint, kind: RestoreKind) -> Result<Self, Error> {
        if kind == RestoreKind::Eager {
            fill_eagerly(&ram, &start)?;
        }
        Ok(Self { ram, start, next, kind, loader: None })
    }

    /// Answers QEMU's page faults from now on.
    pub fn serve(&mut self, remote: Option<RemoteRam>) -> Result<(), Error> {
        if self.kind == RestoreKind::Lazy {
            self.fill_lazily(remote, 0)?;
        }
        Ok(())
    }

    /// Serves RAM, and tracks what changes from the checkpoint on. Only the `log` tracker goes with lazy restore.
    pub fn track(&mut self, tracking: Tracking, remote: Option<RemoteRam>) -> Result<Box<dyn Tracker>, Error> {
        let mut tracker: Box<dyn Tracker> = if self.kind == RestoreKind::Lazy {
            assert_eq!(tracking.kind, TrackerKind::Log, "the other trackers read pages that are not filled yet");
            let source = Source::new(Arc::clone(&self.ram), tracking.budget_bytes)?;
            Box::new(Log::start(source, self.fill_lazily(remote, FEATURE_WP_ASYNC)?)?)
        } else {
            start_tracker(tracking, Arc::clone(&self.ram), remote)?
        };
        tracker.take_as_stored()?;
        Ok(tracker)
    }

    fn fill_lazily(&mut self, remote: Option<RemoteRam>, features: u64) -> Result<Arc<Registration>, Error> {
        let pages = self.ram.pages();
        let registration = Arc::new(Registration::new(remote, pages, features | FEATURE_MISSING_SHMEM)?);
        let filled = Arc::new(Mutex::new(FixedBitSet::with_capacity(pages)));
        let loader =
            self.loader.insert(LazyLoader::start(&registration, &self.start, &self.next, &filled, features != 0)?);
        loader.prefetch()?;
        Ok(registration)
    }

    /// Fails if a page could not be served.
    pub fn check(&self) -> Result<(), Error> {
        self.loader.as_ref().map_or(Ok(()), LazyLoader::check)
    }
}

/// The guest waits for this, so several threads share the decompression.
fn fill_eagerly(ram: &MemoryFile, start: &Checkpoint) -> Result<(), Error> {
    let pages = start.occupied(Plane::Ram)?;
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
    let fill = |share| start.read_pages(Plane::Ram, share, |page, content| ram.write(page, content));
    std::thread::scope(|scope| {
        let shares = pages.chunks(pages.len().div_ceil(threads).max(1));
        let fillers: Vec<_> = shares.map(|share| scope.spawn(move || fill(share))).collect();
        fillers
            .into_iter()
            .try_for_each(|filler| filler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(())
}
