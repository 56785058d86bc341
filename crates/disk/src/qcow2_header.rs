//! The first cluster of a qcow2 file. Images are untrusted, so each number is checked before it is used.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::qcow2::to_usize;

pub(crate) const MAGICS: [&[u8]; 2] = [b"QFI\xfb\0\0\0\x02", b"QFI\xfb\0\0\0\x03"];
/// These two limits are QEMU's own.
const CLUSTER_BITS: std::ops::RangeInclusive<u64> = 9..=21;
const MAX_TABLES: u64 = 4 << 20;
const VERSION_2_BYTES: u64 = 72;
const COMPRESSION_AT: u64 = 104;
const BACKING_FORMAT_EXTENSION: u64 = 0xe279_2aca;

// The features that a reader must know.
const DIRTY: u64 = 1 << 0;
const CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA: u64 = 1 << 2;
const OTHER_COMPRESSION: u64 = 1 << 3;
const SUBCLUSTERS: u64 = 1 << 4;

pub(crate) enum Compression {
    Deflate,
    Zstd,
}

pub(crate) struct Header {
    /// Of the disk, in bytes.
    pub size: u64,
    pub file_bytes: u64,
    pub cluster_bits: u64,
    /// Where the top table is in the file.
    pub top_table: u64,
    pub has_subclusters: bool,
    pub compression: Compression,
    pub backing_file: Option<PathBuf>,
    pub backing_format: Option<String>,
}

/// The start of the file, up to the largest size of a cluster.
struct Head(Vec<u8>);

impl Head {
    fn bytes(&self, at: u64, length: u64) -> io::Result<&[u8]> {
        let bytes = self.0.get(to_usize(at)..).and_then(|rest| rest.get(..to_usize(length)));
        bytes.ok_or_else(|| io::Error::other("its header is cut short"))
    }

    fn number(&self, at: u64, length: u64) -> io::Result<u64> {
        Ok(self.bytes(at, length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The data of one kind of extension. They lie between `at` and `end`, each after its kind and its length.
    fn extension(&self, mut at: u64, end: u64, wanted: u64) -> io::Result<Option<&[u8]>> {
        while at < end {
            let length = self.number(at + 4, 4)?;
            match self.number(at, 4)? {
                0 => break,
                kind if kind == wanted => return self.bytes(at + 8, length).map(Some),
                _ => at += 8 + length.next_multiple_of(8),
            }
        }
        Ok(None)
    }
}

fn require(holds: bool, problem: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(problem)) }
}

impl Header {
    pub fn read(mut file: &File) -> io::Result<Self> {
        let file_bytes = file.seek(SeekFrom::End(0))?;
        let mut head = Head(vec![0; to_usize(file_bytes.min(1 << CLUSTER_BITS.end()))]);
        file.read_exact_at(&mut head.0, 0)?;
        require(MAGICS.contains(&head.bytes(0, 8)?), "it does not start like version 2 or 3")?;
        let is_version_3 = head.number(4, 4)? == 3;
        let features = if is_version_3 { head.number(72, 8)? } else { 0 };
        let header_bytes = if is_version_3 { head.number(100, 4)? } else { VERSION_2_BYTES };
        let cluster_bits = head.number(20, 4)?;
        require(CLUSTER_BITS.contains(&cluster_bits), "its cluster size is impossible")?;
        require(head.number(32, 4)? == 0, "it is encrypted")?;
        require(features & CORRUPT == 0, "it is marked as corrupt")?;
        require(features & EXTERNAL_DATA == 0, "it keeps its data in an external file")?;
        require(features & !(DIRTY | OTHER_COMPRESSION | SUBCLUSTERS) == 0, "it needs an unknown feature")?;
        let compression = match if features & OTHER_COMPRESSION == 0 { 0 } else { head.number(COMPRESSION_AT, 1)? } {
            0 => Compression::Deflate,
            1 => Compression::Zstd,
            _ => return Err(io::Error::other("its kind of compression is unknown")),
        };

        let name_at = head.number(8, 8)?;
        let name = if name_at == 0 { &[] } else { head.bytes(name_at, head.number(16, 4)?)? };
        let format = head.extension(header_bytes, name_at, BACKING_FORMAT_EXTENSION)?;
        let header = Self {
            size: head.number(24, 8)?,
            file_bytes,
            cluster_bits,
            top_table: head.number(40, 8)?,
            has_subclusters: features & SUBCLUSTERS != 0,
            compression,
            backing_file: (!name.is_empty()).then(|| OsStr::from_bytes(name).into()),
            backing_format: format.map(|format| String::from_utf8_lossy(format).into_owned()),
        };
        let has_room = header.table_count() as u64 <= head.number(36, 4)?.min(MAX_TABLES);
        require(has_room, &format!("its tables are too small for its size of {} bytes", header.size))?;
        Ok(header)
    }

    pub fn cluster_bytes(&self) -> u64 {
        1 << self.cluster_bits
    }

    /// The size of an entry in a second-level table.
    pub fn entry_bytes(&self) -> u64 {
        if self.has_subclusters { 16 } else { 8 }
    }

    /// How much of the disk one second-level table describes.
    pub fn bytes_per_table(&self) -> u64 {
        self.cluster_bytes() / self.entry_bytes() * self.cluster_bytes()
    }

    pub fn table_count(&self) -> usize {
        to_usize(self.size.div_ceil(self.bytes_per_table()))
    }
}
