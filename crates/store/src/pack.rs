//! A pack file: compressed frames, then their index. Its writer and its reader.

use std::path::PathBuf;

use crate::directory::{Directory, PartialFile, open_regular};
use crate::entry::PackNumber;
use crate::frame::MAX_STORED_BYTES;
use crate::manifest::PackName;
use crate::{Error, PAGE_SIZE, PackBytes, Page, Result};

pub(crate) const MAX_FRAMES: usize = 2048;
const MAGIC: [u8; 4] = *b"SBPK";
/// The number of frames, then the magic.
const TRAILER_BYTES: usize = 8;
/// The offset and the length of a frame.
const EXTENT_BYTES: usize = 8;

/// Set in the length of a plain frame.
const PLAIN_BIT: u32 = 1 << 31;

/// How a frame is stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Compressed,
    /// Whole pages that do not compress, back to back, so that each can be read alone.
    Plain,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    offset: u32,
    length: u32,
}

pub(crate) struct PackWriter {
    number: PackNumber,
    file: PartialFile,
    hasher: blake3::Hasher,
    index: Vec<Extent>,
    length: u32,
}

impl PackWriter {
    pub fn create(dir: &Directory, number: PackNumber) -> Result<PackWriter> {
        let file = PartialFile::create(dir.packs())?;
        Ok(PackWriter { number, file, hasher: blake3::Hasher::new(), index: Vec::new(), length: 0 })
    }

    /// Numbers a frame that will be written later, unless the pack is full.
    pub fn reserve(&mut self) -> Option<u16> {
        let frame = u16::try_from(self.index.len()).ok().filter(|&frame| usize::from(frame) < MAX_FRAMES)?;
        self.index.push(Extent::default());
        Some(frame)
    }

    pub fn write_frame(&mut self, frame: u16, encoding: Encoding, bytes: &[u8]) -> Result<()> {
        let mut extent = self.append(bytes)?;
        if encoding == Encoding::Plain {
            extent.length |= PLAIN_BIT;
        }
        self.index[usize::from(frame)] = extent;
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<Extent> {
        self.file.write(bytes)?;
        self.hasher.update(bytes);
        let extent = Extent { offset: self.length, length: small(bytes.len()) };
        self.length += extent.length;
        Ok(extent)
    }

    pub fn finish(mut self, dir: &Directory) -> Result<PackName> {
        let numbers = self.index.iter().flat_map(|extent| [extent.offset, extent.length]);
        let tail: Vec<u8> = numbers.chain([small(self.index.len())]).flat_map(u32::to_le_bytes).chain(MAGIC).collect();
        self.append(&tail)?;
        let hash = self.hasher.finalize();
        self.file.publish(&dir.pack(self.number, &hash))?;
        Ok(PackName { number: self.number, hash: hash.into(), bytes: self.length })
    }
}

fn small(size: usize) -> u32 {
    u32::try_from(size).expect("frames and their number are bounded")
}

pub(crate) struct Pack {
    pub path: PathBuf,
    file: Box<dyn PackBytes>,
    index: Vec<Extent>,
}

impl Pack {
    pub fn open(path: PathBuf) -> Result<Pack> {
        let (file, length) = open_regular(&path)?;
        Pack::over(Box::new(file), length, path)
    }

    /// `path` only names it in errors.
    pub fn over(file: Box<dyn PackBytes>, length: u64, path: PathBuf) -> Result<Pack> {
        let read_back = |from_end: usize, buf: &mut [u8]| {
            let offset = length.checked_sub(from_end as u64).ok_or_else(|| Error::damaged(&path, "it is cut short"))?;
            file.read(offset, buf).map_err(Error::io("read", &path))
        };
        let mut trailer = [[0; 4]; 2];
        read_back(TRAILER_BYTES, trailer.as_flattened_mut())?;
        let frames = u32::from_le_bytes(trailer[0]) as usize;
        if trailer[1] != MAGIC || frames > MAX_FRAMES {
            return Err(Error::damaged(&path, "it does not end with an index"));
        }
        let mut index = vec![[[0; 4]; 2]; frames];
        read_back(TRAILER_BYTES + frames * EXTENT_BYTES, index.as_flattened_mut().as_flattened_mut())?;
        let index = index.into_iter().map(|pair| pair.map(u32::from_le_bytes));
        let index = index.map(|[offset, length]| Extent { offset, length }).collect();
        Ok(Pack { path, file, index })
    }

    /// Reads one page of a plain frame. Gives `false` if there is no such page.
    pub fn read_plain(&self, frame: u16, slot: u16, page: &mut Page) -> Result<bool> {
        let start = u64::from(slot) * PAGE_SIZE as u64;
        let holds_it =
            |extent: &&Extent| extent.length.checked_sub(PLAIN_BIT).is_some_and(|length| start < length.into());
        let Some(extent) = self.index.get(usize::from(frame)).filter(holds_it) else { return Ok(false) };
        self.file.read(u64::from(extent.offset) + start, page).map_err(Error::io("read", &self.path))?;
        Ok(true)
    }

    pub fn read_compressed(&self, frame: u16) -> Result<Vec<u8>> {
        let extent = self.index.get(usize::from(frame)).filter(|extent| extent.length as usize <= MAX_STORED_BYTES);
        let extent = extent.ok_or_else(|| Error::damaged(&self.path, format!("its index lacks frame {frame}")))?;
        let mut bytes = vec![0; extent.length as usize];
        self.file.read(extent.offset.into(), &mut bytes).map_err(Error::io("read", &self.path))?;
        Ok(bytes)
    }
}
