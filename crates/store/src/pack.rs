//! A pack file: labelled frames, then their index. Its writer and its reader.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use zstd::bulk::Compressor;

use crate::directory::{Directory, PartialFile, open_regular};
use crate::entry::PackNumber;
use crate::frame::{self, Frame};
use crate::manifest::PackName;
use crate::{Error, PAGE_SIZE, PackBytes, Page, Result};

const MAX_FRAMES: usize = 2048;
const MAGIC: [u8; 4] = *b"SBPK";
/// The index's check, the number of frames, and the magic.
pub(crate) const TRAILER_BYTES: usize = 12;
const MAX_BYTES: usize = MAX_FRAMES * (u16::MAX as usize + 2 * Label::BYTES) + TRAILER_BYTES;

/// How a frame is stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    /// Whole pages that do not compress, back to back, so that each can be read alone.
    Plain = 1,
    /// Whole pages, compressed.
    Pages = 2,
    /// Compressed records that refer to others.
    Deltas = 3,
}

/// Describes a frame. It stands before the frame and again in the index, so either can be rebuilt from the other.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub frame: u16,
    pub encoding: Encoding,
    /// From 1 to [`frame::MAX_PAGES`]. It has no meaning for deltas.
    pub pages: u8,
    pub length: u16,
}

impl Label {
    pub const BYTES: usize = 4;

    pub fn parse([low, high, frame_low, rest]: [u8; Label::BYTES]) -> Option<Label> {
        let encoding = [Encoding::Plain, Encoding::Pages, Encoding::Deltas].get(usize::from(rest >> 6).checked_sub(1)?);
        let label = Label {
            frame: u16::from_le_bytes([frame_low, rest & 7]),
            encoding: *encoding?,
            pages: (rest >> 3 & 7) + 1,
            length: u16::from_le_bytes([low, high]),
        };
        let fits = usize::from(label.length) == usize::from(label.pages) * PAGE_SIZE;
        (fits || label.encoding != Encoding::Plain).then_some(label)
    }

    fn bytes(self) -> [u8; Label::BYTES] {
        let ([low, high], [frame_low, frame_high]) = (self.length.to_le_bytes(), self.frame.to_le_bytes());
        [low, high, frame_low, (self.encoding as u8) << 6 | (self.pages - 1) << 3 | frame_high]
    }

    /// The records in `stored`, if that is what this label describes.
    pub fn decode(self, stored: &[u8]) -> Option<Frame> {
        if self.encoding == Encoding::Plain {
            return Some(Frame::of_pages(stored));
        }
        let frame = Frame::decompress(stored)?;
        (self.encoding == Encoding::Deltas || frame.whole_pages() == Some(self.pages)).then_some(frame)
    }
}

fn index_check(index: &[u8]) -> [u8; 4] {
    blake3::hash(index).as_bytes().as_chunks().0[0]
}

pub(crate) struct PackWriter {
    number: PackNumber,
    file: PartialFile,
    hasher: blake3::Hasher,
    compressor: Compressor<'static>,
    reserved: u16,
    index: Vec<u8>,
    length: u32,
}

impl PackWriter {
    pub fn new(file: PartialFile, number: PackNumber) -> Result<PackWriter> {
        let compressor = frame::compressor().map_err(Error::io("compress pages for", file.path()))?;
        let hasher = blake3::Hasher::new();
        Ok(PackWriter { number, file, hasher, compressor, reserved: 0, index: Vec::new(), length: 0 })
    }

    /// Numbers a frame that will be written later, unless the pack is full.
    pub fn reserve(&mut self) -> Option<u16> {
        (usize::from(self.reserved) < MAX_FRAMES).then(|| {
            self.reserved += 1;
            self.reserved - 1
        })
    }

    /// Gives the bytes that the frame takes.
    pub fn write_frame(&mut self, number: u16, frame: &mut Frame) -> Result<u16> {
        let compressed = frame.compress(&mut self.compressor);
        let compressed = compressed.map_err(Error::io("compress pages for", self.file.path()))?;
        let pages = frame.whole_pages();
        let (encoding, stored) = match (pages, frame.plain()) {
            (None, _) => (Encoding::Deltas, Cow::from(compressed)),
            (_, Some(plain)) if compressed.len() > plain.len() / 32 * 31 => (Encoding::Plain, plain.into()),
            _ => (Encoding::Pages, compressed.into()),
        };
        let length = u16::try_from(stored.len()).expect("frames are bounded");
        self.copy_frame(Label { frame: number, encoding, pages: pages.unwrap_or(1), length }, &stored)?;
        Ok(length)
    }

    /// Adds a frame that is encoded already.
    pub fn copy_frame(&mut self, label: Label, stored: &[u8]) -> Result<()> {
        self.index.extend(label.bytes());
        self.append(&[&label.bytes(), stored].concat())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write(bytes)?;
        self.hasher.update(bytes);
        self.length += small(bytes.len());
        Ok(())
    }

    pub fn finish(mut self, dir: &Directory) -> Result<PackName> {
        let frames = small(self.index.len() / Label::BYTES).to_le_bytes();
        self.append(&[&self.index[..], &index_check(&self.index), &frames, &MAGIC].concat())?;
        let hash = self.hasher.finalize();
        self.file.publish(&dir.pack(self.number, &hash))?;
        Ok(PackName { number: self.number, hash: hash.into(), bytes: self.length })
    }
}

fn small(size: usize) -> u32 {
    u32::try_from(size).expect("frames and their number are bounded")
}

/// Opens a pack's file, and gives its length.
pub(crate) fn open_file(path: &Path) -> Result<(std::fs::File, u64)> {
    let (file, length) = open_regular(path)?;
    if length > MAX_BYTES as u64 {
        return Err(Error::damaged(path, format!("it has {length} bytes, more than the limit of {MAX_BYTES}")));
    }
    Ok((file, length))
}

/// Reads a whole pack, and compares it with the hash in its name.
pub(crate) fn check_file(path: &Path, hash: &blake3::Hash) -> Result<()> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(open_file(path)?.0).map_err(Error::io("read", path))?;
    if hasher.finalize() == *hash { Ok(()) } else { Err(Error::damaged(path, "its content does not match its name")) }
}

pub(crate) struct Pack {
    pub path: PathBuf,
    pub length: u64,
    file: Box<dyn PackBytes>,
    /// By frame number: the label, and the offset of what follows it.
    index: Vec<Option<(Label, u32)>>,
}

impl Pack {
    pub fn open(path: &Path) -> Result<Pack> {
        let (file, length) = open_file(path)?;
        Pack::over(Box::new(file), length, path.to_owned())
    }

    /// `path` only names it in errors.
    pub fn over(file: Box<dyn PackBytes>, length: u64, path: PathBuf) -> Result<Pack> {
        let read_back = |from_end: usize, buf: &mut [u8]| {
            let offset = length.checked_sub(from_end as u64).ok_or_else(|| Error::damaged(&path, "it is cut short"))?;
            file.read(offset, buf).map_err(Error::io("read", &path))
        };
        let mut trailer = [[0; 4]; 3];
        read_back(TRAILER_BYTES, trailer.as_flattened_mut())?;
        let [check, frames, magic] = trailer;
        let frames = u32::from_le_bytes(frames) as usize;
        if magic != MAGIC || frames > MAX_FRAMES {
            return Err(Error::damaged(&path, "it does not end with an index"));
        }
        let tail = TRAILER_BYTES + frames * Label::BYTES;
        let mut labels = vec![[0; Label::BYTES]; frames];
        read_back(tail, labels.as_flattened_mut())?;
        let index = locate(&labels, length - tail as u64).filter(|_| index_check(labels.as_flattened()) == check);
        let index = index.ok_or_else(|| Error::damaged(&path, "its index is wrong"))?;
        Ok(Pack { path, length, file, index })
    }

    /// The labels of its frames, in the order of the file.
    pub fn labels(&self) -> Vec<Label> {
        let mut frames: Vec<_> = self.index.iter().flatten().collect();
        frames.sort_unstable_by_key(|(_, offset)| offset);
        frames.into_iter().map(|&(label, _)| label).collect()
    }

    fn extent(&self, frame: u16) -> Result<(Label, u32)> {
        let extent = self.index.get(usize::from(frame)).copied().flatten();
        extent.ok_or_else(|| Error::damaged(&self.path, format!("it lacks frame {frame}")))
    }

    /// Reads one page of a plain frame. Gives `false` if there is no such page.
    pub fn read_plain(&self, frame: u16, slot: u16, page: &mut Page) -> Result<bool> {
        let (label, offset) = self.extent(frame)?;
        if label.encoding != Encoding::Plain || slot >= label.pages.into() {
            return Ok(false);
        }
        let offset = u64::from(offset) + u64::from(slot) * PAGE_SIZE as u64;
        self.file.read(offset, page).map_err(Error::io("read", &self.path))?;
        Ok(true)
    }

    /// A frame as it is in the file.
    pub fn read_stored(&self, frame: u16) -> Result<Vec<u8>> {
        let (label, offset) = self.extent(frame)?;
        let mut bytes = vec![0; label.length.into()];
        self.file.read(offset.into(), &mut bytes).map_err(Error::io("read", &self.path))?;
        Ok(bytes)
    }

    pub fn read_frame(&self, frame: u16) -> Result<Frame> {
        let decoded = self.extent(frame)?.0.decode(&self.read_stored(frame)?);
        decoded.ok_or_else(|| Error::damaged(&self.path, format!("frame {frame} cannot be decompressed")))
    }
}

/// Finds the frames, which must have distinct numbers and fill exactly `bytes`.
fn locate(labels: &[[u8; Label::BYTES]], bytes: u64) -> Option<Vec<Option<(Label, u32)>>> {
    let mut index = Vec::new();
    let mut end = 0;
    for &label in labels {
        let label = Label::parse(label)?;
        let number = usize::from(label.frame);
        let offset = end + small(Label::BYTES);
        index.resize(index.len().max(number + 1), None);
        if index[number].replace((label, offset)).is_some() {
            return None;
        }
        end = offset + u32::from(label.length);
    }
    (u64::from(end) == bytes).then_some(index)
}
