//! Where things are on the disk of a guest with a host view. The places are part of the format of runs.
//!
//! The disk is far larger than anything that it holds: unused blocks cost nothing, and so no area ever has to move.

use std::ops::Range;

use simuboost_store::PAGE_SIZE;

pub(crate) const BLOCK_BYTES: u64 = PAGE_SIZE as u64;
const GIB: u64 = 1 << 30;

/// Where the guest puts the files that are copied out, in bytes. Its writable filesystem lies before this.
pub const ARCHIVE: Range<u64> = 64 * GIB..128 * GIB;
/// The area that the guest cannot write, in bytes. The disk ends with it.
pub const VIEW: Range<u64> = 128 * GIB..8192 * GIB;
/// The EROFS image, in bytes.
pub const IMAGE: Range<u64> = 192 * GIB..VIEW.end;

/// One bit for each block of the image, set if the block has been fetched and holds only zeros. The guest cannot read
/// this.
pub(crate) const ZERO_MARKS: u64 = VIEW.start;
/// The catalog, which the guest cannot read either.
pub(crate) const CATALOG: Range<u64> = VIEW.start + GIB..VIEW.start + 5 * GIB;

/// The blocks of the image that hold one inode each. They come first, so that inode numbers fit in 32 bits.
pub(crate) const INODE_BLOCKS: Range<u64> = 1..1 << 24;
/// The blocks of the image that hold the content of files and directories.
pub(crate) const DATA_BLOCKS: Range<u64> = INODE_BLOCKS.end..(IMAGE.end - IMAGE.start) / BLOCK_BYTES;

/// Where a block of the image is on the disk.
pub(crate) fn offset_of(block: u64) -> u64 {
    IMAGE.start + block * BLOCK_BYTES
}
