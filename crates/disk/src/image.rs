//! Read-only access to raw and qcow2 images.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use simuboost_store::BaseImage;

use crate::qcow2::Qcow2;
use crate::qcow2_header;

const MAX_CHAIN_LENGTH: usize = 64;
/// With more pieces of data than this, the rest of a disk counts as one.
const MAX_EXTENTS: usize = 1 << 20;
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
    /// QEMU's format, with compression and backing files.
    Qcow2,
}

enum Content {
    Raw(File),
    Qcow2 { top: Box<Qcow2>, backing: Option<Box<Image>> },
}

/// A disk image, opened for reading only.
pub struct Image {
    content: Content,
    size: u64,
    path: PathBuf,
    /// The whole chain of which it is a part.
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
            return Ok(Self { content: Content::Raw(file), size, path, files });
        }
        let unreadable = |reason: &dyn ToString| Error::Qcow2 { path: path.clone(), reason: reason.to_string() };
        let top = Box::new(Qcow2::open(file).map_err(|error| unreadable(&error))?);
        let mut backing = None;
        if let Some(name) = &top.header.backing_file {
            let below = path.with_file_name("").join(name);
            if files.contains(&below) || files.len() == MAX_CHAIN_LENGTH {
                return Err(unreadable(&"its chain of backing files does not end"));
            }
            if !allowed(&below) {
                return Err(Error::Forbidden(below));
            }
            let image = backing_format(top.header.backing_format.as_ref(), &below)
                .and_then(|format| Self::open_below(&files, below, format, allowed))
                .map_err(|cause| match cause {
                    Error::Forbidden(_) => cause,
                    _ => Error::Backing { path: path.clone(), cause: cause.into() },
                })?;
            files = image.files();
            backing = Some(Box::new(image));
        }
        Ok(Self { size: top.header.size, content: Content::Qcow2 { top, backing }, path, files })
    }

    /// The format of the image itself.
    pub fn format(&self) -> Format {
        match self.content {
            Content::Raw(_) => Format::Raw,
            Content::Qcow2 { .. } => Format::Qcow2,
        }
    }

    /// The byte ranges of the disk that may hold other than zeros, ascending.
    pub fn data_extents(&self) -> io::Result<Vec<Range<u64>>> {
        let (top, backing) = match &self.content {
            Content::Raw(file) => return crate::data_extents(file),
            Content::Qcow2 { top, backing } => (top, backing),
        };
        let mut both = top.data_extents(MAX_EXTENTS)?;
        if let Some(backing) = backing {
            both.extend(backing.data_extents()?.into_iter().filter(|extent| extent.start < self.size));
        }
        both.sort_unstable_by_key(|extent| extent.start);
        let mut extents = Vec::<Range<u64>>::new();
        for Range { start, end } in both {
            let end = end.min(self.size);
            match extents.last_mut() {
                Some(last) if start <= last.end => last.end = last.end.max(end),
                _ => extents.push(start..end),
            }
        }
        Ok(extents)
    }

    /// The image, then its backing files. The paths are absolute.
    pub fn files(&self) -> Vec<PathBuf> {
        self.files.clone()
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
            Content::Qcow2 { top, backing } => top.read_at(offset, inside, &|offset, part| {
                part.fill(0);
                backing.iter().try_for_each(|image| image.read_at(offset, part))
            }),
        }
        .map_err(|error| {
            let path = self.path.display();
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

fn probe(file: &File, path: &Path) -> Result<Format> {
    let mut head = Vec::new();
    file.take(512).read_to_end(&mut head).map_err(open_error(path))?;
    if head.is_empty() {
        return Err(open_error(path)(io::Error::other("it is empty")));
    }
    match OTHER_FORMATS.iter().find(|(_, offset, magic)| head.get(*offset..offset + magic.len()) == Some(magic)) {
        Some((name, ..)) => Err(Error::OtherFormat { path: path.into(), format: (*name).into() }),
        None if qcow2_header::MAGICS.iter().any(|magic| head.starts_with(magic)) => Ok(Format::Qcow2),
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
