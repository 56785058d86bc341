//! The names of a store's files, and how a file comes to be there whole or not at all.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::entry::PackNumber;
use crate::{CheckpointId, Error, Result};

#[derive(Clone)]
pub(crate) struct Directory(pub PathBuf);

impl Directory {
    /// Refuses links in place of its directories, through which a prune would remove the files of another run.
    pub fn open(path: &Path) -> Result<Directory> {
        let dir = Directory(path.to_owned());
        match [dir.packs(), dir.checkpoints()].iter().find(|path| path.is_symlink()) {
            Some(link) => Err(Error::damaged(link, "it is a symbolic link")),
            None => Ok(dir),
        }
    }

    pub fn header(&self) -> PathBuf {
        self.0.join("store.json")
    }

    pub fn packs(&self) -> PathBuf {
        self.0.join("packs")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    pub fn manifest(&self, id: CheckpointId) -> PathBuf {
        self.checkpoints().join(format!("{:08}.json", id.0))
    }

    pub fn pack(&self, number: PackNumber, hash: &blake3::Hash) -> PathBuf {
        self.packs().join(format!("{:08}-{hash}.pack", number.0))
    }

    pub fn create(&self) -> Result<()> {
        for path in [self.packs(), self.checkpoints()] {
            DirBuilder::new().mode(0o700).create(&path).map_err(|cause| match cause.kind() {
                ErrorKind::AlreadyExists => Error::AlreadyExists(self.0.clone()),
                _ => Error::io("create", &path)(cause),
            })?;
        }
        Ok(())
    }

    /// The size of the store's files.
    pub fn bytes(&self) -> Result<u64> {
        let size = |path: PathBuf| Some(path.symlink_metadata().ok()?.len());
        let mut sizes = Vec::from_iter(size(self.header()));
        for dir in [self.packs(), self.checkpoints()] {
            sizes.extend(list(&dir, |name| size(dir.join(name)))?);
        }
        Ok(sizes.into_iter().fold(0, u64::saturating_add))
    }

    /// Removes what a crash has left. Nobody may be writing.
    pub fn remove_temporary_files(&self) -> Result<()> {
        remove(&self.checkpoints().join(Temporary::Draft.name()))?;
        [Temporary::Draft, Temporary::Upkeep]
            .into_iter()
            .try_for_each(|author| remove(&self.packs().join(author.name())))
    }

    pub fn list_checkpoints(&self) -> Result<Vec<CheckpointId>> {
        let mut ids = list(&self.checkpoints(), |name| {
            let id = name.strip_suffix(".json")?.parse().ok()?;
            (name == format!("{id:08}.json")).then_some(CheckpointId(id))
        })?;
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn list_packs(&self) -> Result<Vec<(PackNumber, blake3::Hash)>> {
        list(&self.packs(), |name| {
            let (number, hash) = name.strip_suffix(".pack")?.split_once('-')?;
            let (number, hash): (u32, blake3::Hash) = (number.parse().ok()?, hash.parse().ok()?);
            (name == format!("{number:08}-{hash}.pack")).then_some((PackNumber(number), hash))
        })
    }
}

pub(crate) fn list<T>(dir: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let mut found = Vec::new();
    for item in fs::read_dir(dir).map_err(Error::io("list", dir))? {
        found.extend(item.map_err(Error::io("list", dir))?.file_name().to_str().and_then(&parse));
    }
    Ok(found)
}

/// Opens a file of an untrusted run, and gives its length.
pub(crate) fn open_regular(path: &Path) -> Result<(File, u64)> {
    open_regular_with(OpenOptions::new().read(true), path)
}

/// A pipe or a device in the file's place would block or never end, and a link could lead to any file of the host.
pub(crate) fn open_regular_with(options: &mut OpenOptions, path: &Path) -> Result<(File, u64)> {
    let metadata = fs::symlink_metadata(path).map_err(Error::io("open", path))?;
    if !metadata.is_file() {
        return Err(Error::damaged(path, "it is not a regular file"));
    }
    let file = options.custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed()).open(path);
    Ok((file.map_err(Error::io("open", path))?, metadata.len()))
}

/// Creates a file that only its owner can read. It never writes through a link.
pub(crate) fn create_private(path: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path);
    file.map_err(Error::io("create", path))
}

/// A file that is gone already is no error.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io("remove", path)(cause)),
        _ => Ok(()),
    }
}

/// Makes the names in a directory durable.
pub(crate) fn sync_directory(path: &Path) -> Result<()> {
    File::open(path).and_then(|dir| dir.sync_all()).map_err(Error::io("write", path))
}

/// The content of a file of at most `limit` bytes, or `None` if there is no such file.
pub(crate) fn read_small(path: &Path, limit: usize) -> Result<Option<Vec<u8>>> {
    let (file, length) = match open_regular(path) {
        Err(error) if error.is_io(ErrorKind::NotFound) => return Ok(None),
        opened => opened?,
    };
    if length > limit as u64 {
        return Err(Error::damaged(path, format!("it has {length} bytes, more than the limit of {limit}")));
    }
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes).map_err(Error::io("read", path))?;
    Ok(Some(bytes))
}

/// Who is writing a file. The two can work at once, so each has a temporary name of its own.
#[derive(Clone, Copy)]
pub(crate) enum Temporary {
    Draft,
    Upkeep,
}

impl Temporary {
    fn name(self) -> &'static str {
        match self {
            Temporary::Draft => "partial.tmp",
            Temporary::Upkeep => "rewrite.tmp",
        }
    }
}

/// A file being written. It disappears unless it is published.
pub(crate) struct PartialFile {
    file: File,
    dir: PathBuf,
    path: PathBuf,
    author: Temporary,
    published: bool,
}

impl PartialFile {
    pub fn create(dir: PathBuf, author: Temporary) -> Result<PartialFile> {
        let path = dir.join(author.name());
        let file = match create_private(&path) {
            Err(error) if error.is_io(ErrorKind::AlreadyExists) => remove(&path).and_then(|()| create_private(&path)),
            created => created,
        };
        Ok(PartialFile { file: file?, dir, path, author, published: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn copy(&mut self, source: &mut File) -> Result<()> {
        io::copy(source, &mut self.file).map(drop).map_err(Error::io("write", &self.path))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(Error::io("write", &self.path))
    }

    /// Makes the content durable, then its name.
    pub fn publish(mut self, path: &Path) -> Result<()> {
        self.file.sync_data().map_err(Error::io("write", &self.path))?;
        fs::rename(&self.path, path).map_err(Error::io("create", path))?;
        // A rewritten pack may have taken the place of its only other copy.
        self.published = matches!(self.author, Temporary::Upkeep);
        path.clone_into(&mut self.path);
        sync_directory(&self.dir)?;
        self.published = true;
        Ok(())
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        if !self.published {
            // Nothing refers to the file, so one that cannot be removed only wastes space.
            let _ = fs::remove_file(&self.path);
        }
    }
}
