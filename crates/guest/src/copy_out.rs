//! Unpacks the archive in which the guest hands files back. The guest is not trusted.

use std::fs::{self, Permissions};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use crate::error::At;
use crate::protocol::Member;
use crate::{Error, Result};

/// The files that a guest is to hand back.
#[derive(Clone, Debug)]
pub struct CopyOut {
    pub(crate) requested: Vec<PathBuf>,
    /// The bytes of the disk that take them.
    pub archive: Range<u64>,
}

impl CopyOut {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.requested.is_empty()
    }

    /// See [`Guest::copy_out`](crate::Guest::copy_out).
    pub fn extract(&self, read_at: &dyn Fn(u64, &mut [u8]) -> io::Result<()>, into: &Path) -> Result<Vec<PathBuf>> {
        extract(DiskReader { read_at, unread: self.archive.clone() }, &self.requested, into)
    }
}

/// Reads a range of the guest's disk as a stream.
struct DiskReader<'a> {
    read_at: &'a dyn Fn(u64, &mut [u8]) -> io::Result<()>,
    unread: Range<u64>,
}

impl Read for DiskReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(usize::try_from(self.unread.end - self.unread.start).unwrap_or(usize::MAX));
        (self.read_at)(self.unread.start, &mut buffer[..length])?;
        self.unread.start += length as u64;
        Ok(length)
    }
}

/// Where a requested path lands, relative to the target directory. One that leads outside keeps only its last name.
pub fn destination(request: &Path) -> Result<PathBuf> {
    let stays_inside = request.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if stays_inside && !request.as_os_str().is_empty() {
        return Ok(request.components().filter(|part| *part != Component::CurDir).collect());
    }
    request.file_name().map(PathBuf::from).ok_or_else(|| Error::NamelessCopyOut(request.into()))
}

fn extract(archive: impl Read, requests: &[PathBuf], into: &Path) -> Result<Vec<PathBuf>> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let mut archive = BufReader::with_capacity(1 << 18, archive);
    let mut landed = vec![None; requests.len()];
    while let Some(member) = Member::read(&mut archive).map_err(|error| Error::BadArchive(error.to_string()))? {
        let is_below = member.below.components().all(|part| matches!(part, Component::Normal(_)));
        let Some(request) = usize::try_from(member.request).ok().filter(|&index| is_below && index < requests.len())
        else {
            return Err(Error::BadArchive(format!("it holds {:?}, which was not asked for", member.below)));
        };
        let top = destination(&requests[request])?;
        let relative: PathBuf = top.components().chain(member.below.components()).collect();
        match member.size {
            None => drop(create_directories(into, &relative)?),
            Some(size) => save_file(into, &relative, &mut archive, size, member.mode)?,
        }
        landed[request] = Some(into.join(top));
    }
    let missing: Vec<_> = requests.iter().zip(&landed).filter(|(_, at)| at.is_none()).map(|(r, _)| r.clone()).collect();
    let copied = landed.into_iter().flatten().collect();
    if missing.is_empty() { Ok(copied) } else { Err(Error::MissingInGuest { missing, copied }) }
}

/// Writes a guest's file to `relative` under the directory `into`, and nowhere else, whatever the guest has called it.
pub fn save_file(into: &Path, relative: &Path, content: &mut impl Read, size: u64, mode: u64) -> Result<()> {
    let is_below = relative.components().all(|part| matches!(part, Component::Normal(_)));
    let Some(parent) = relative.parent().filter(|_| is_below) else {
        return Err(Error::BadArchive(format!("it holds a file with the name {relative:?}")));
    };
    let directory = create_directories(into, parent)?;
    let path = into.join(relative);
    replace_file(&directory, &path, content, size, mode).at("write", &path)
}

/// Never passes through a link, which could lead out of `into`.
fn create_directories(into: &Path, relative: &Path) -> Result<PathBuf> {
    let mut path = into.to_owned();
    for name in relative {
        path.push(name);
        match path.symlink_metadata() {
            Ok(existing) if existing.is_dir() => Ok(()),
            Ok(_) => Err(io::Error::other("it is a file or a symbolic link, not a directory")),
            Err(_) => fs::create_dir(&path),
        }
        .at("copy out into", &path)?;
    }
    Ok(path)
}

/// An earlier file at `path` stays until the new one is complete.
fn replace_file(directory: &Path, path: &Path, archive: &mut impl Read, size: u64, mode: u64) -> io::Result<()> {
    let permissions = Permissions::from_mode((mode & 0o777) as u32);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory)?;
    if io::copy(&mut archive.take(size), &mut file)? < size {
        return Err(io::Error::other("the guest's archive ends in the middle of it"));
    }
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(request: u64, below: &str, size: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        Member { request, below: below.into(), mode: 0o4755, size: Some(size) }.write(&mut bytes).unwrap();
        bytes.extend(b"new");
        Member::write_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_bad_archive_writes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let into = root.path().join("into");
        let outside = root.path().join("outside");
        fs::create_dir_all(into.join("out")).unwrap();
        fs::create_dir(&outside).unwrap();
        std::os::unix::fs::symlink(&outside, into.join("out/link")).unwrap();
        fs::write(into.join("out/kept"), "old").unwrap();
        let absolute = outside.join("x");
        for bad in [
            archive(0, "../../outside/x", 3),
            archive(0, absolute.to_str().unwrap(), 3),
            archive(0, "link/x", 3),
            archive(1, "x", 3),
            archive(0, "kept", u64::MAX),
            vec![0xff; 64],
        ] {
            assert!(extract(&bad[..], &["out".into()], &into).is_err());
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
            assert_eq!(fs::read_dir(into.join("out")).unwrap().count(), 2);
            assert_eq!(fs::read(into.join("out/kept")).unwrap(), b"old");
        }
        extract(&archive(0, "kept", 3)[..], &["out".into()], &into).unwrap();
        assert_eq!(fs::read(into.join("out/kept")).unwrap(), b"new");
        assert_eq!(into.join("out/kept").metadata().unwrap().permissions().mode() & 0o7000, 0);
    }

    #[test]
    fn paths_that_lead_outside_keep_their_last_name() {
        for (request, lands) in [("./a/b", "a/b"), ("/tmp/b", "b"), ("../a/b", "b"), (".", "")] {
            assert_eq!(destination(Path::new(request)).unwrap(), Path::new(lands));
        }
        assert!(["/", "..", ""].iter().all(|request| destination(Path::new(request)).is_err()));
    }
}
