//! Fetches what the guest has not asked for but a simulation will: symbol tables, and in fast mode the rest of a file.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use object::ReadCache;
use simuboost_disk::{Availability, Disk};
use simuboost_store::Page;

use super::{Fetcher, HostAccess};
use crate::blocks::{self, ZEROS};
use crate::catalog::Meaning;
use crate::erofs::Kind;
use crate::layout::{BLOCK_BYTES, offset_of};
use crate::symbol_tables;

/// No larger file is fetched whole.
const MOST_WHOLE_BYTES: u64 = 256 << 20;

impl Fetcher {
    /// The guest has just read `block`. If it has skipped the one before, this fetches all of the file.
    pub(super) fn fetch_rest_if_scattered(&mut self, block: u64, disk: &Disk) -> io::Result<()> {
        let Some(Meaning::FileData(file)) = self.catalog.meaning(block) else { return Ok(()) };
        if file.identity.bytes > MOST_WHOLE_BYTES || block == file.first_block {
            return Ok(());
        }
        let all = file.data();
        let mut page = ZEROS;
        if blocks::read(disk, block - 1, &mut page)? == Availability::Present || !self.whole_files.insert(all.start) {
            return Ok(());
        }
        for block in all {
            if self.read_ahead(block, &mut page, disk)? == Availability::Missing {
                break;
            }
        }
        Ok(())
    }

    /// If a program or a library starts at `block`, fetches what names its functions, also from its debug file.
    pub(super) fn fetch_symbols(&mut self, block: u64, disk: &Disk) -> io::Result<()> {
        let Some(debug_file) = self.fetch_symbol_tables(block, disk)? else { return Ok(()) };
        if let Some(first_block) = self.look_up(&debug_file, disk)? {
            self.fetch_symbol_tables(first_block, disk)?;
        }
        Ok(())
    }

    /// Returns where the file's debug file would be.
    fn fetch_symbol_tables(&mut self, first_block: u64, disk: &Disk) -> io::Result<Option<PathBuf>> {
        let bytes = match self.catalog.meaning(first_block) {
            Some(Meaning::FileData(file)) if file.first_block == first_block => file.identity.bytes,
            _ => return Ok(None),
        };
        let reader = ReadCache::new(FileReader { fetcher: self, disk, first_block, bytes, position: 0 });
        let tables = symbol_tables::find(&reader).unwrap_or_default();
        drop(reader);
        let mut page = ZEROS;
        for range in tables.ranges {
            for index in range.start / BLOCK_BYTES..range.end.min(bytes).div_ceil(BLOCK_BYTES) {
                if self.read_ahead(first_block + index, &mut page, disk)? == Availability::Missing {
                    return Ok(None);
                }
            }
        }
        Ok(tables.debug_file)
    }

    /// Reads a block that the guest has not asked for, so a failure is neither reported nor remembered.
    fn read_ahead(&mut self, block: u64, page: &mut Page, disk: &Disk) -> io::Result<Availability> {
        let is_present =
            blocks::read(disk, block, page)? == Availability::Present || self.fetch(block, page, disk)?.is_ok();
        Ok(if is_present { Availability::Present } else { Availability::Missing })
    }

    /// The first block of a file that the guest may not have looked up, which is then entered in the catalog.
    fn look_up(&mut self, path: &Path, disk: &Disk) -> io::Result<Option<u64>> {
        if let Some(first_block) = self.catalog.first_block_of(path) {
            return Ok(Some(first_block));
        }
        if self.access == HostAccess::Denied || !self.catalog.rules.shows(path) {
            return Ok(None);
        }
        let Some(metadata) = self.catalog.rules.inspect(path, Kind::File) else { return Ok(None) };
        let data = self.catalog.free_data(metadata.len());
        self.add_file(path, &metadata, disk)?;
        Ok(data.map(|data| data.start))
    }
}

/// Reads a file of the view, and fetches what it reads.
struct FileReader<'a> {
    fetcher: &'a mut Fetcher,
    disk: &'a Disk,
    first_block: u64,
    bytes: u64,
    position: u64,
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.bytes.saturating_sub(self.position)).unwrap_or(usize::MAX);
        let length = buffer.len().min(left);
        let offset = offset_of(self.first_block) + self.position.min(self.bytes);
        let read_block = |block, page: &mut Page| self.fetcher.read_ahead(block, page, self.disk);
        if blocks::read_range(offset, &mut buffer[..length], read_block)? == Availability::Missing {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for FileReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(distance) => self.bytes.saturating_add_signed(distance),
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
        };
        Ok(self.position)
    }
}
