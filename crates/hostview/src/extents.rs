//! Finds the host's files on the disk of a checkpoint.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use simuboost_disk::Availability;
use simuboost_store::BaseImage;

use crate::blocks;
use crate::catalog::{Catalog, File};
use crate::layout::{VIEW, offset_of};

/// Where a file of the host is on the guest's disk. The parts that the guest has not read are zeros there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileExtent {
    /// Its path, on the host and in the guest.
    pub path: PathBuf,
    /// In bytes.
    pub range: Range<u64>,
}

/// The files with content that the guest has looked up, by path. A disk with no host view has none.
pub fn files(disk: &dyn BaseImage) -> io::Result<Vec<FileExtent>> {
    if disk.size() != VIEW.end {
        return Ok(Vec::new());
    }
    let extent = |file: File| {
        let start = offset_of(file.first_block);
        FileExtent { path: file.path.into(), range: start..start + file.identity.bytes }
    };
    let mut extents: Vec<_> = Catalog::load(disk)?.into_files().map(extent).collect();
    extents.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(extents)
}

impl FileExtent {
    /// The file's size.
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Its content. Reading fails at a part that the guest has not read.
    pub fn content<'a>(&self, disk: &'a dyn BaseImage) -> impl Read + use<'a> {
        Content { disk, unread: self.range.clone() }
    }
}

struct Content<'a> {
    disk: &'a dyn BaseImage,
    unread: Range<u64>,
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(usize::try_from(self.unread.end - self.unread.start).unwrap_or(usize::MAX));
        let read_block = |block, page: &mut _| blocks::read(self.disk, block, page);
        if blocks::read_range(self.unread.start, &mut buffer[..length], read_block)? == Availability::Missing {
            return Err(io::Error::other("it is a file of the host, of which the run holds only what the guest read"));
        }
        self.unread.start += length as u64;
        Ok(length)
    }
}
