//! Compact files for bulky results: streams of variable-length numbers, stored as a sequence of zstd frames.
//!
//! A frame is its compressed length and its plain length, 4 bytes each and little-endian, then zstd data with a
//! checksum. The lengths let a reader step over a frame without reading it.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use crate::Error;

const LONGEST_FRAME: u32 = 1 << 30;

/// Bytes do not decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

impl Malformed {
    /// The error to report for the file that the bytes came from.
    pub fn of(self, path: &Path) -> Error {
        Error::damaged(path, "its content does not decode")
    }
}

/// A string of numbers, appended to while encoding and consumed while decoding.
#[derive(Default)]
pub(crate) struct Stream {
    pub bytes: Vec<u8>,
    position: usize,
}

impl Stream {
    #[inline]
    pub fn put_byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    #[inline]
    pub fn take_byte(&mut self) -> Result<u8, Malformed> {
        let byte = *self.bytes.get(self.position).ok_or(Malformed)?;
        self.position += 1;
        Ok(byte)
    }

    pub fn take_bytes(&mut self, count: usize) -> Result<&[u8], Malformed> {
        let bytes = self.bytes.get(self.position..self.position + count).ok_or(Malformed)?;
        self.position += count;
        Ok(bytes)
    }

    /// Appends a number in LEB128.
    #[inline]
    pub fn put(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.put_byte(number.to_le_bytes()[0] | 0x80);
            number >>= 7;
        }
        self.put_byte(number.to_le_bytes()[0]);
    }

    #[inline]
    pub fn take(&mut self) -> Result<u64, Malformed> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take_byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed)
    }

    /// Takes a number that has to be below `limit`.
    #[inline]
    pub fn take_index(&mut self, limit: usize) -> Result<usize, Malformed> {
        usize::try_from(self.take()?).ok().filter(|&index| index < limit).ok_or(Malformed)
    }

    /// Whether everything has been taken.
    pub fn is_spent(&self) -> bool {
        self.position == self.bytes.len()
    }

    /// Appends a two's-complement difference, short when it is near zero on either side.
    pub fn put_difference(&mut self, difference: u64) {
        self.put(zigzag(difference));
    }

    pub fn take_difference(&mut self) -> Result<u64, Malformed> {
        self.take().map(|folded| (folded >> 1) ^ (folded & 1).wrapping_neg())
    }
}

/// Orders differences by magnitude: 0, -1, 1, -2 and so on.
#[inline]
pub(crate) fn zigzag(difference: u64) -> u64 {
    (difference << 1) ^ (difference >> 63).wrapping_neg()
}

/// Writes a file of frames.
pub(crate) struct FrameWriter {
    path: PathBuf,
    file: BufWriter<File>,
    compressor: zstd::bulk::Compressor<'static>,
}

impl FrameWriter {
    /// Creates the file; `level` is zstd's.
    pub fn create(path: PathBuf, level: i32) -> Result<Self, Error> {
        let open = || {
            let mut compressor = zstd::bulk::Compressor::new(level)?;
            compressor.include_checksum(true)?;
            Ok((BufWriter::new(File::create(&path)?), compressor))
        };
        let (file, compressor) = open().map_err(Error::io(&path))?;
        Ok(Self { path, file, compressor })
    }

    /// Appends the stream as one frame, and empties it.
    pub fn write(&mut self, stream: &mut Stream) -> Result<(), Error> {
        let mut write = || {
            let compressed = self.compressor.compress(&stream.bytes)?;
            for length in [compressed.len(), stream.bytes.len()] {
                let length = u32::try_from(length).ok().filter(|&length| length <= LONGEST_FRAME);
                self.file.write_all(&length.ok_or(io::ErrorKind::FileTooLarge)?.to_le_bytes())?;
            }
            self.file.write_all(&compressed)
        };
        write().map_err(Error::io(&self.path))?;
        stream.bytes.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.file.flush().map_err(Error::io(&self.path))
    }
}

/// Reads a file of frames. The content tells how many there are, so running out of them is an error.
pub(crate) struct FrameReader {
    path: PathBuf,
    file: BufReader<File>,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl FrameReader {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let file = BufReader::new(File::open(&path).map_err(Error::io(&path))?);
        let decompressor = zstd::bulk::Decompressor::new().map_err(Error::io(&path))?;
        Ok(Self { path, file, decompressor })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn length(&mut self) -> Result<u32, Error> {
        let mut bytes = [0; 4];
        self.file.read_exact(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::damaged(&self.path, "it ends too early"),
            _ => Error::io(&self.path)(error),
        })?;
        Some(u32::from_le_bytes(bytes))
            .filter(|&length| length <= LONGEST_FRAME)
            .ok_or_else(|| Malformed.of(&self.path))
    }

    pub fn read(&mut self) -> Result<Stream, Error> {
        let (stored, plain) = (self.length()?, self.length()?);
        let mut compressed = Vec::new();
        (&mut self.file).take(stored.into()).read_to_end(&mut compressed).map_err(Error::io(&self.path))?;
        let bytes = self.decompressor.decompress(&compressed, plain as usize);
        Ok(Stream { bytes: bytes.map_err(|error| Error::damaged(&self.path, error))?, position: 0 })
    }

    /// Reads a frame and hands it to `parse`.
    pub fn parse<T>(&mut self, parse: impl FnOnce(&mut Stream) -> Result<T, Malformed>) -> Result<T, Error> {
        parse(&mut self.read()?).map_err(|malformed| malformed.of(&self.path))
    }

    pub fn skip(&mut self) -> Result<(), Error> {
        let (stored, _) = (self.length()?, self.length()?);
        self.file.seek_relative(stored.into()).map_err(Error::io(&self.path))
    }
}
