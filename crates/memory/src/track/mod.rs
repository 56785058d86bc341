//! Trackers: they find the pages that the guest wrote, and copy them as they were at the cut.

mod checked;
mod compare;
mod cow;
mod kvm;
pub(crate) mod log;

pub use kvm::{Activation, KvmLog};

use crate::mapping::Mapping;
use crate::pool::{BATCH_PAGES, Content, Pool, ZERO};
use crate::userfault::{FEATURE_WP_ASYNC, Registration};
use crate::{Batch, Error, MemoryFile, RemoteRam, page_at};
use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};
use simuboost_store::PageIndex;
use std::sync::Arc;

/// Takes one checkpoint's pages, each once. It closes when all have been sent.
pub type Sink = std::sync::mpsc::Sender<Batch>;

/// A way to find written pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TrackerKind {
    /// The kernel logs first writes; pages are copied in rounds before the cut.
    Log,
    /// The supervisor handles first writes; pages are copied after the cut.
    Cow,
    /// KVM logs writes; pages are copied after the cut.
    Kvm,
    /// All of RAM is compared with a copy during the cut.
    Compare,
}

impl std::fmt::Display for TrackerKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Log => "log",
            Self::Cow => "cow",
            Self::Kvm => "kvm",
            Self::Compare => "compare",
        })
    }
}

/// How one checkpoint's pages were found and copied.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyCounts {
    /// Distinct pages written in the interval.
    pub dirty_pages: u64,
    /// First writes that were logged. A page counts again after each round that copied it.
    pub pages_logged: u64,
    /// Copies made while the guest ran.
    pub pages_copied_in_background: u64,
    /// Copies made while the guest stood still.
    pub pages_copied_in_pause: u64,
    /// Writes that had to wait for their page to be copied.
    pub cow_faults: u64,
    /// Write faults that the supervisor handled, whether or not they had to wait for a copy.
    pub write_faults: u64,
}

impl std::ops::AddAssign for CopyCounts {
    fn add_assign(&mut self, other: Self) {
        self.dirty_pages += other.dirty_pages;
        self.pages_logged += other.pages_logged;
        self.pages_copied_in_background += other.pages_copied_in_background;
        self.pages_copied_in_pause += other.pages_copied_in_pause;
        self.cow_faults += other.cow_faults;
        self.write_faults += other.write_faults;
    }
}

/// A checkpoint calls `prepare`, stops the guest, calls `cut`, resumes the guest and calls `finish`.
pub trait Tracker: Send {
    /// Says that the guest runs under KVM, where protecting a page costs the guest a fault even if it only reads it.
    fn expect_kvm(&mut self) {}

    /// Does what it can ahead of the cut, while the guest runs.
    fn prepare(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Fixes the content of RAM. If the budget is too small for that, it waits for `sink` to drain.
    fn cut(&mut self, sink: &Sink) -> Result<(), Error>;

    /// Sends the rest of the pages.
    fn finish(&mut self, sink: &Sink) -> Result<CopyCounts, Error>;

    /// Makes pages part of the next checkpoint, because the one that held them was not stored.
    fn repeat(&mut self, pages: &[PageIndex]);

    /// Before the guest has run: leaves RAM as it is now out of the first checkpoint, because the store has it.
    fn take_as_stored(&mut self) -> Result<(), Error>;
}

/// How to track.
pub struct Tracking {
    /// Which tracker.
    pub kind: TrackerKind,
    /// The most memory that copies of pages may take.
    pub budget_bytes: u64,
    /// For the `kvm` tracker.
    pub kvm: Option<KvmLog>,
}

/// If this environment variable is set, each checkpoint is checked against the `compare` tracker.
const CHECK_VARIABLE: &str = "SIMUBOOST_CHECK_TRACKER";

/// Starts tracking. The first checkpoint holds every page that is in use by then.
pub fn start_tracker(
    tracking: Tracking,
    ram: Arc<MemoryFile>,
    remote: Option<RemoteRam>,
) -> Result<Box<dyn Tracker>, Error> {
    let tracker = start_unchecked(tracking, Arc::clone(&ram), remote)?;
    if std::env::var_os(CHECK_VARIABLE).is_some() {
        return Ok(Box::new(checked::Checked::new(tracker, ram)?));
    }
    Ok(tracker)
}

fn start_unchecked(
    tracking: Tracking,
    ram: Arc<MemoryFile>,
    remote: Option<RemoteRam>,
) -> Result<Box<dyn Tracker>, Error> {
    let source = Source::new(ram, tracking.budget_bytes)?;
    Ok(match tracking.kind {
        TrackerKind::Log => {
            let registration = Registration::new(remote, source.ram.pages(), FEATURE_WP_ASYNC)?;
            Box::new(log::Log::start(source, Arc::new(registration))?)
        }
        TrackerKind::Cow | TrackerKind::Kvm => Box::new(cow::Cow::start(source, remote, tracking.kvm)?),
        TrackerKind::Compare => Box::new(compare::Compare::start(source)),
    })
}

/// Guest RAM, and the buffers to copy it into.
pub(crate) struct Source {
    ram: Arc<MemoryFile>,
    mapping: Mapping,
    pool: Arc<Pool>,
}

impl Source {
    pub(crate) fn new(ram: Arc<MemoryFile>, budget_bytes: u64) -> Result<Self, Error> {
        Ok(Self { mapping: Mapping::new(&ram)?, ram, pool: Pool::new(budget_bytes) })
    }

    /// Waits for a buffer if the budget is used up.
    fn copy(&self, page: usize) -> Content {
        (!self.mapping.equals(page, &ZERO)).then(|| {
            let mut buffer = self.pool.take();
            self.mapping.copy(page, &mut buffer);
            buffer
        })
    }

    /// Sends pages as `pages` yields them, so that their buffers can come back for the later ones.
    fn send(&self, sink: &Sink, pages: impl IntoIterator<Item = (usize, Content)>) {
        let mut pages = pages.into_iter().map(|(page, content)| (page_at(page), content)).peekable();
        while pages.peek().is_some() {
            // A receiver that has left reports why.
            let _ = sink.send(self.pool.batch(pages.by_ref().take(BATCH_PAGES).collect()));
        }
    }

    fn allocated(&self) -> Result<FixedBitSet, Error> {
        let mut pages = FixedBitSet::with_capacity(self.ram.pages());
        self.ram.allocated()?.into_iter().for_each(|range| pages.insert_range(range));
        Ok(pages)
    }
}

/// Covers the changes that write-protection cannot see. They come without an address, so after one every page that
/// has ever been in use counts as written.
struct Unprotected {
    discards: crate::file::Discards,
    ever_used: FixedBitSet,
}

impl Unprotected {
    fn start(source: &Source) -> Result<Self, Error> {
        Ok(Self { discards: source.ram.watch_discards()?, ever_used: source.allocated()? })
    }

    fn widen(&mut self, source: &Source, written: &mut FixedBitSet) -> Result<(), Error> {
        self.ever_used.union_with(written);
        if self.discards.happened() {
            self.ever_used.union_with(&source.allocated()?);
            written.union_with(&self.ever_used);
        }
        Ok(())
    }
}
