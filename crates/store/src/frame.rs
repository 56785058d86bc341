//! A frame: records that are compressed together. Larger frames compress better and make a single page slower to read.

use std::cell::RefCell;
use std::io;

use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use crate::PAGE_SIZE;

/// A frame is closed once its records have this many bytes.
const TARGET_BYTES: usize = 32 << 10;
pub(crate) const MAX_RECORDS: usize = 1024;
/// The most whole pages in a frame.
pub(crate) const MAX_PAGES: usize = TARGET_BYTES / PAGE_SIZE;
/// Before compression. It leaves room for the last record and the lengths.
const MAX_BYTES: usize = 48 << 10;

pub(crate) fn compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(3)?;
    // Digests find any damage; this checksum tells which pack of a delta chain has it.
    compressor.set_parameter(CParameter::ChecksumFlag(true))?;
    Ok(compressor)
}

#[derive(Default)]
pub(crate) struct Frame {
    bytes: Vec<u8>,
    /// Where each record ends in `bytes`.
    ends: Vec<usize>,
}

impl Frame {
    pub fn of_pages(pages: &[u8]) -> Frame {
        Frame { bytes: pages.to_vec(), ends: (1..=pages.len() / PAGE_SIZE).map(|count| count * PAGE_SIZE).collect() }
    }

    /// Adds a record and gives its slot.
    pub fn push(&mut self, record: &[u8]) -> u16 {
        let slot = short(self.ends.len());
        self.bytes.extend_from_slice(record);
        self.ends.push(self.bytes.len());
        slot
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= TARGET_BYTES || self.ends.len() >= MAX_RECORDS
    }

    pub fn record(&self, slot: u16) -> Option<&[u8]> {
        let slot = usize::from(slot);
        let end = *self.ends.get(slot)?;
        self.bytes.get(slot.checked_sub(1).map_or(0, |before| self.ends[before])..end)
    }

    /// The memory that the frame occupies.
    pub fn weight(&self) -> usize {
        self.bytes.capacity() + size_of_val(&self.ends[..]) + 128
    }

    /// The records by slot. Those that a prune has removed are empty.
    pub fn records(&self) -> impl Iterator<Item = (u16, &[u8])> {
        (0..).map_while(|slot| Some((slot, self.record(slot)?)))
    }

    pub fn record_bytes(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// How many pages it holds, if it holds some, and no delta.
    pub fn whole_pages(&self) -> Option<u8> {
        let whole = self.ends.len() <= MAX_PAGES && self.ends.iter().all(|end| end % PAGE_SIZE == 0);
        u8::try_from(self.record_bytes() / PAGE_SIZE).ok().filter(|&pages| whole && pages > 0)
    }

    /// The records back to back, if every slot holds a whole page.
    pub fn plain(&self) -> Option<&[u8]> {
        self.bytes.get(..self.record_bytes()).filter(|bytes| bytes.len() == self.ends.len() * PAGE_SIZE)
    }

    pub fn compress(&mut self, compressor: &mut Compressor) -> io::Result<Vec<u8>> {
        let mut start = 0;
        for &end in &self.ends {
            self.bytes.extend(short(end - start).to_le_bytes());
            start = end;
        }
        self.bytes.extend(short(self.ends.len()).to_le_bytes());
        self.bytes.shrink_to_fit();
        compressor.compress(&self.bytes)
    }

    pub fn decompress(stored: &[u8]) -> Option<Frame> {
        thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
        let size = usize::try_from(zstd::zstd_safe::get_frame_content_size(stored).ok()??).ok()?;
        if size > MAX_BYTES {
            return None;
        }
        let bytes = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(stored, size)).ok()?;
        let (rest, count) = bytes.split_last_chunk()?;
        let count = usize::from(u16::from_le_bytes(*count));
        let (records, lengths) = rest.split_at(rest.len().checked_sub(2 * count)?);
        let mut end = 0;
        let ends = lengths.as_chunks().0.iter().map(|length| {
            let length = usize::from(u16::from_le_bytes(*length));
            end += length;
            (length <= PAGE_SIZE).then_some(end)
        });
        let ends = ends.collect::<Option<_>>()?;
        (count <= MAX_RECORDS && end == records.len()).then_some(Frame { bytes, ends })
    }
}

fn short(size: usize) -> u16 {
    u16::try_from(size).expect("records and their number are bounded")
}
