//! Turns an entry into checked content, from packs and the base image, through bounded caches.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::address::ZERO_PAGE;
use crate::cache::Cache;
use crate::directory::Directory;
use crate::entry::{Entry, FrameId, Key, Location, PackNumber, Place};
use crate::frame::Frame;
use crate::manifest::{Header, PackName};
use crate::pack::Pack;
use crate::record::{MAX_DEPTH, Record, apply_delta};
use crate::{BaseImage, Error, PAGE_SIZE, Page, PageIndex, Result};

const OPEN_PACKS: usize = 64;

/// The sizes of the caches, in bytes.
pub(crate) struct Budget {
    pub frames: usize,
    pub nodes: usize,
}

/// Whether a read may decompress frames that are not in the cache.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fetch {
    Always,
    IfCached,
}

/// The deltas that lead from whole content to a page.
pub(crate) struct Lineage {
    pub origin: Location,
    pub depth: usize,
}

pub(crate) struct Pages {
    pub dir: Directory,
    pub header: Header,
    pub key: Key,
    base: Option<Arc<dyn BaseImage>>,
    names: Mutex<HashMap<PackNumber, blake3::Hash>>,
    packs: Cache<PackNumber, Pack>,
    frames: Cache<FrameId, Frame>,
    nodes: Cache<Entry, Page>,
    fetched_bytes: AtomicU64,
}

impl Pages {
    pub fn new(dir: Directory, header: Header, base: Option<Arc<dyn BaseImage>>, budget: &Budget) -> Pages {
        Pages {
            dir,
            key: header.key(),
            header,
            base,
            names: Mutex::default(),
            packs: Cache::new(OPEN_PACKS),
            frames: Cache::new(budget.frames),
            nodes: Cache::new(budget.nodes),
            fetched_bytes: AtomicU64::new(0),
        }
    }

    /// A reader of the same store that has nothing cached.
    pub fn reopen(&self, budget: &Budget) -> Result<Pages> {
        Ok(Pages::new(self.dir.clone(), Header::read(&self.dir)?, self.base.clone(), budget))
    }

    fn names(&self) -> MutexGuard<'_, HashMap<PackNumber, blake3::Hash>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Saves a listing of the pack directory when these packs are needed.
    pub fn learn(&self, packs: &[PackName]) {
        self.names().extend(packs.iter().map(|pack| (pack.number, pack.hash.into())));
    }

    fn pack_path(&self, number: PackNumber) -> Result<PathBuf> {
        let mut names = self.names();
        if !names.contains_key(&number) {
            names.extend(self.dir.list_packs()?);
        }
        let missing = || Error::damaged(&self.dir.packs(), format!("pack {} is missing", number.0));
        Ok(self.dir.pack(number, names.get(&number).ok_or_else(missing)?))
    }

    fn blame(&self, location: Location, problem: &str) -> Error {
        match location.place() {
            Place::Zero => Error::damaged(&self.dir.packs(), format!("a page of zeros {problem}")),
            Place::Base(block) => Error::BaseImageChanged(block),
            Place::Record(id, slot) => match self.pack_path(id.pack) {
                Ok(path) => Error::damaged(&path, format!("record {slot} of frame {} {problem}", id.frame)),
                Err(error) => error,
            },
        }
    }

    fn fetch_frame(&self, id: FrameId) -> Result<Arc<Frame>> {
        let pack = match self.packs.get(&id.pack) {
            Some(pack) => pack,
            None => self.packs.insert(id.pack, Pack::open(self.pack_path(id.pack)?)?, 1),
        };
        let frame = Frame::decompress(&pack.read_frame(id.frame)?)
            .ok_or_else(|| Error::damaged(&pack.path, format!("frame {} cannot be decompressed", id.frame)))?;
        self.fetched_bytes.fetch_add(frame.weight() as u64, Ordering::Relaxed);
        Ok(self.remember_frame(id, frame))
    }

    pub fn remember_frame(&self, id: FrameId, frame: Frame) -> Arc<Frame> {
        let weight = frame.weight();
        self.frames.insert(id, frame, weight)
    }

    pub fn remember_node(&self, entry: Entry, node: Page) -> Arc<Page> {
        self.nodes.insert(entry, node, PAGE_SIZE + 128)
    }

    /// How much has been decompressed so far.
    pub fn fetched_bytes(&self) -> u64 {
        self.fetched_bytes.load(Ordering::Relaxed)
    }

    /// Reads what the disk started with at `block`.
    pub fn read_base(&self, block: PageIndex, page: &mut Page) -> Result<()> {
        let offset = block.0.saturating_mul(PAGE_SIZE as u64);
        if offset >= self.header.base_bytes.unwrap_or(0) {
            *page = ZERO_PAGE;
            return Ok(());
        }
        let base = self.base.as_ref().ok_or(Error::NoBaseImage)?;
        base.read_at(offset, page).map_err(|cause| Error::BaseImageRead { block, cause })
    }

    /// Rebuilds the content at `location`, unchecked. Gives `None` if `fetch` forbids a read that it needs.
    pub fn rebuild(&self, location: Location, fetch: Fetch, page: &mut Page) -> Result<Option<Lineage>> {
        self.rebuild_within(MAX_DEPTH, location, fetch, page)
    }

    fn rebuild_within(
        &self,
        depth: usize,
        location: Location,
        fetch: Fetch,
        page: &mut Page,
    ) -> Result<Option<Lineage>> {
        match location.place() {
            Place::Zero => *page = ZERO_PAGE,
            Place::Base(block) => self.read_base(block, page)?,
            Place::Record(id, slot) => {
                let frame = match self.frames.get(&id) {
                    Some(frame) => frame,
                    None if fetch == Fetch::IfCached => return Ok(None),
                    None => self.fetch_frame(id)?,
                };
                let malformed = || self.blame(location, "is malformed");
                match frame.record(slot).and_then(Record::parse).ok_or_else(malformed)? {
                    Record::Whole(content) => *page = *content,
                    Record::Delta { parent, changes } => {
                        let depth = depth.checked_sub(1).ok_or_else(|| self.blame(location, "has too many parents"))?;
                        let Some(lineage) = self.rebuild_within(depth, parent, fetch, page)? else { return Ok(None) };
                        apply_delta(changes, page).ok_or_else(malformed)?;
                        return Ok(Some(Lineage { depth: lineage.depth + 1, ..lineage }));
                    }
                }
            }
        }
        Ok(Some(Lineage { origin: location, depth: 0 }))
    }

    /// Reads and checks the content of `entry`. [`Entry::INITIAL`] reads as zeros.
    pub fn read(&self, entry: Entry, page: &mut Page) -> Result<()> {
        let lineage = self.rebuild(entry.location, Fetch::Always, page)?;
        if entry == Entry::INITIAL || self.key.hash(page).digest == entry.digest {
            return Ok(());
        }
        // Frames have checksums of their own, so the base image is the suspect whenever it took part.
        let base = lineage.map(|lineage| lineage.origin).filter(|origin| matches!(origin.place(), Place::Base(_)));
        Err(self.blame(base.unwrap_or(entry.location), "does not match its digest"))
    }

    /// Like [`Pages::read`], for a node of a page map.
    pub fn node(&self, entry: Entry) -> Result<Arc<Page>> {
        if let Some(node) = self.nodes.get(&entry) {
            return Ok(node);
        }
        let mut node = ZERO_PAGE;
        self.read(entry, &mut node)?;
        Ok(self.remember_node(entry, node))
    }
}
