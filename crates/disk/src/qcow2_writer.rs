//! Writes a disk as a qcow2 image that stands alone.

use std::fs::File;
use std::io;

use imago::qcow2::Qcow2;
use imago::{DenyImplicitOpenGate, FormatAccess, FormatCreateBuilder, FormatDriverBuilder};

use crate::overlay::SECTOR_BYTES;

type Storage = imago::file::File;

/// A new image. What is not written reads as zeros, and takes no space.
pub struct Qcow2Writer(FormatAccess<Storage>);

impl Qcow2Writer {
    /// Starts a disk of `bytes`, rounded up to whole sectors, in an empty `file` that is open for reading and writing.
    pub fn create(file: File, bytes: u64) -> io::Result<Self> {
        let builder = Qcow2::<Storage>::create_builder(file.try_into()?);
        let reopen = |file| Ok(Qcow2::builder(file).backing(None).write(true));
        let size = bytes.next_multiple_of(SECTOR_BYTES.into());
        Ok(Self(FormatAccess::new(builder.size(size).create_open(DenyImplicitOpenGate::default(), reopen)?)))
    }

    /// Sets part of the disk.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(bytes, offset)
    }

    /// Writes the image's tables.
    pub fn finish(self) -> io::Result<()> {
        self.0.flush()
    }
}
