//! Writes what passes between the LLC and memory, as a trace for a simulator of DRAM.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use crate::{Error, Place};

pub const FORMATS: [(&str, Format); 3] =
    [("ramulator", Format::Ramulator), ("ramulator2", Format::Ramulator), ("dramsim3", Format::Dramsim3)];

#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// `LD 0x1f40` or `ST 0x1f40`, for Ramulator 2's `LoadStoreTrace`.
    Ramulator,
    /// `0x1f40 READ 17` or `0x1f40 WRITE 17`. The cycle is the number of the instruction.
    Dramsim3,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Read,
    Write,
}

pub struct TrafficWriter {
    format: Format,
    path: PathBuf,
    file: BufWriter<File>,
}

impl TrafficWriter {
    pub fn create(format: Format, place: &Place) -> Result<Self, Error> {
        let path = place.file(match format {
            Format::Ramulator => "ramulator.trace",
            Format::Dramsim3 => "dramsim3.trace",
        });
        let file = BufWriter::new(File::create(&path).map_err(Error::io(&path))?);
        Ok(Self { format, path, file })
    }

    pub fn put(&mut self, direction: Direction, address: u64, instruction: u64) -> Result<(), Error> {
        let written = match (self.format, direction) {
            (Format::Ramulator, Direction::Read) => writeln!(self.file, "LD {address:#x}"),
            (Format::Ramulator, Direction::Write) => writeln!(self.file, "ST {address:#x}"),
            (Format::Dramsim3, Direction::Read) => writeln!(self.file, "{address:#x} READ {instruction}"),
            (Format::Dramsim3, Direction::Write) => writeln!(self.file, "{address:#x} WRITE {instruction}"),
        };
        written.map_err(Error::io(&self.path))
    }

    /// Returns the file's name.
    pub fn finish(mut self) -> Result<String, Error> {
        self.file.flush().map_err(Error::io(&self.path))?;
        Ok(self.path.file_name().unwrap_or_default().to_string_lossy().into())
    }
}
