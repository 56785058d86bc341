//! The bytes of EROFS, as `fs/erofs/erofs_fs.h` in Linux defines them: its superblock, inodes and directories.
//!
//! Each inode has a block to itself. The host thus looks at a file only when the guest does, and a run holds nothing
//! about the files beside it but their names. Only the plainest layouts are used, which every Linux since 5.4 reads.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use simuboost_store::{PAGE_SIZE, Page};

use crate::blocks::ZEROS;
use crate::layout::{BLOCK_BYTES, DATA_BLOCKS, INODE_BLOCKS};

/// The block of the root directory's inode.
pub(crate) const ROOT_INODE: u64 = INODE_BLOCKS.start;
/// Content of up to this size fits in its inode's block.
pub(crate) const MAX_INLINE_BYTES: usize = PAGE_SIZE - INODE_BYTES;

const SUPERBLOCK_OFFSET: usize = 1024;
const MAGIC: u32 = 0xe0f5_e1e2;
const INODE_BYTES: usize = 64;
/// An inode's number is its offset in these units.
const INODE_SLOT_BYTES: u64 = 32;
const DIRENT_BYTES: usize = 12;
const EXTENDED_INODE: u16 = 1;
const INLINE_LAYOUT: u16 = 2 << 1;
const CHARACTER_DEVICE: u16 = 0o020_000;

/// The kinds of file that a view holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    File,
    Directory,
    Link,
}

impl Kind {
    fn mode_bits(self) -> u16 {
        match self {
            Self::File => 0o100_000,
            Self::Directory => 0o040_000,
            Self::Link => 0o120_000,
        }
    }

    fn dirent_type(self) -> u8 {
        match self {
            Self::File => 1,
            Self::Directory => 2,
            Self::Link => 7,
        }
    }
}

/// A name in a directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: OsString,
    pub kind: Kind,
}

/// A time of modification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Time {
    pub seconds: i64,
    pub nanoseconds: u32,
}

/// Where an inode's content is.
pub(crate) enum Content<'a> {
    /// After the inode. It has at most [`MAX_INLINE_BYTES`].
    Inline(&'a [u8]),
    /// In consecutive blocks.
    Blocks { first: u64, bytes: u64 },
}

/// A file of any kind. All belong to root, as whom the command runs.
pub(crate) struct Inode<'a> {
    pub kind: Kind,
    pub permissions: u32,
    pub modified: Time,
    pub content: Content<'a>,
}

fn put(page: &mut [u8], offset: usize, bytes: &[u8]) {
    page[offset..offset + bytes.len()].copy_from_slice(bytes);
}

fn inode_number(block: u64) -> u64 {
    block * (BLOCK_BYTES / INODE_SLOT_BYTES)
}

/// A block's number as EROFS stores it.
fn block_address(block: u64) -> [u8; 4] {
    u32::try_from(block).expect("the image has fewer than 2^32 blocks").to_le_bytes()
}

/// Block 0.
pub(crate) fn superblock() -> Page {
    let root = u16::try_from(inode_number(ROOT_INODE)).expect("the root's inode comes first");
    let mut page = ZEROS;
    let fields = &mut page[SUPERBLOCK_OFFSET..];
    put(fields, 0, &MAGIC.to_le_bytes());
    put(fields, 12, &PAGE_SIZE.ilog2().to_le_bytes()[..1]);
    put(fields, 14, &root.to_le_bytes());
    put(fields, 36, &block_address(DATA_BLOCKS.end));
    page
}

impl Inode<'_> {
    /// Its block. Set-user-ID and set-group-ID bits are dropped.
    pub fn encode(&self) -> Page {
        let permissions = (self.permissions & 0o1777) as u16;
        let mut page = inode_with_mode(self.kind.mode_bits() | permissions);
        put(&mut page, 32, &self.modified.seconds.to_le_bytes());
        put(&mut page, 40, &self.modified.nanoseconds.to_le_bytes());
        match self.content {
            Content::Inline(bytes) => {
                put(&mut page, 0, &(EXTENDED_INODE | INLINE_LAYOUT).to_le_bytes());
                put(&mut page, 8, &(bytes.len() as u64).to_le_bytes());
                put(&mut page, INODE_BYTES, bytes);
            }
            Content::Blocks { first, bytes } => {
                put(&mut page, 8, &bytes.to_le_bytes());
                put(&mut page, 16, &block_address(first));
            }
        }
        page
    }
}

/// An inode with no content and one link. For a directory, one link means that its subdirectories are not counted.
fn inode_with_mode(mode: u16) -> Page {
    let mut page = ZEROS;
    put(&mut page, 0, &EXTENDED_INODE.to_le_bytes());
    put(&mut page, 4, &mode.to_le_bytes());
    put(&mut page, 44, &1_u32.to_le_bytes());
    page
}

/// The inode of a file that has gone since its directory was listed. It is the character device 0:0, which overlayfs
/// takes to mean that no such file exists.
pub(crate) fn whiteout() -> Page {
    inode_with_mode(CHARACTER_DEVICE)
}

/// The blocks of the inodes that a directory refers to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct DirectoryInodes {
    pub own: u64,
    pub parent: u64,
    /// That of its first entry. The others follow in order.
    pub first_entry: u64,
}

struct Dirent<'a> {
    name: &'a [u8],
    kind: Kind,
    inode: u64,
}

/// The content of a directory. The guest finds a name by bisection, so the names are sorted across all blocks.
pub(crate) fn directory(entries: &[Entry], inodes: DirectoryInodes) -> Vec<u8> {
    let mut dirents = vec![
        Dirent { name: b".", kind: Kind::Directory, inode: inodes.own },
        Dirent { name: b"..", kind: Kind::Directory, inode: inodes.parent },
    ];
    for (inode, entry) in (inodes.first_entry..).zip(entries) {
        dirents.push(Dirent { name: entry.name.as_bytes(), kind: entry.kind, inode });
    }
    dirents.sort_unstable_by_key(|dirent| dirent.name);

    let mut content = Vec::new();
    let mut rest = dirents.as_slice();
    while !rest.is_empty() {
        let mut used = 0;
        let fitting = rest.iter().take_while(|dirent| {
            used += DIRENT_BYTES + dirent.name.len();
            used <= PAGE_SIZE
        });
        let (block, later) = rest.split_at(fitting.count());
        content.resize(content.len().next_multiple_of(PAGE_SIZE), 0);
        append_directory_block(&mut content, block);
        rest = later;
    }
    content
}

/// A block has all its fixed-size records first, and then their names.
fn append_directory_block(content: &mut Vec<u8>, dirents: &[Dirent<'_>]) {
    let mut name_offset = dirents.len() * DIRENT_BYTES;
    for dirent in dirents {
        content.extend(inode_number(dirent.inode).to_le_bytes());
        content.extend(u16::try_from(name_offset).expect("the names are in the same block").to_le_bytes());
        content.extend([dirent.kind.dirent_type(), 0]);
        name_offset += dirent.name.len();
    }
    for dirent in dirents {
        content.extend(dirent.name);
    }
}
