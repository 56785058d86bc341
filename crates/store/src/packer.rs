//! Encodes the new pages of one draft and streams them into packs.

use std::fs;

use zstd::bulk::Compressor;

use crate::address::ZERO_PAGE;
use crate::entry::{FrameId, Location, PackNumber, Place};
use crate::frame::{self, Frame};
use crate::manifest::PackName;
use crate::pack::PackWriter;
use crate::pages::{Fetch, Pages};
use crate::record::{MAX_DEPTH, encode_delta};
use crate::{Error, PAGE_SIZE, Page, Result};

/// A draft may decompress this much to find parents for its deltas, plus [`FETCH_PER_PAGE`] for each page that it
/// stores. Without a limit, scattered writes to a large memory would each cost a whole frame.
const FETCH_PER_DRAFT: u64 = 32 << 20;
const FETCH_PER_PAGE: u64 = 2 * PAGE_SIZE as u64;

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
    pack: Option<PackWriter>,
    /// For each kind, the open frame of whole pages and that of deltas.
    frames: [[Option<(u16, Frame)>; 2]; KINDS.len()],
    compressor: Option<Compressor<'static>>,
    fetch_limit: u64,
    /// Finished packs, which are removed on drop unless they are taken from here.
    pub finished: Vec<PackName>,
    pub sizes: Sizes,
}

impl<'a> Packer<'a> {
    pub fn new(pages: &'a Pages, last_number: &'a mut PackNumber) -> Self {
        Packer {
            pages,
            last_number,
            pack: None,
            frames: Default::default(),
            compressor: None,
            fetch_limit: pages.fetched_bytes() + FETCH_PER_DRAFT,
            finished: Vec::new(),
            sizes: Sizes::default(),
        }
    }

    /// Stores `page`, as a delta from its `previous` version if that pays.
    pub fn store(&mut self, kind: Kind, page: &Page, previous: Location) -> Result<Location> {
        self.fetch_limit += FETCH_PER_PAGE;
        let delta = self.delta(kind, page, previous)?;
        let record = delta.as_deref().unwrap_or(page);
        if kind == Kind::Guest {
            self.sizes.whole += PAGE_SIZE as u64;
            self.sizes.encoded += record.len() as u64;
        }
        self.append(kind, usize::from(delta.is_some()), record)
    }

    fn delta(&self, kind: Kind, page: &Page, mut parent: Location) -> Result<Option<Vec<u8>>> {
        if parent.place() == Place::Zero {
            return Ok(None);
        }
        let affordable = kind != Kind::Guest || self.pages.fetched_bytes() < self.fetch_limit;
        let fetch = if affordable { Fetch::Always } else { Fetch::IfCached };
        let mut old = ZERO_PAGE;
        let Some(lineage) = self.pages.rebuild(parent, fetch, &mut old)? else { return Ok(None) };
        if lineage.depth >= MAX_DEPTH {
            parent = lineage.origin;
            self.pages.rebuild(parent, Fetch::Always, &mut old)?;
        }
        let mut delta = Vec::with_capacity(PAGE_SIZE);
        Ok(encode_delta(parent, &old, page, &mut delta).then_some(delta))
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
            self.last_number.0 += 1;
            self.pack = Some(PackWriter::create(&self.pages.dir, *self.last_number)?);
        }
    }

    fn write_frame(&mut self, kind: Kind, number: u16, mut frame: Frame) -> Result<()> {
        let failed = |cause| Error::io("compress pages for", &self.pages.dir.0)(cause);
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            empty => empty.insert(frame::compressor().map_err(failed)?),
        };
        let stored = frame.compress(compressor).map_err(failed)?;
        self.pack.as_mut().expect("an open frame has a pack").write_frame(number, &stored)?;
        if kind == Kind::Guest {
            self.sizes.compressed += stored.len() as u64;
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
