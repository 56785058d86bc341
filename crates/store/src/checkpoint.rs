//! Reads one checkpoint.

use std::io;
use std::sync::Arc;

use crate::address::ZERO_PAGE;
use crate::entry::{Entry, Place};
use crate::map::PageMap;
use crate::pages::Pages;
use crate::{Error, Layout, Lease, Manifest, Page, PageIndex, Part, Plane, Result};

/// Bulk reads sort this many neighbouring pages at a time. Packs are written in page order, so each is still read
/// from front to back, and the frames that hold the parents of deltas stay in the cache while they are needed.
const WINDOW: usize = 2048;

/// The state of the guest at one cut. While it exists, no prune removes it or a later one.
#[derive(Clone)]
pub struct Checkpoint {
    pub(crate) pages: Arc<Pages>,
    pub(crate) part: Arc<Part>,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) _lease: Lease,
}

impl Checkpoint {
    /// Its description.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The sizes of the planes.
    pub fn layout(&self) -> Layout {
        self.part.size
    }

    /// The bytes attached under `name`.
    pub fn attachment(&self, name: &str) -> Result<Vec<u8>> {
        let missing = || Error::NoAttachment { id: self.manifest.id, name: name.to_owned() };
        let attachment = *self.manifest.attachments.get(name).ok_or_else(missing)?;
        let mut bytes = Vec::new();
        let too_large = |_| Error::AttachmentTooLarge { name: name.to_owned(), bytes: attachment.bytes.into() };
        bytes.try_reserve_exact(attachment.bytes as usize).map_err(too_large)?;
        attachment.read(&self.pages, |part| bytes.extend_from_slice(part))?;
        Ok(bytes)
    }

    /// Reads one page. Disk blocks that the guest has not changed come from the base image.
    pub fn read_page(&self, plane: Plane, index: PageIndex, page: &mut Page) -> Result<()> {
        self.read_entry(plane, index, self.entry(plane, index)?, page)
    }

    /// Gives each of `indices` to `deliver`, in the order that is fastest to read: that of the packs, and then that
    /// of the base image.
    pub fn read_pages(
        &self,
        plane: Plane,
        indices: &[PageIndex],
        mut deliver: impl FnMut(PageIndex, &Page) -> io::Result<()>,
    ) -> Result<()> {
        let mut page = ZERO_PAGE;
        let mut held = None;
        let mut read = |index, entry: Entry| {
            if entry == Entry::INITIAL || held != Some(entry) {
                self.read_entry(plane, index, entry, &mut page)?;
                held = Some(entry);
            }
            deliver(index, &page).map_err(|cause| Error::Delivery { index, cause })
        };
        let mut indices = indices.to_vec();
        indices.sort_unstable();
        let mut cursor = self.map(plane).cursor();
        let mut in_packs = Vec::new();
        let mut in_base = Vec::new();
        for window in indices.chunks(WINDOW) {
            for &index in window {
                let place = self.part.place(plane, index)?;
                let entry = cursor.get(&self.pages, place)?;
                match entry.location.place() {
                    Place::Base(block) => in_base.push((block, index, entry)),
                    _ if is_base(plane, entry) => in_base.push((place, index, entry)),
                    _ => in_packs.push((index, entry)),
                }
            }
            in_packs.sort_by_key(|(_, entry)| entry.location);
            in_packs.drain(..).try_for_each(|(index, entry)| read(index, entry))?;
        }
        in_base.sort_unstable_by_key(|&(block, ..)| block);
        in_base.into_iter().try_for_each(|(_, index, entry)| read(index, entry))
    }

    /// Whether a page holds only zeros.
    pub fn is_zero(&self, plane: Plane, index: PageIndex) -> Result<bool> {
        let entry = self.entry(plane, index)?;
        if is_base(plane, entry) {
            return self.matches(plane, index, &ZERO_PAGE);
        }
        Ok(entry.location.place() == Place::Zero)
    }

    /// A number that two pages of the run share only if they hold the same. An unchanged block of the base image has none.
    pub fn content_id(&self, plane: Plane, index: PageIndex) -> Result<Option<u64>> {
        let entry = self.entry(plane, index)?;
        Ok((!is_base(plane, entry)).then_some(entry.digest.0))
    }

    /// Whether a page is kept as a copy of a block of the base image.
    pub fn is_from_base(&self, plane: Plane, index: PageIndex) -> Result<bool> {
        Ok(matches!(self.entry(plane, index)?.location.place(), Place::Base(_)))
    }

    /// Whether a page holds `content`. This compares digests, and decompresses no page.
    pub fn matches(&self, plane: Plane, index: PageIndex, content: &Page) -> Result<bool> {
        let entry = self.entry(plane, index)?;
        if entry != Entry::INITIAL {
            return Ok(self.pages.key.hash(content).digest == entry.digest);
        }
        let mut page = ZERO_PAGE;
        self.read_entry(plane, index, entry, &mut page)?;
        Ok(page == *content)
    }

    /// The pages whose content differs in `other`, a checkpoint of the same run, ascending.
    pub fn diff(&self, other: &Checkpoint, plane: Plane) -> Result<Vec<PageIndex>> {
        // A fork has its parent's key, but not its packs.
        if self.pages.key != other.pages.key || self.pages.dir.0 != other.pages.dir.0 || self.part != other.part {
            return Err(Error::DifferentRuns);
        }
        self.map(plane).differences(other.map(plane), &self.part.range(plane), &self.pages)
    }

    /// The pages that differ from what the plane started with, ascending.
    pub fn occupied(&self, plane: Plane) -> Result<Vec<PageIndex>> {
        self.map(plane).differences(self.map(plane).emptied(), &self.part.range(plane), &self.pages)
    }

    fn map(&self, plane: Plane) -> PageMap {
        self.manifest.map(&self.pages.header.layout, plane)
    }

    fn entry(&self, plane: Plane, index: PageIndex) -> Result<Entry> {
        self.map(plane).cursor().get(&self.pages, self.part.place(plane, index)?)
    }

    fn read_entry(&self, plane: Plane, index: PageIndex, entry: Entry, page: &mut Page) -> Result<()> {
        if is_base(plane, entry) {
            return self.pages.read_base(self.part.place(plane, index)?, page);
        }
        self.pages.read(entry, page)
    }
}

/// Whether `entry` stands for the block of the base image at its own position.
fn is_base(plane: Plane, entry: Entry) -> bool {
    plane == Plane::Disk && entry == Entry::INITIAL
}
