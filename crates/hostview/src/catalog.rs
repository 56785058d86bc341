//! The catalog: which directory or file of the host each block of the image stands for.
//!
//! It is a list of records that only grows, and is kept on the disk beside the image. Every checkpoint thus knows
//! which files it holds, and a restored guest can go on fetching where the recording stopped. A record is its length
//! in 32 bits and then its `postcard` encoding; a length of zero ends the list.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use simuboost_disk::Disk;
use simuboost_store::{BaseImage, Page};

use crate::erofs::{self, DirectoryInodes, Entry, ROOT_INODE};
use crate::host::Identity;
use crate::layout::{BLOCK_BYTES, CATALOG, DATA_BLOCKS, INODE_BLOCKS};
use crate::{Rules, blocks};

const LENGTH_BYTES: u64 = size_of::<u32>() as u64;
const MAX_RECORD_BYTES: u32 = 1 << 30;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    /// The first record.
    Rules(Rules),
    Directory(Directory),
    File(File),
}

/// A directory that the guest has looked up.
#[derive(Serialize, Deserialize)]
pub(crate) struct Directory {
    /// Serde takes a `PathBuf` only if it is UTF-8.
    pub path: OsString,
    pub entries: Vec<Entry>,
    pub inodes: DirectoryInodes,
    /// Empty if its content is in its inode's block.
    pub data: Range<u64>,
}

/// A regular file that the guest has looked up.
#[derive(Serialize, Deserialize)]
pub(crate) struct File {
    pub path: OsString,
    pub identity: Identity,
    pub first_block: u64,
}

impl Directory {
    fn entry_inodes(&self) -> Range<u64> {
        self.inodes.first_entry..self.inodes.first_entry.saturating_add(self.entries.len() as u64)
    }

    pub fn content(&self) -> Vec<u8> {
        erofs::directory(&self.entries, self.inodes)
    }
}

impl File {
    pub fn data(&self) -> Range<u64> {
        self.first_block..self.first_block.saturating_add(self.identity.bytes.div_ceil(BLOCK_BYTES))
    }
}

/// Which file of the host a block of the image is about.
pub(crate) enum Meaning<'a> {
    Inode { directory: &'a Directory, entry: &'a Entry },
    FileData(&'a File),
}

/// The records, indexed by their blocks.
pub(crate) struct Catalog {
    pub rules: Rules,
    /// By the block of their first entry's inode. Empty directories are left out.
    directories: BTreeMap<u64, Directory>,
    /// The key in `directories` of each that has data blocks, by the first of those.
    directory_data: BTreeMap<u64, u64>,
    /// The content of those that have been read, by the same block.
    directory_contents: HashMap<u64, Vec<u8>>,
    /// By their first block. Empty files are left out.
    files: BTreeMap<u64, File>,
    next_inode: u64,
    next_data: u64,
    /// Where the next record goes on the disk.
    end: u64,
}

fn damaged(problem: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the catalog of host files is damaged: {problem}"))
}

fn lies_in(inner: &Range<u64>, outer: &Range<u64>) -> bool {
    inner.is_empty() || outer.start <= inner.start && inner.end <= outer.end
}

impl Catalog {
    pub fn empty() -> Self {
        Self {
            rules: Rules::default(),
            directories: BTreeMap::new(),
            directory_data: BTreeMap::new(),
            directory_contents: HashMap::new(),
            files: BTreeMap::new(),
            next_inode: ROOT_INODE + 1,
            next_data: DATA_BLOCKS.start,
            end: CATALOG.start,
        }
    }

    /// Reads the catalog of a checkpoint, which may be a stranger's.
    pub fn load(disk: &dyn BaseImage) -> io::Result<Self> {
        let mut catalog = Self::empty();
        loop {
            let mut length = [0; size_of::<u32>()];
            disk.read_at(catalog.end, &mut length)?;
            let length = u32::from_le_bytes(length);
            if length == 0 {
                return Ok(catalog);
            }
            let start = catalog.end + LENGTH_BYTES;
            catalog.end = start + u64::from(length);
            if length > MAX_RECORD_BYTES || catalog.end > CATALOG.end {
                return Err(damaged(format_args!("it has a record of {length} bytes")));
            }
            let mut encoded = vec![0; length as usize];
            disk.read_at(start, &mut encoded)?;
            catalog.index(postcard::from_bytes(&encoded).map_err(damaged)?)?;
        }
    }

    /// Makes `to` hold the catalog that was loaded from `from`.
    pub fn copy(&self, from: &dyn BaseImage, to: &Disk) -> io::Result<()> {
        let mut page = blocks::ZEROS;
        for offset in (CATALOG.start..self.end).step_by(page.len()) {
            from.read_at(offset, &mut page)?;
            to.write_at(offset, &page)?;
        }
        Ok(())
    }

    /// Adds a record, here and on the disk.
    pub fn append(&mut self, record: Record, disk: &Disk) -> io::Result<()> {
        let encoded = postcard::to_allocvec(&record).map_err(io::Error::other)?;
        let end = self.end + LENGTH_BYTES + encoded.len() as u64;
        let length =
            u32::try_from(encoded.len()).ok().filter(|&length| length <= MAX_RECORD_BYTES && end < CATALOG.end);
        let length =
            length.ok_or_else(|| io::Error::other("the guest has looked at more host files than fit in a run"))?;
        disk.write_at(self.end, &[&length.to_le_bytes(), encoded.as_slice()].concat())?;
        self.end = end;
        self.index(record)
    }

    fn index(&mut self, record: Record) -> io::Result<()> {
        match record {
            Record::Rules(rules) => self.rules = rules,
            Record::Directory(directory) => {
                let inodes = directory.entry_inodes();
                let has_sound_inodes = lies_in(&inodes, &INODE_BLOCKS)
                    && INODE_BLOCKS.contains(&directory.inodes.own)
                    && INODE_BLOCKS.contains(&directory.inodes.parent);
                let has_sound_names = directory.entries.iter().all(|entry| entry.name.len() <= MAX_NAME_BYTES);
                if !has_sound_inodes || !has_sound_names || !lies_in(&directory.data, &DATA_BLOCKS) {
                    return Err(damaged(format_args!("the directory {:?} is malformed", directory.path)));
                }
                if !directory.data.is_empty() {
                    self.next_data = self.next_data.max(directory.data.end);
                    self.directory_data.insert(directory.data.start, inodes.start);
                }
                if !inodes.is_empty() {
                    self.next_inode = self.next_inode.max(inodes.end);
                    self.directories.insert(inodes.start, directory);
                }
            }
            Record::File(file) => {
                let data = file.data();
                if !lies_in(&data, &DATA_BLOCKS) {
                    return Err(damaged(format_args!("the file {:?} lies outside the image", file.path)));
                }
                if !data.is_empty() {
                    self.next_data = self.next_data.max(data.end);
                    self.files.insert(data.start, file);
                }
            }
        }
        Ok(())
    }

    /// Where the inodes of the next directory's entries would start, if there is room for `count`.
    pub fn free_inodes(&self, count: u64) -> Option<u64> {
        Some(self.next_inode).filter(|first| count <= INODE_BLOCKS.end - first)
    }

    /// The blocks that the next content of this size would take, if there is room.
    pub fn free_data(&self, bytes: u64) -> Option<Range<u64>> {
        Some(self.next_data..self.next_data + bytes.div_ceil(BLOCK_BYTES)).filter(|data| data.end <= DATA_BLOCKS.end)
    }

    /// The first block of a file that has been entered.
    pub fn first_block_of(&self, path: &Path) -> Option<u64> {
        self.files.values().find(|file| file.path == path).map(|file| file.first_block)
    }

    /// `None` for a block of a directory, and for one that nothing refers to.
    pub fn meaning(&self, block: u64) -> Option<Meaning<'_>> {
        if INODE_BLOCKS.contains(&block) {
            let (first, directory) = self.directories.range(..=block).next_back()?;
            let entry = directory.entries.get(usize::try_from(block - first).ok()?)?;
            return Some(Meaning::Inode { directory, entry });
        }
        let (_, file) = self.files.range(..=block).next_back()?;
        file.data().contains(&block).then_some(Meaning::FileData(file))
    }

    /// The content of a block, if it is one of a directory's.
    pub fn directory_block(&mut self, block: u64) -> Option<Page> {
        let (&first, key) = self.directory_data.range(..=block).next_back()?;
        let directory = self.directories.get(key).filter(|directory| directory.data.contains(&block))?;
        let content = self.directory_contents.entry(first).or_insert_with(|| directory.content());
        Some(blocks::cut(content, block - first))
    }

    /// Spares [`Self::directory_block`] the work of encoding a directory that was just entered.
    pub fn remember_content(&mut self, first_block: u64, content: Vec<u8>) {
        self.directory_contents.insert(first_block, content);
    }

    pub fn into_files(self) -> impl Iterator<Item = File> {
        self.files.into_values()
    }
}
