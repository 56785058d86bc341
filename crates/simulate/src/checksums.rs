//! `checksums.json`: the hash of every file in an interval's directory.
//!
//! The merge cannot tell an emptied trace, or a plugin's emptied output, from a short one. So before a simulation
//! reuses an interval, it checks all files against these hashes, whoever wrote them.

use serde::{Deserialize, Serialize};
use simuboost_run::{Result, on};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// BLAKE3 hashes in hexadecimal, by the path inside the directory. Bytes that are not printable ASCII are escaped.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Checksums(BTreeMap<String, String>);

impl Checksums {
    /// Makes every file and directory below `dir` durable, and hashes the files.
    pub(crate) fn sync_and_hash(dir: &Path) -> Result<Self> {
        let tree = Tree::below(dir).map_err(on("list", dir))?;
        let mut hashes = BTreeMap::new();
        for (name, path) in tree.files {
            sync(&path)?;
            hashes.insert(name, hash_file(&path).map_err(on("read", &path))?);
        }
        tree.directories.iter().try_for_each(|path| sync(path))?;
        Ok(Self(hashes))
    }

    /// Adds a file that is yet to be written.
    pub(crate) fn add(&mut self, name: &str, content: &[u8]) {
        self.0.insert(name.into(), blake3::hash(content).to_string());
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The first file that is missing from `dir`, cannot be read or has changed. Files that have been added, as a merge
    /// command may do, are no damage.
    pub(crate) fn first_damaged(&self, dir: &Path) -> Option<PathBuf> {
        // The names come from the run, so they are only looked up among the files that are there, and never opened.
        let Ok(tree) = Tree::below(dir) else { return Some(dir.to_owned()) };
        let is_intact = |name: &String, hash: &String| {
            tree.files.get(name).is_some_and(|path| hash_file(path).is_ok_and(|found| found == *hash))
        };
        self.0.iter().find(|(name, hash)| !is_intact(name, hash)).map(|(name, _)| dir.join(name))
    }
}

/// Makes a file's content, or the names in a directory, survive a power loss.
pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(on("write", path))
}

fn hash_file(path: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string())
}

/// What lies below a directory. Links are not followed.
#[derive(Default)]
struct Tree {
    /// The regular files, by their names in [`Checksums`].
    files: BTreeMap<String, PathBuf>,
    directories: Vec<PathBuf>,
}

impl Tree {
    fn below(root: &Path) -> io::Result<Self> {
        let mut tree = Self::default();
        let mut waiting = vec![PathBuf::new()];
        while let Some(inside) = waiting.pop() {
            for entry in fs::read_dir(root.join(&inside))? {
                let entry = entry?;
                let name = inside.join(entry.file_name());
                let kind = entry.file_type()?;
                if kind.is_dir() {
                    tree.directories.push(entry.path());
                    waiting.push(name);
                } else if kind.is_file() {
                    tree.files.insert(name.as_os_str().as_bytes().escape_ascii().to_string(), entry.path());
                }
            }
        }
        Ok(tree)
    }
}
