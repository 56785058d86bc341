//! A run in a directory. Files are opened by name, never found by a listing that a network filesystem may have cached.

use super::layout;
use super::shelf::{Listing, Shelf};
use crate::{cannot, in_memory, lock};
use lru::LruCache;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

const OPEN_PACKS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const TEMPORARY_PREFIX: &str = ".copying-";

pub(crate) struct Directory {
    root: PathBuf,
    /// These also stay readable when a prune replaces them.
    open_packs: Mutex<LruCache<String, Arc<File>>>,
}

impl Directory {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), open_packs: Mutex::new(LruCache::new(OPEN_PACKS)) }
    }

    /// A link in a stranger's run could lead to any file of this host.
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

    /// Like [`Shelf::write`], with the file in the hands of `fill`.
    pub fn write_with(&self, name: &str, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let path = self.path(name)?;
        let write = || {
            let folder = path.parent().unwrap_or(&self.root);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder)?;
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

    fn list_into(&self, folder: &str, found: &mut Listing) -> io::Result<()> {
        let dir = if folder.is_empty() { self.root.clone() } else { self.path(folder)? };
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        for entry in entries.map_err(cannot(format_args!("list {dir:?}")))? {
            let name = Path::new(folder).join(entry.file_name());
            match entry.metadata() {
                _ if is_temporary(&entry) => {}
                Ok(metadata) if metadata.is_dir() => self.list_into(layout::inside(&name)?, found)?,
                Ok(metadata) => _ = found.insert(layout::inside(&name)?.to_owned(), metadata.len()),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(cannot(format_args!("examine {:?}", entry.path()))(error)),
            }
        }
        Ok(())
    }
}

fn is_temporary(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
}

impl Shelf for Directory {
    fn list(&self, folder: &str) -> io::Result<Listing> {
        let mut found = Listing::new();
        self.list_into(folder, &mut found).map(|()| found)
    }

    fn is_empty(&self) -> io::Result<bool> {
        match fs::read_dir(&self.root) {
            Ok(mut entries) => Ok(entries.all(|entry| entry.is_ok_and(|entry| is_temporary(&entry)))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            Err(error) => Err(cannot(format_args!("list {:?}", self.root))(error)),
        }
    }

    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        let read = || {
            let file = self.open(name)?;
            let mut bytes = vec![0; in_memory(range.end.min(file.metadata()?.len()).saturating_sub(range.start))];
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
}
