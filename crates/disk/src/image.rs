//! Read-only access to raw and qcow2 images.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};

use imago::qcow2::Qcow2;
use imago::raw::Raw;
use imago::{FormatAccess, Mapping};
use serde::{Deserialize, Serialize};
use simuboost_store::BaseImage;

const MAX_CHAIN_LENGTH: usize = 64;
/// With more pieces of data than this, the rest of a disk counts as one.
const MAX_EXTENTS: usize = 1 << 20;
const QCOW2_MAGICS: [&[u8]; 2] = [b"QFI\xfb\0\0\0\x02", b"QFI\xfb\0\0\0\x03"];
/// Formats that would boot as nonsense if taken for raw: the name, and where which bytes give it away.
const OTHER_FORMATS: [(&str, usize, &[u8]); 12] = [
    ("qcow version 1", 0, b"QFI\xfb\0\0\0\x01"),
    ("QED", 0, b"QED\0"),
    ("VMDK", 0, b"KDMV"),
    ("VMDK", 0, b"# Disk DescriptorFile"),
    ("VDI", 64, b"\x7f\x10\xda\xbe"),
    ("VHD", 0, b"conectix"),
    ("VHDX", 0, b"vhdxfile"),
    ("Parallels", 0, b"WithoutFreeSpace"),
    ("Parallels", 0, b"WithouFreSpacExt"),
    ("gzip", 0, b"\x1f\x8b\x08"),
    ("xz", 0, b"\xfd7zXZ\0"),
    ("zstd", 0, b"\x28\xb5\x2f\xfd"),
];

/// The result of opening an image.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an image cannot be used. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot open the disk image {path}: {cause}")]
    Open { path: PathBuf, cause: io::Error },
    #[error("the disk image {path} is in {format} format; unpack it, or convert it with `qemu-img convert -O qcow2`")]
    OtherFormat { path: PathBuf, format: String },
    #[error("cannot read the qcow2 image {path}: {reason}; `qemu-img convert -O qcow2` may give a readable copy")]
    Qcow2 { path: PathBuf, reason: String },
    #[error("the backing file {0} may not be opened")]
    Forbidden(PathBuf),
    #[error("{cause} (it is the backing file of {path})")]
    Backing { path: PathBuf, cause: Box<Error> },
}

/// How an image file is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// The disk's bytes, as they are.
    Raw,
    /// QEMU's format, with zlib compression and backing files.
    Qcow2,
}

type Layer = FormatAccess<imago::file::File>;

enum Content {
    Raw(File),
    Qcow2(Layer),
}

/// A disk image, opened for reading only.
pub struct Image {
    content: Content,
    size: u64,
    files: Vec<PathBuf>,
}

impl Image {
    /// Without a `format`, the file's first bytes decide.
    pub fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        Self::open_with(path, format, &|_| true)
    }

    /// Opens only the backing files that `allowed` accepts. An image can name any file as one.
    pub fn open_with(path: &Path, format: Option<Format>, allowed: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let path = std::path::absolute(path).map_err(open_error(path))?;
        Self::open_below(&[], path, format, allowed)
    }

    fn open_below(
        above: &[PathBuf],
        path: PathBuf,
        format: Option<Format>,
        allowed: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let mut file = open_file(&path).map_err(open_error(&path))?;
        let format = format.map_or_else(|| probe(&file, &path), Ok)?;
        let mut files = [above, std::slice::from_ref(&path)].concat();
        if format == Format::Raw {
            let size = file.seek(SeekFrom::End(0)).map_err(open_error(&path))?;
            return Ok(Self { content: Content::Raw(file), size, files });
        }
        let unreadable = |reason: &dyn ToString| Error::Qcow2 { path: path.clone(), reason: reason.to_string() };
        check_qcow2_header(&file).map_err(|error| unreadable(&error))?;
        let opened = file.try_into().and_then(|storage| Qcow2::<imago::file::File>::open_image(storage, false));
        let mut qcow2 = opened.map_err(|error| unreadable(&error))?;
        if qcow2.requires_external_data_file() {
            return Err(unreadable(&"it keeps its data in an external file"));
        }
        let mut backing = None;
        if let Some(name) = qcow2.implicit_backing_file() {
            let below = path.with_file_name("").join(name);
            if files.contains(&below) || files.len() == MAX_CHAIN_LENGTH {
                return Err(unreadable(&"its chain of backing files does not end"));
            }
            if !allowed(&below) {
                return Err(Error::Forbidden(below));
            }
            let image = backing_format(qcow2.implicit_backing_format(), &below)
                .and_then(|format| Self::open_below(&files, below, format, allowed))
                .map_err(|cause| match cause {
                    Error::Forbidden(_) => cause,
                    _ => Error::Backing { path: path.clone(), cause: cause.into() },
                })?;
            files = image.files;
            backing = Some(image.content.into_layer().map_err(|error| unreadable(&error))?);
        }
        qcow2.set_backing(backing);
        let layer = Layer::new(qcow2);
        Ok(Self { size: layer.size(), content: Content::Qcow2(layer), files })
    }

    /// The format of the image itself.
    pub fn format(&self) -> Format {
        match self.content {
            Content::Raw(_) => Format::Raw,
            Content::Qcow2(_) => Format::Qcow2,
        }
    }

    /// The byte ranges of the disk that may hold other than zeros, ascending.
    pub fn data_extents(&self) -> io::Result<Vec<Range<u64>>> {
        let layer = match &self.content {
            Content::Raw(file) => return crate::data_extents(file),
            Content::Qcow2(layer) => layer,
        };
        let mut extents = Vec::<Range<u64>>::new();
        let mut offset = 0;
        while offset < self.size {
            let (mapping, length) = layer.get_mapping(offset, self.size - offset)?;
            let end = if length == 0 || extents.len() > MAX_EXTENTS { self.size } else { offset + length };
            match extents.last_mut() {
                _ if matches!(mapping, Mapping::Zero { .. }) && end == offset + length => {}
                Some(last) if last.end == offset => last.end = end,
                _ => extents.push(offset..end),
            }
            offset = end;
        }
        Ok(extents)
    }

    /// The image, then its backing files. The paths are absolute.
    pub fn files(&self) -> Vec<PathBuf> {
        self.files.clone()
    }
}

impl Content {
    fn into_layer(self) -> io::Result<Layer> {
        match self {
            Self::Raw(file) => Ok(Layer::new(Raw::open_image(imago::file::File::try_from(file)?, false)?)),
            Self::Qcow2(layer) => Ok(layer),
        }
    }
}

impl BaseImage for Image {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let left = usize::try_from(self.size.saturating_sub(offset)).unwrap_or(usize::MAX);
        let (inside, beyond) = buf.split_at_mut(left.min(buf.len()));
        beyond.fill(0);
        match &self.content {
            Content::Raw(file) => file.read_exact_at(inside, offset),
            Content::Qcow2(layer) => layer.read(inside, offset),
        }
        .map_err(|error| {
            let path = self.files[0].display();
            io::Error::new(error.kind(), format!("cannot read the disk image {path} at byte {offset}: {error}"))
        })
    }
}

fn open_error(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Open { path: path.into(), cause }
}

/// Looks before opening, since opening a pipe would wait for a writer.
fn open_file(path: &Path) -> io::Result<File> {
    let kind = path.metadata()?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Err(io::Error::other("it is neither a file nor a block device"));
    }
    File::open(path)
}

/// Refuses what the qcow2 reader would take without complaint: ciphertext, and a size far beyond the image's tables.
fn check_qcow2_header(file: &File) -> io::Result<()> {
    let mut words = [[0; 4]; 10];
    file.read_exact_at(words.as_flattened_mut(), 0)?;
    let [_, version, .., cluster_bits, size_high, size_low, encryption, top_entries] = words.map(u32::from_be_bytes);
    if encryption != 0 {
        return Err(io::Error::other("it is encrypted"));
    }
    let size = u128::from(size_high) << 32 | u128::from(size_low);
    if size > u128::from(top_entries) << (2 * cluster_bits.clamp(9, 21) - 3) {
        return Err(io::Error::other(format!("its tables are too small for its size of {size} bytes")));
    }
    if version == 3 { check_qcow2_extensions(file, 1 << cluster_bits.clamp(9, 21)) } else { Ok(()) }
}

/// The qcow2 reader panics on a table of feature names that ends inside an entry.
fn check_qcow2_extensions(file: &File, cluster_bytes: u64) -> io::Result<()> {
    const HEADER_LENGTH_AT: u64 = 100;
    const END: u64 = 0;
    const FEATURE_NAMES: u64 = 0x6803_f857;
    const FEATURE_NAME_BYTES: u64 = 48;
    let word = |at| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, at).map(|()| u64::from(u32::from_be_bytes(bytes)))
    };
    let mut at = word(HEADER_LENGTH_AT)?;
    while at < cluster_bytes {
        match (word(at)?, word(at + 4)?) {
            (END, _) => break,
            (FEATURE_NAMES, length) if length % FEATURE_NAME_BYTES != 0 => {
                return Err(io::Error::other("its table of feature names is malformed"));
            }
            (_, length) => at += 8 + length.next_multiple_of(8),
        }
    }
    Ok(())
}

fn probe(file: &File, path: &Path) -> Result<Format> {
    let mut head = Vec::new();
    file.take(512).read_to_end(&mut head).map_err(open_error(path))?;
    if head.is_empty() {
        return Err(open_error(path)(io::Error::other("it is empty")));
    }
    match OTHER_FORMATS.iter().find(|(_, offset, magic)| head.get(*offset..offset + magic.len()) == Some(magic)) {
        Some((name, ..)) => Err(Error::OtherFormat { path: path.into(), format: (*name).into() }),
        None if QCOW2_MAGICS.iter().any(|magic| head.starts_with(magic)) => Ok(Format::Qcow2),
        None => Ok(Format::Raw),
    }
}

fn backing_format(name: Option<&String>, path: &Path) -> Result<Option<Format>> {
    match name.map(String::as_str) {
        None => Ok(None),
        Some("raw" | "file") => Ok(Some(Format::Raw)),
        Some("qcow2") => Ok(Some(Format::Qcow2)),
        Some(other) => Err(Error::OtherFormat { path: path.into(), format: other.escape_debug().to_string() }),
    }
}
