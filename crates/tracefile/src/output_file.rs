//! A file that is compressed as its name says.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use flate2::write::GzEncoder;
use lzma_rust2::{XzOptions, XzWriter};

/// Traces are large and repeat themselves, so a fast setting compresses them nearly as well as a slow one.
const XZ_PRESET: u32 = 1;

/// A name that ends in `.xz`, `.gz` or `.zst` gets that compression. Any other gets none.
pub struct OutputFile(Encoder);

enum Encoder {
    Plain(File),
    Xz(Box<XzWriter<File>>),
    Gzip(GzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl OutputFile {
    /// Creates the file, or empties it.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path)?;
        Ok(Self(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("xz") => Encoder::Xz(XzWriter::new(file, XzOptions::with_preset(XZ_PRESET))?.into()),
            Some("gz") => Encoder::Gzip(GzEncoder::new(file, flate2::Compression::default())),
            Some("zst") => Encoder::Zstd(zstd::Encoder::new(file, 0)?),
            _ => Encoder::Plain(file),
        }))
    }

    /// Writes what is left. Without this, a compressed file is not whole.
    pub fn finish(self) -> io::Result<()> {
        match self.0 {
            Encoder::Plain(_) => Ok(()),
            Encoder::Xz(encoder) => encoder.finish().map(drop),
            Encoder::Gzip(encoder) => encoder.finish().map(drop),
            Encoder::Zstd(encoder) => encoder.finish().map(drop),
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Encoder::Plain(file) => file.write(bytes),
            Encoder::Xz(encoder) => encoder.write(bytes),
            Encoder::Gzip(encoder) => encoder.write(bytes),
            Encoder::Zstd(encoder) => encoder.write(bytes),
        }
    }

    /// Nothing reads the file before it is finished.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
