//! Reads the disk in one qcow2 file.
//!
//! A disk is divided into *clusters*. A top table points to second-level tables, whose entries say where each cluster
//! is. Reading needs no reference counts, so an image whose dirty bit is set reads like any other.
//!
//! `imago` writes our images, but refuses to read zstd, subclusters and that dirty bit, which cloud images have.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use crate::qcow2_header::{Compression, Header};

/// The bits of a table's entry that hold an offset in the file.
const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const ALL_ZEROS: u64 = 1;
const SECTOR_BYTES: u64 = 512;
const SUBCLUSTERS: u64 = 32;

/// Where a stretch of the disk is.
enum Place {
    /// In the backing file, or zeros if there is none.
    Below,
    Zeros,
    /// From this offset of the file on.
    Plain(u64),
    /// In the cluster that these bytes of the file decompress to.
    Compressed(Range<u64>),
}

pub(crate) struct Qcow2 {
    pub header: Header,
    file: File,
    /// Where each second-level table is, or 0.
    tables: Vec<u64>,
    /// The cluster that was decompressed last, with its bytes in the file. Reads are often smaller than a cluster.
    last_cluster: Mutex<(Range<u64>, Vec<u8>)>,
}

impl Qcow2 {
    pub fn open(file: File) -> io::Result<Self> {
        let header = Header::read(&file)?;
        let mut entries = vec![[0; 8]; header.table_count()];
        file.read_exact_at(entries.as_flattened_mut(), header.top_table)?;
        let tables: Vec<_> = entries.into_iter().map(|entry| u64::from_be_bytes(entry) & OFFSET).collect();
        // With tables that are shared, a small file could take hours to walk.
        let mut used: Vec<_> = tables.iter().copied().filter(|&table| table != 0).collect();
        used.sort_unstable();
        if used.windows(2).any(|pair| pair[1] - pair[0] < header.cluster_bytes()) {
            return Err(io::Error::other("its tables overlap"));
        }
        Ok(Self { header, file, tables, last_cluster: Mutex::default() })
    }

    /// Fills `buffer`, which must lie inside the disk. `below` fills the parts that this file leaves to its backing file.
    pub fn read_at(
        &self,
        mut offset: u64,
        mut buffer: &mut [u8],
        below: &dyn Fn(u64, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while !buffer.is_empty() {
            let (place, length) = self.locate(offset)?;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(to_usize(length)));
            match place {
                Place::Below => below(offset, part)?,
                Place::Zeros => part.fill(0),
                Place::Plain(at) => self.read_file(at, part)?,
                Place::Compressed(stored) => self.read_compressed(stored, offset, part)?,
            }
            offset += part.len() as u64;
            buffer = rest;
        }
        Ok(())
    }

    /// The byte ranges of the disk whose data is in this file, ascending. Beyond `most` of them, the rest counts as one.
    pub fn data_extents(&self, most: usize) -> io::Result<Vec<Range<u64>>> {
        let size = self.header.size;
        let mut extents = Vec::<Range<u64>>::new();
        let mut offset = 0;
        while offset < size {
            let (place, length) = self.locate(offset)?;
            let has_data = matches!(place, Place::Plain(_) | Place::Compressed(_));
            let end = if has_data && extents.len() >= most { size } else { size.min(offset + length) };
            match extents.last_mut() {
                _ if !has_data => {}
                Some(last) if last.end == offset => last.end = end,
                _ => extents.push(offset..end),
            }
            offset = end;
        }
        Ok(extents)
    }

    /// Where the disk's byte at `offset` is, and for how many bytes that holds.
    fn locate(&self, offset: u64) -> io::Result<(Place, u64)> {
        let header = &self.header;
        let rest_of = |unit: u64| unit - offset % unit;
        let table = self.tables[to_usize(offset / header.bytes_per_table())];
        if table == 0 {
            return Ok((Place::Below, rest_of(header.bytes_per_table())));
        }
        let cluster_bytes = header.cluster_bytes();
        let position = offset % header.bytes_per_table() / cluster_bytes;
        let mut words = [[0; 8]; 2];
        let entry_bytes = &mut words.as_flattened_mut()[..to_usize(header.entry_bytes())];
        self.file.read_exact_at(entry_bytes, table + position * header.entry_bytes())?;
        let [entry, bitmaps] = words.map(u64::from_be_bytes);

        if entry & COMPRESSED != 0 {
            return Ok((Place::Compressed(self.compressed_bytes(entry)), rest_of(cluster_bytes)));
        }
        let (is_zeros, is_here, unit) = if header.has_subclusters {
            let unit = cluster_bytes / SUBCLUSTERS;
            let bits = bitmaps >> (offset % cluster_bytes / unit);
            (bits >> SUBCLUSTERS & 1 == 1, bits & 1 == 1, unit)
        } else {
            (entry & ALL_ZEROS != 0, true, cluster_bytes)
        };
        let place = match entry & OFFSET {
            _ if is_zeros => Place::Zeros,
            cluster if cluster == 0 || !is_here => Place::Below,
            cluster => Place::Plain(cluster + offset % cluster_bytes),
        };
        Ok((place, rest_of(unit)))
    }

    /// Such an entry holds an offset, and above that the number of further sectors that the data reaches into.
    fn compressed_bytes(&self, entry: u64) -> Range<u64> {
        let offset_bits = 70 - self.header.cluster_bits;
        let start = entry & ((1 << offset_bits) - 1);
        let further_sectors = (entry & (COMPRESSED - 1)) >> offset_bits;
        start..(start / SECTOR_BYTES + 1 + further_sectors) * SECTOR_BYTES
    }

    fn read_compressed(&self, stored: Range<u64>, offset: u64, part: &mut [u8]) -> io::Result<()> {
        let mut last = self.last_cluster.lock().unwrap_or_else(PoisonError::into_inner);
        if last.0 != stored {
            let mut packed = vec![0; to_usize(stored.end - stored.start)];
            self.read_file(stored.start, &mut packed)?;
            let mut cluster = vec![0; to_usize(self.header.cluster_bytes())];
            match self.header.compression {
                Compression::Deflate => flate2::bufread::DeflateDecoder::new(&packed[..]).read_exact(&mut cluster)?,
                Compression::Zstd => zstd::Decoder::with_buffer(&packed[..])?.read_exact(&mut cluster)?,
            }
            *last = (stored, cluster);
        }
        part.copy_from_slice(&last.1[to_usize(offset % self.header.cluster_bytes())..][..part.len()]);
        Ok(())
    }

    /// The file may end inside its last cluster, whose rest is then zeros. Data further out means that it is cut short.
    fn read_file(&self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        let length = self.header.file_bytes;
        if at >= length.next_multiple_of(self.header.cluster_bytes()) {
            return Err(io::Error::other(format!("its data at byte {at} is missing, so the file is cut short")));
        }
        let (inside, beyond) = buffer.split_at_mut(buffer.len().min(to_usize(length.saturating_sub(at))));
        beyond.fill(0);
        self.file.read_exact_at(inside, at)
    }
}

pub(crate) fn to_usize(number: u64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}
