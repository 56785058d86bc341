//! Adds checkpoints to a store.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::address::ZERO_PAGE;
use crate::dedup::{DedupIndex, Known};
use crate::directory::Directory;
use crate::entry::{Entry, PackNumber, Place};
use crate::lock::{DraftLock, WriterLocks};
use crate::manifest::{Attachment, Header, MAX_ATTACHMENTS, PackName};
use crate::map::{Change, Cursor, PageMap};
use crate::packer::{Kind, Packer};
use crate::pages::{Budget, Pages};
use crate::similar::{SimilarityIndex, anchors};
use crate::{
    BaseImage, Checkpoint, CheckpointId, Error, Layout, Manifest, PAGE_SIZE, Page, PageIndex, Plane, Result, Savings,
    fork, inventory,
};

const BUDGET: Budget = Budget { frames: 16 << 20, nodes: 4 << 20 };
/// A draft folds its changes into the page maps whenever a plane has this many.
const MAX_PENDING: usize = 1 << 16;
const PAGE_BYTES: u64 = PAGE_SIZE as u64;

/// The one writer of a run's checkpoints.
pub struct Writer {
    pages: Pages,
    dedup: DedupIndex,
    similar: SimilarityIndex,
    last_pack: PackNumber,
    tip: Tip,
    locks: WriterLocks,
}

/// What the next checkpoint starts from.
#[derive(Default)]
struct Tip {
    next: CheckpointId,
    roots: [Entry; 3],
    attachments: BTreeMap<String, Attachment>,
    /// The checkpoint that is marked as the last.
    marked: Option<CheckpointId>,
    /// The packs that were copied from another store, and what they saved. Checkpoint 0 counts them as its own.
    copied_packs: Vec<PackName>,
    copied_savings: Savings,
}

impl Writer {
    /// Starts a store in the existing directory `dir`, which must not hold one yet.
    pub fn create(dir: &Path, layout: Layout, base: Option<Arc<dyn BaseImage>>) -> Result<Writer> {
        let header = Header::new(layout, base.as_ref().map(|base| base.size()))?;
        Writer::start(Directory(dir.to_owned()), header, base)
    }

    /// Starts a store in the existing directory `dir`, whose first draft starts with the RAM, firmware and disk of
    /// `parent` and becomes checkpoint 0. `parent` must have been opened with its base image, and from local packs.
    ///
    /// The packs that it needs are hard-linked, or else copied, so the new store outlives its parent.
    pub fn fork(parent: &Checkpoint, dir: &Path) -> Result<Writer> {
        let mut writer = Writer::start_from(parent, dir)?;
        writer.last_pack = fork::share_packs(parent, &writer.pages.dir)?;
        Ok(writer)
    }

    /// The same for a `parent` that is checkpoint 0 of a store made by [`Writer::create`]. The new store gets copies of
    /// its packs, and so is like one that wrote them itself.
    pub fn copy(parent: &Checkpoint, dir: &Path) -> Result<Writer> {
        assert_eq!(parent.manifest.id, CheckpointId(0), "a later checkpoint needs more packs than its own");
        let mut writer = Writer::start_from(parent, dir)?;
        fork::copy_packs(parent, &writer.pages.dir)?;
        writer.last_pack = parent.manifest.packs.iter().map(|pack| pack.number).max().unwrap_or(PackNumber(0));
        writer.tip.copied_packs.clone_from(&parent.manifest.packs);
        writer.tip.copied_savings = parent.manifest.savings;
        Ok(writer)
    }

    fn start_from(parent: &Checkpoint, dir: &Path) -> Result<Writer> {
        let Pages { header, base, .. } = &*parent.pages;
        let mut writer = Writer::start(Directory(dir.to_owned()), header.for_fork()?, base.clone())?;
        writer.tip.roots = parent.manifest.roots;
        Ok(writer)
    }

    fn start(dir: Directory, header: Header, base: Option<Arc<dyn BaseImage>>) -> Result<Writer> {
        dir.create()?;
        let locks = WriterLocks::create(&dir)?;
        header.write(&dir)?;
        Ok(Writer {
            locks,
            dedup: DedupIndex::new(header.layout.ram_pages),
            pages: Pages::new(dir, header, base, &BUDGET),
            similar: SimilarityIndex::new(),
            last_pack: PackNumber(0),
            tip: Tip::default(),
        })
    }

    /// Starts the next checkpoint, which equals the last one until pages are put.
    pub fn begin(&mut self) -> Draft<'_> {
        let (lock, remaining) = self.locks.begin_draft();
        if let Some(remaining) = remaining {
            self.dedup.retain(|location| remaining.spares(location));
            self.similar.retain(|location| remaining.spares(location));
            self.pages.retain(&remaining);
        }
        let planes = Plane::ALL.map(|plane| {
            let map = PageMap { root: self.tip.roots[plane as usize], pages: self.pages.header.layout.pages(plane) };
            PlaneDraft { map, cursor: map.cursor(), pending: Vec::new() }
        });
        Draft {
            pages: &self.pages,
            dedup: &mut self.dedup,
            tip: &mut self.tip,
            first_pack: PackNumber(self.last_pack.0 + 1),
            packer: Packer::new(&self.pages, &mut self.last_pack, &mut self.similar),
            planes,
            attachments: BTreeMap::new(),
            savings: Savings::default(),
            state: State::Open,
            _lock: lock,
        }
    }
}

struct PlaneDraft {
    map: PageMap,
    /// Reads the last checkpoint's map.
    cursor: Cursor,
    pending: Vec<Change>,
}

#[derive(PartialEq)]
enum State {
    Open,
    Failed,
    Committed,
}

/// A checkpoint being written.
///
/// After any error it can only be dropped. A draft that is dropped leaves no file and no trace in later checkpoints,
/// so the next draft must be given its pages again.
pub struct Draft<'a> {
    pages: &'a Pages,
    dedup: &'a mut DedupIndex,
    tip: &'a mut Tip,
    packer: Packer<'a>,
    first_pack: PackNumber,
    planes: [PlaneDraft; 3],
    attachments: BTreeMap<String, Attachment>,
    savings: Savings,
    state: State,
    /// Last, so that it lasts until the packer has removed the files of a failed draft.
    _lock: DraftLock<'a>,
}

impl Draft<'_> {
    /// Notes blocks of the base image that the guest has read, so that pages equal to them become references.
    pub fn base_blocks_read(&mut self, blocks: &[PageIndex]) -> Result<()> {
        self.step(|draft| {
            let mut page = ZERO_PAGE;
            for &block in blocks {
                draft.pages.header.layout.check_index(Plane::Disk, block)?;
                draft.pages.read_base(block, &mut page)?;
                if page != ZERO_PAGE {
                    let known = Known { location: Place::Base(block).into(), on_disk: true };
                    draft.dedup.insert(draft.pages.key.hash(&page), known);
                    draft.packer.similar.insert(&anchors(&page), known.location);
                }
            }
            Ok(())
        })
    }

    /// Sets the content of a page. Each page may be put once; the disk's go first, so that RAM can refer to them.
    pub fn put(&mut self, plane: Plane, index: PageIndex, page: &Page) -> Result<()> {
        self.step(|draft| {
            let (old, new) = draft.store_page(plane, index, page)?;
            if new == old { Ok(()) } else { draft.change(plane, index, new) }
        })
    }

    /// Sets the content of a page that may have been put before.
    pub fn put_again(&mut self, plane: Plane, index: PageIndex, page: &Page) -> Result<()> {
        self.step(|draft| {
            let (_, new) = draft.store_page(plane, index, page)?;
            draft.change(plane, index, new)
        })
    }

    /// Keeps `bytes` with this checkpoint alone. Parts that equal the last checkpoint's `name` take no space.
    pub fn attach(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.step(|draft| {
            if draft.attachments.len() == MAX_ATTACHMENTS {
                return Err(Error::TooManyAttachments);
            }
            let too_large = |_| Error::AttachmentTooLarge { name: name.to_owned(), bytes: bytes.len() as u64 };
            let mut attachment = Attachment { bytes: bytes.len().try_into().map_err(too_large)?, root: Entry::INITIAL };
            let previous = draft.tip.attachments.get(name);
            let map = previous.map(|previous| previous.map()).filter(|map| map.pages == attachment.map().pages);
            let map = map.unwrap_or(attachment.map());
            let mut cursor = map.cursor();
            let mut changes = Vec::new();
            for (index, chunk) in (0..).map(PageIndex).zip(bytes.chunks(PAGE_SIZE)) {
                let mut page = ZERO_PAGE;
                page[..chunk.len()].copy_from_slice(chunk);
                let old = cursor.get(draft.pages, index)?;
                let digest = draft.pages.key.hash(&page).digest;
                if digest != old.digest {
                    let location = draft.packer.store(Kind::Attachment, &page, old.location)?;
                    changes.push((index, Entry { digest, location }));
                }
            }
            attachment.root = map.update(&changes, draft.pages, &mut draft.packer)?;
            draft.attachments.insert(name.to_owned(), attachment);
            Ok(())
        })
    }

    /// Makes the checkpoint durable, and then visible to readers.
    pub fn commit(mut self, meta: serde_json::Value) -> Result<Manifest> {
        self.step(Draft::fold_pending)?;
        let next = CheckpointId(self.tip.next.0.checked_add(1).ok_or(Error::OutOfNumbers)?);
        let sizes = &self.packer.sizes;
        let mut manifest = Manifest {
            id: self.tip.next,
            meta,
            stored_bytes: 0,
            savings: Savings {
                delta: sizes.whole - sizes.encoded,
                compression: sizes.encoded.saturating_sub(sizes.compressed),
                ..self.savings
            },
            roots: self.planes.each_ref().map(|plane| plane.map.root),
            attachments: std::mem::take(&mut self.attachments),
            packs: [self.tip.copied_packs.as_slice(), &self.packer.finished].concat(),
        };
        manifest.savings += self.tip.copied_savings;
        manifest.write(&self.pages.dir, &self.pages.header)?;
        self.packer.finished.clear();
        self.state = State::Committed;
        let attachments = manifest.attachments.clone();
        *self.tip = Tip { next, roots: manifest.roots, attachments, marked: self.tip.marked, ..Tip::default() };
        inventory::mark_last(&self.pages.dir, &mut self.tip.marked, manifest.id);
        Ok(manifest)
    }

    /// Runs `work` unless an earlier step failed.
    fn step(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if std::mem::replace(&mut self.state, State::Failed) == State::Failed {
            return Err(Error::DraftFailed);
        }
        work(self)?;
        self.state = State::Open;
        Ok(())
    }

    /// Returns the page's entry in the last checkpoint, and one for its new content.
    fn store_page(&mut self, plane: Plane, index: PageIndex, page: &Page) -> Result<(Entry, Entry)> {
        self.pages.header.layout.check_index(plane, index)?;
        let old = self.planes[plane as usize].cursor.get(self.pages, index)?;
        Ok((old, self.entry_for(plane, index, page, old)?))
    }

    /// Of several changes to one page, the last holds.
    fn change(&mut self, plane: Plane, index: PageIndex, entry: Entry) -> Result<()> {
        let pending = &mut self.planes[plane as usize].pending;
        pending.push((index, entry));
        if pending.len() >= MAX_PENDING { self.fold_pending() } else { Ok(()) }
    }

    /// Finds the cheapest way to keep `page`, which replaces `old`.
    fn entry_for(&mut self, plane: Plane, index: PageIndex, page: &Page, old: Entry) -> Result<Entry> {
        let is_zero = *page == ZERO_PAGE;
        let mut previous = old.location;
        if plane == Plane::Disk {
            let mut initial = ZERO_PAGE;
            self.pages.read_base(index, &mut initial)?;
            if *page == initial {
                *(if is_zero { &mut self.savings.zero } else { &mut self.savings.disk_backed }) += PAGE_BYTES;
                return Ok(Entry::INITIAL);
            }
            if old == Entry::INITIAL && initial != ZERO_PAGE {
                previous = Place::Base(index).into();
            }
        } else if is_zero {
            let freed = plane == Plane::Ram && old != Entry::INITIAL;
            *(if freed { &mut self.savings.free } else { &mut self.savings.zero }) += PAGE_BYTES;
            return Ok(Entry::INITIAL);
        }

        let hash = self.pages.key.hash(page);
        let on_disk = plane == Plane::Disk;
        let location = if is_zero {
            self.savings.zero += PAGE_BYTES;
            Place::Zero.into()
        } else if hash.digest == old.digest {
            self.savings.duplicate_earlier += PAGE_BYTES;
            old.location
        } else if let Some(known) = self.dedup.get(hash) {
            *self.saving_for(known, plane) += PAGE_BYTES;
            if on_disk {
                self.dedup.insert(hash, Known { on_disk, ..known });
            }
            known.location
        } else {
            let location = self.packer.store(Kind::Guest, page, previous)?;
            self.dedup.insert(hash, Known { location, on_disk });
            location
        };
        Ok(Entry { digest: hash.digest, location })
    }

    fn saving_for(&mut self, known: Known, plane: Plane) -> &mut u64 {
        match known.location.place() {
            Place::Base(_) => &mut self.savings.disk_backed,
            _ if known.on_disk && plane != Plane::Disk => &mut self.savings.disk_backed,
            _ if known.location.is_from(self.first_pack) => &mut self.savings.duplicate_within,
            _ => &mut self.savings.duplicate_earlier,
        }
    }

    /// Moves the pending changes into the page maps. The pack ends here, so that a later fold can read its nodes.
    fn fold_pending(&mut self) -> Result<()> {
        for plane in &mut self.planes {
            plane.pending.sort_by_key(|&(index, _)| index);
            plane.map.root = plane.map.update(&plane.pending, self.pages, &mut self.packer)?;
            plane.pending.clear();
        }
        self.packer.finish_pack()
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if self.state != State::Committed {
            self.dedup.retain(|location| !location.is_from(self.first_pack));
            self.packer.similar.retain(|location| !location.is_from(self.first_pack));
        }
    }
}
