//! A run in a directory, which may be on a network filesystem.
//!
//! A file is written under a temporary name and then renamed. Its writer keeps it locked meanwhile, so a temporary
//! file that can be locked is one that a killed writer has left.

use super::object_store::{Listing, ObjectStore};
use crate::error::cannot;
use crate::threads::lock;
use crate::{layout, to_usize};
use lru::LruCache;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use tempfile::NamedTempFile;

const OPEN_PACKS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const TEMPORARY_PREFIX: &str = ".copying-";

pub(crate) struct Directory {
    root: PathBuf,
    /// Packs that are open also stay readable when a prune replaces them.
    open_packs: Mutex<LruCache<String, Arc<File>>>,
}

impl Directory {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), open_packs: Mutex::new(LruCache::new(OPEN_PACKS)) }
    }

    /// Refuses symbolic links, because one in a stranger's run could lead to any file of this host.
    fn path(&self, name: &str) -> io::Result<PathBuf> {
        let mut path = self.root.clone();
        for part in layout::inside(name)?.split('/') {
            path.push(part);
            if path.is_symlink() {
                return Err(io::Error::other(format!("{path:?} is a symbolic link, which a run may not hold")));
            }
        }
        Ok(path)
    }

    /// Opens the file by its name, and never finds it by a listing, which a network filesystem may have cached.
    fn open(&self, name: &str) -> io::Result<Arc<File>> {
        if let Some(file) = lock(&self.open_packs).get(name) {
            return Ok(Arc::clone(file));
        }
        let path = self.path(name)?;
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = Arc::new(File::open(path)?);
        if layout::parse_pack(name).is_some() {
            lock(&self.open_packs).put(name.to_owned(), Arc::clone(&file));
        }
        Ok(file)
    }

    /// Like [`ObjectStore::write`], but `fill` writes the content.
    pub fn write_with(&self, name: &str, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let path = self.path(name)?;
        let write = || {
            let folder = path.parent().unwrap_or(&self.root);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let file = create_temporary(folder)?;
            fill(file.as_file())?;
            file.as_file().sync_data()?;
            file.persist(&path)?;
            match File::open(folder)?.sync_all() {
                // SMB cannot sync a directory.
                Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
                synced => synced,
            }
        };
        write().map_err(cannot(format_args!("write {path:?}")))
    }

    /// Calls `visit` with the name of each file below `folder`, temporary ones included.
    fn walk(&self, folder: &str, visit: &mut dyn FnMut(&Path, &fs::Metadata) -> io::Result<()>) -> io::Result<()> {
        let dir = if folder.is_empty() { self.root.clone() } else { self.path(folder)? };
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        for entry in entries.map_err(cannot(format_args!("list {dir:?}")))? {
            let name = Path::new(folder).join(entry.file_name());
            match entry.metadata() {
                Ok(metadata) if metadata.is_dir() => self.walk(layout::inside(&name)?, visit)?,
                Ok(metadata) => visit(&name, &metadata)?,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(cannot(format_args!("examine {:?}", entry.path()))(error)),
            }
        }
        Ok(())
    }
}

fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
}

fn create_temporary(folder: &Path) -> io::Result<NamedTempFile> {
    loop {
        let file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder)?;
        // Without a lock, another copy may remove the file. Renaming it then fails, so the loss is reported.
        let _ = file.as_file().lock();
        // Another copy may also have removed it just before it was locked.
        if file.path().try_exists()? {
            return Ok(file);
        }
    }
}

fn remove_unless_locked(path: &Path) -> io::Result<()> {
    // NFS grants exclusive locks only on files that are open for writing.
    let file = File::options().write(true).open(path)?;
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) { Ok(()) } else { fs::remove_file(path) }
}

impl ObjectStore for Directory {
    fn list(&self, folder: &str) -> io::Result<Listing> {
        let mut found = Listing::new();
        self.walk(folder, &mut |name, metadata| {
            if !is_temporary(name) {
                found.insert(layout::inside(name)?.to_owned(), metadata.len());
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn is_empty(&self) -> io::Result<bool> {
        match fs::read_dir(&self.root) {
            Ok(mut entries) => Ok(entries.all(|entry| entry.is_ok_and(|entry| is_temporary(&entry.path())))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            Err(error) => Err(cannot(format_args!("list {:?}", self.root))(error)),
        }
    }

    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        let read = || {
            let file = self.open(name)?;
            let mut bytes = vec![0; to_usize(range.end.min(file.metadata()?.len()).saturating_sub(range.start))];
            file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
        };
        read().map_err(|error| cannot(format_args!("read {:?}", self.root.join(name)))(error))
    }

    fn write(&self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        self.write_with(name, |file| {
            let mut file = BufWriter::with_capacity(1 << 20, file);
            io::copy(content, &mut file).and_then(|_| file.flush())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.path(name)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(cannot(format_args!("remove {path:?}"))),
        }
    }

    fn remove_unfinished(&self) -> io::Result<()> {
        self.walk("", &mut |name, metadata| {
            if !is_temporary(name) || !metadata.is_file() {
                return Ok(());
            }
            let path = self.root.join(name);
            match remove_unless_locked(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed.map_err(cannot(format_args!("remove {path:?}"))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_temporary_files_of_dead_writers_are_removed() {
        let root = tempfile::tempdir().unwrap();
        let dir = Directory::new(root.path());
        let write = dir.write_with("packs/new", |_| {
            let abandoned = root.path().join("packs/.copying-abandoned");
            fs::write(&abandoned, "half")?;
            dir.remove_unfinished()?;
            assert!(!abandoned.exists());
            Ok(())
        });
        write.unwrap();
        assert!(root.path().join("packs/new").exists());
    }
}
