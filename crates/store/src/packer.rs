//! Encodes the new pages of one draft and streams them into packs.

use std::fs;

use crate::directory::{PartialFile, Temporary};
use crate::entry::{FrameId, Location, PackNumber, Place};
use crate::frame::Frame;
use crate::manifest::PackName;
use crate::pack::PackWriter;
use crate::pages::{Fetch, Pages};
use crate::predict::Prediction;
use crate::similar::{SimilarityIndex, anchors};
use crate::{Error, PAGE_SIZE, Page, Result};

/// A draft may read this much to find parents for its deltas, plus [`FETCH_PER_PAGE`] for each page that it
/// stores. Without a limit, scattered writes to a large memory would each cost a whole frame.
const FETCH_PER_DRAFT: u64 = 32 << 20;
const FETCH_PER_PAGE: u64 = 2 * PAGE_SIZE as u64;
/// Similar pages that are tried as parents.
const MAX_CANDIDATES: usize = 3;

/// What a page is for. Each kind has frames of its own, since like compresses best with like.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Guest,
    Node,
    Attachment,
}

const KINDS: [Kind; 3] = [Kind::Guest, Kind::Node, Kind::Attachment];

/// The size of the guest's new pages after each step.
#[derive(Default)]
pub(crate) struct Sizes {
    pub whole: u64,
    pub encoded: u64,
    pub compressed: u64,
}

pub(crate) struct Packer<'a> {
    pages: &'a Pages,
    last_number: &'a mut PackNumber,
    pub similar: &'a mut SimilarityIndex,
    pack: Option<PackWriter>,
    /// For each kind, the open frame of whole pages and that of deltas.
    frames: [[Option<(u16, Frame)>; 2]; KINDS.len()],
    fetch_limit: u64,
    /// Finished packs, which are removed on drop unless they are taken from here.
    pub finished: Vec<PackName>,
    pub sizes: Sizes,
}

impl<'a> Packer<'a> {
    pub fn new(pages: &'a Pages, last_number: &'a mut PackNumber, similar: &'a mut SimilarityIndex) -> Self {
        Packer {
            pages,
            last_number,
            similar,
            pack: None,
            frames: Default::default(),
            fetch_limit: pages.fetched_bytes() + FETCH_PER_DRAFT,
            finished: Vec::new(),
            sizes: Sizes::default(),
        }
    }

    /// Stores `page`, as a delta if its `previous` version or a similar page makes that pay.
    pub fn store(&mut self, kind: Kind, page: &Page, previous: Location) -> Result<Location> {
        self.fetch_limit += FETCH_PER_PAGE;
        let mut prediction = Prediction::new(self.pages, self.fetch(kind), page);
        prediction.try_previous(previous)?;
        let anchors = if kind == Kind::Guest && !prediction.is_good() { anchors(page) } else { Vec::new() };
        for parent in self.similar.candidates(&anchors).into_iter().take(MAX_CANDIDATES) {
            prediction.try_similar(parent)?;
        }
        let delta = prediction.delta();
        let record = delta.as_deref().unwrap_or(page);
        if kind == Kind::Guest {
            self.sizes.whole += PAGE_SIZE as u64;
            self.sizes.encoded += record.len() as u64;
        }
        let location = self.append(kind, usize::from(delta.is_some()), record)?;
        if delta.is_none() {
            // Whole pages make the cheapest parents.
            self.similar.insert(&anchors, location);
        }
        Ok(location)
    }

    fn fetch(&self, kind: Kind) -> Fetch {
        if kind == Kind::Guest && self.pages.fetched_bytes() >= self.fetch_limit {
            Fetch::None
        } else if self.pack.is_some() {
            Fetch::Before(*self.last_number)
        } else {
            Fetch::Any
        }
    }

    fn append(&mut self, kind: Kind, stream: usize, record: &[u8]) -> Result<Location> {
        let (number, mut frame) = match self.frames[kind as usize][stream].take() {
            Some(open) => open,
            None => (self.reserve()?, Frame::default()),
        };
        let place = Place::Record(FrameId { pack: *self.last_number, frame: number }, frame.push(record));
        if frame.is_full() {
            self.write_frame(kind, number, frame)?;
        } else {
            self.frames[kind as usize][stream] = Some((number, frame));
        }
        Ok(place.into())
    }

    fn reserve(&mut self) -> Result<u16> {
        loop {
            if let Some(frame) = self.pack.as_mut().and_then(PackWriter::reserve) {
                return Ok(frame);
            }
            self.finish_pack()?;
            *self.last_number = self.last_number.next().ok_or(Error::OutOfNumbers)?;
            let file = PartialFile::create(self.pages.dir.packs(), Temporary::Draft)?;
            self.pack = Some(PackWriter::new(file, *self.last_number)?);
        }
    }

    fn write_frame(&mut self, kind: Kind, number: u16, mut frame: Frame) -> Result<()> {
        let stored = self.pack.as_mut().expect("an open frame has a pack").write_frame(number, &mut frame)?;
        if kind == Kind::Guest {
            self.sizes.compressed += u64::from(stored);
        }
        self.pages.remember_frame(FrameId { pack: *self.last_number, frame: number }, frame);
        Ok(())
    }

    /// Makes everything stored so far durable and readable.
    pub fn finish_pack(&mut self) -> Result<()> {
        for kind in KINDS {
            for (number, frame) in std::mem::take(&mut self.frames[kind as usize]).into_iter().flatten() {
                self.write_frame(kind, number, frame)?;
            }
        }
        if let Some(pack) = self.pack.take() {
            let name = pack.finish(&self.pages.dir)?;
            self.pages.learn(&[name]);
            self.finished.push(name);
        }
        Ok(())
    }
}

impl Drop for Packer<'_> {
    fn drop(&mut self) {
        for pack in &self.finished {
            // No manifest leads to the pack, so one that cannot be removed only wastes space.
            let _ = fs::remove_file(self.pages.dir.pack(pack.number, &pack.hash.into()));
        }
    }
}
