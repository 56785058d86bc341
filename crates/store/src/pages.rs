//! Turns an entry into checked content, from packs and the base image, through bounded caches.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::address::ZERO_PAGE;
use crate::cache::Cache;
use crate::directory::Directory;
use crate::entry::{Entry, FrameId, Key, Location, PackNumber, Place};
use crate::frame::Frame;
use crate::live::Records;
use crate::manifest::{Header, PackName};
use crate::pack::Pack;
use crate::record::{Delta, MAX_COST, Record};
use crate::{BaseImage, Error, PAGE_SIZE, PackSource, Page, PageIndex, Result};

const OPEN_PACKS: usize = 128;
/// A listing can miss both names of a pack that a prune replaces meanwhile.
const LISTINGS: usize = 3;

/// The sizes of the caches, in bytes.
pub(crate) struct Budget {
    pub frames: usize,
    pub nodes: usize,
}

/// Which frames a read may take from packs if they are not in the cache.
#[derive(Clone, Copy)]
pub(crate) enum Fetch {
    Any,
    /// Those of the packs before this one, which is still being written.
    Before(PackNumber),
    None,
}

impl Fetch {
    fn allows(self, pack: PackNumber) -> bool {
        match self {
            Fetch::Any => true,
            Fetch::Before(open) => pack < open,
            Fetch::None => false,
        }
    }
}

/// What a page was rebuilt from.
pub(crate) struct Lineage {
    /// The whole page that the first parents lead to.
    pub origin: Location,
    /// How many records and blocks of the base image were read.
    pub cost: usize,
    /// One of them that has no checksum of its own: a block of the base image, or a page of a plain frame.
    unchecked: Option<Location>,
}

/// What is known of the pack directory.
#[derive(Default)]
struct Names {
    hashes: HashMap<PackNumber, blake3::Hash>,
    /// Packs that were looked for in vain.
    missing: HashSet<PackNumber>,
}

pub(crate) struct Pages {
    pub dir: Directory,
    pub header: Header,
    pub key: Key,
    /// Takes the place of the pack directory.
    pub source: Option<Arc<dyn PackSource>>,
    pub base: Option<Arc<dyn BaseImage>>,
    names: Mutex<Names>,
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
            source: None,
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

    fn names(&self) -> MutexGuard<'_, Names> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Saves a listing of the pack directory when these packs are needed, unless they have been rewritten since.
    pub fn learn(&self, packs: &[PackName]) {
        let hashes = &mut self.names().hashes;
        for pack in packs {
            hashes.entry(pack.number).or_insert(pack.hash.into());
        }
    }

    /// Follows a prune: closes the packs, so that the space of removed ones comes back, and frees dead content.
    pub fn retain(&self, live: &Records) {
        *self.names() = Names::default();
        self.packs.clear();
        self.frames.retain(|id| live.count(id) > 0);
        self.nodes.retain(|entry| live.spares(entry.location));
    }

    fn pack_path(&self, number: PackNumber) -> Option<PathBuf> {
        if self.source.is_some() {
            return Some(format!("pack {}", number.0).into());
        }
        self.names().hashes.get(&number).map(|hash| self.dir.pack(number, hash))
    }

    /// Calls `open` with the path of a pack, and again if a prune has given the pack another.
    pub fn with_pack_file<T>(&self, number: PackNumber, open: impl Fn(&Path) -> Result<T>) -> Result<T> {
        let mut listings = if self.names().missing.contains(&number) { 0 } else { LISTINGS };
        loop {
            let missing = match self.pack_path(number).map(|path| open(&path)) {
                Some(Err(error)) if error.is_io(ErrorKind::NotFound) => error,
                Some(outcome) => return outcome,
                None => self.unknown_pack(number),
            };
            if listings == 0 {
                self.names().missing.insert(number);
                return Err(missing);
            }
            listings -= 1;
            let listed = self.dir.list_packs()?;
            self.names().hashes.extend(listed);
        }
    }

    fn unknown_pack(&self, number: PackNumber) -> Error {
        Error::damaged(&self.dir.packs().join(format!("{:08}-*.pack", number.0)), "it is missing")
    }

    pub fn blame(&self, location: Location, problem: &str) -> Error {
        match location.place() {
            Place::Zero => Error::damaged(&self.dir.packs(), format!("a page of zeros {problem}")),
            Place::Base(block) => Error::BaseImageChanged(block),
            Place::Record(id, slot) => match self.pack(id.pack) {
                Ok(pack) => Error::damaged(&pack.path, format!("record {slot} of frame {} {problem}", id.frame)),
                Err(error) => error,
            },
        }
    }

    pub fn pack(&self, number: PackNumber) -> Result<Arc<Pack>> {
        if let Some(pack) = self.packs.get(&number) {
            return Ok(pack);
        }
        let pack = match &self.source {
            Some(source) => {
                let path = self.pack_path(number).unwrap_or_default();
                let (bytes, length) = source.open(number.0).map_err(Error::io("fetch", &path))?;
                Pack::over(bytes, length, path)?
            }
            None => self.with_pack_file(number, Pack::open)?,
        };
        Ok(self.packs.insert(number, pack, 1))
    }

    pub fn frame(&self, id: FrameId) -> Result<Arc<Frame>> {
        match self.frames.get(&id) {
            Some(frame) => Ok(frame),
            None => Ok(self.remember_frame(id, self.pack(id.pack)?.read_frame(id.frame)?)),
        }
    }

    /// Gives the frame of a record, or else puts the record in `page` because it could be read alone.
    fn fetch(&self, id: FrameId, slot: u16, page: &mut Page) -> Result<Option<Arc<Frame>>> {
        let pack = self.pack(id.pack)?;
        if pack.read_plain(id.frame, slot, page)? {
            self.fetched_bytes.fetch_add(PAGE_SIZE as u64, Ordering::Relaxed);
            return Ok(None);
        }
        let frame = pack.read_frame(id.frame)?;
        self.fetched_bytes.fetch_add(frame.weight() as u64, Ordering::Relaxed);
        Ok(Some(self.remember_frame(id, frame)))
    }

    pub fn remember_frame(&self, id: FrameId, frame: Frame) -> Arc<Frame> {
        let weight = frame.weight();
        self.frames.insert(id, frame, weight)
    }

    pub fn remember_node(&self, entry: Entry, node: Page) -> Arc<Page> {
        self.nodes.insert(entry, node, PAGE_SIZE + 128)
    }

    /// How much has been read from packs so far.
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
        let mut lineage = Lineage { origin: Location::default(), cost: 0, unchecked: None };
        Ok(self.rebuild_into(location, fetch, page, &mut lineage)?.then_some(lineage))
    }

    fn rebuild_into(&self, location: Location, fetch: Fetch, page: &mut Page, lineage: &mut Lineage) -> Result<bool> {
        lineage.cost += 1;
        if lineage.cost > MAX_COST {
            return Err(self.blame(location, "is too many deltas deep"));
        }
        match location.place() {
            Place::Zero => *page = ZERO_PAGE,
            Place::Base(block) => {
                self.read_base(block, page)?;
                lineage.unchecked = Some(location);
            }
            Place::Record(id, slot) => {
                let frame = match self.frames.get(&id) {
                    None if !fetch.allows(id.pack) => return Ok(false),
                    None => self.fetch(id, slot, page)?,
                    cached => cached,
                };
                let malformed = || self.blame(location, "is malformed");
                let record =
                    frame.as_ref().map(|frame| frame.record(slot).and_then(Record::parse).ok_or_else(malformed));
                match record.transpose()? {
                    None => lineage.unchecked = Some(location),
                    Some(Record::Whole(content)) => *page = *content,
                    Some(Record::Delta(delta)) => {
                        let predicted = self.predict(&delta, fetch, page, lineage)?;
                        return delta.correct(page).map(|()| predicted).ok_or_else(malformed);
                    }
                }
            }
        }
        if lineage.origin.place() == Place::Zero {
            lineage.origin = location;
        }
        Ok(true)
    }

    fn predict(&self, delta: &Delta, fetch: Fetch, page: &mut Page, lineage: &mut Lineage) -> Result<bool> {
        *page = ZERO_PAGE;
        for parent in delta.parents() {
            let found = if parent.shift == 0 {
                self.rebuild_into(parent.location, fetch, page, lineage)?
            } else {
                let mut content = ZERO_PAGE;
                let found = self.rebuild_into(parent.location, fetch, &mut content, lineage)?;
                parent.overlay(&content, page);
                found
            };
            if !found {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reads and checks the content of `entry`. [`Entry::INITIAL`] reads as zeros.
    pub fn read(&self, entry: Entry, page: &mut Page) -> Result<()> {
        match self.read_once(entry, page) {
            Err(error) if self.may_be_outdated(&error) => {
                self.packs.clear();
                self.frames.clear();
                self.read_once(entry, page)
            }
            outcome => outcome,
        }
    }

    /// An open pack keeps its content when a prune replaces it, but not if it is on another host.
    fn may_be_outdated(&self, error: &Error) -> bool {
        let misread = matches!(error, Error::Damaged { .. }) || error.is_io(ErrorKind::UnexpectedEof);
        misread && self.source.is_some() || error.is_io(ErrorKind::StaleNetworkFileHandle)
    }

    fn read_once(&self, entry: Entry, page: &mut Page) -> Result<()> {
        let lineage = self.rebuild(entry.location, Fetch::Any, page)?;
        if entry == Entry::INITIAL || self.key.hash(page).digest == entry.digest {
            return Ok(());
        }
        // Frames have checksums of their own, so the base image is the suspect whenever it took part.
        let suspect = lineage.and_then(|lineage| lineage.unchecked).unwrap_or(entry.location);
        Err(self.blame(suspect, "does not match its digest"))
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
