//! Reads and writes the blocks of the image on a disk, and tells a fetched block from one that is not there.
//!
//! A block that was never fetched reads as zeros, so a fetched block of zeros is marked in a bitmap.

use std::io;

use simuboost_disk::{Availability, Disk};
use simuboost_store::{BaseImage, PAGE_SIZE, Page};

use crate::layout::{BLOCK_BYTES, IMAGE, ZERO_MARKS, offset_of};

pub(crate) const ZEROS: Page = [0; PAGE_SIZE];

/// The byte of the disk that has a block's mark, and the mark's bit.
fn zero_mark(block: u64) -> (u64, u8) {
    (ZERO_MARKS + block / 8, 1 << (block % 8))
}

/// Reads a block of the image from `disk`, if that holds it.
pub(crate) fn read(disk: &dyn BaseImage, block: u64, page: &mut Page) -> io::Result<Availability> {
    disk.read_at(offset_of(block), page)?;
    if *page != ZEROS {
        return Ok(Availability::Present);
    }
    let (offset, bit) = zero_mark(block);
    let mut marks = [0];
    disk.read_at(offset, &mut marks)?;
    Ok(if marks[0] & bit == 0 { Availability::Missing } else { Availability::Present })
}

/// Puts a block of the image on `disk`.
pub(crate) fn write(disk: &Disk, block: u64, page: &Page) -> io::Result<()> {
    if *page != ZEROS {
        return disk.write_at(offset_of(block), page);
    }
    let (offset, bit) = zero_mark(block);
    let mut marks = [0];
    disk.read_at(offset, &mut marks)?;
    disk.write_at(offset, &[marks[0] | bit])
}

/// Fills `buffer` from `offset` on the disk, with `read_block` for each block of the image that it touches. It stops
/// at the first block that is missing.
pub(crate) fn read_range(
    offset: u64,
    mut buffer: &mut [u8],
    mut read_block: impl FnMut(u64, &mut Page) -> io::Result<Availability>,
) -> io::Result<Availability> {
    let Some(mut position) = offset.checked_sub(IMAGE.start) else { return Ok(Availability::Missing) };
    let mut page = ZEROS;
    while !buffer.is_empty() {
        if read_block(position / BLOCK_BYTES, &mut page)? == Availability::Missing {
            return Ok(Availability::Missing);
        }
        let wanted = &page[(position % BLOCK_BYTES) as usize..];
        let (part, rest) = buffer.split_at_mut(wanted.len().min(buffer.len()));
        part.copy_from_slice(&wanted[..part.len()]);
        position += part.len() as u64;
        buffer = rest;
    }
    Ok(Availability::Present)
}

/// The part of `bytes` that falls into its block number `index`, padded with zeros.
pub(crate) fn cut(bytes: &[u8], index: u64) -> Page {
    let chunk = usize::try_from(index).ok().and_then(|index| bytes.chunks(PAGE_SIZE).nth(index)).unwrap_or_default();
    let mut page = ZEROS;
    page[..chunk.len()].copy_from_slice(chunk);
    page
}
