//! The file in each cache entry by which damage to its other files is noticed.
//!
//! It has a line for each of them: its hash, its size and change time, and its name. A file is hashed again only if its
//! size or change time differs. A last line marks the list as whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sparse;

const NAME: &str = "checksums";
const END: &str = "end\n";

/// The open list of an entry that matches it.
pub struct Checksums(File);

impl Checksums {
    /// Lists the files in `directory`. They are synced first, so that a power cut cannot leave a list of lost content.
    pub fn write(directory: &Path) -> io::Result<Self> {
        let mut text = String::new();
        for path in files_under(directory) {
            let file = File::open(&path)?;
            file.sync_all()?;
            let name = path.strip_prefix(directory).unwrap_or(&path).display();
            text += &format!("{} {} {name}\n", hash(&file)?, stamp(&file)?);
        }
        let mut list = File::create_new(directory.join(NAME))?;
        list.write_all((text + END).as_bytes())?;
        Ok(Self(list))
    }

    /// `None` if the entry is missing or damaged.
    pub fn check(directory: &Path) -> Option<Self> {
        let mut list = File::options().read(true).write(true).open(directory.join(NAME)).ok()?;
        let mut text = String::new();
        list.read_to_string(&mut text).ok()?;
        for line in text.strip_suffix(END)?.lines() {
            let (listed_hash, rest) = line.split_once(' ')?;
            let (listed_stamp, name) = rest.split_once(' ')?;
            let file = File::open(directory.join(name)).ok()?;
            if stamp(&file).ok()? != listed_stamp && hash(&file).ok()? != listed_hash {
                return None;
            }
        }
        Some(Self(list))
    }

    /// Makes the entry count as damaged.
    pub fn clear(&self) -> io::Result<()> {
        self.0.set_len(0)
    }
}

fn hash(file: &File) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    sparse::hash(file, &mut hasher)?;
    Ok(hasher.finalize().to_string())
}

/// Changes whenever the file is written.
pub fn stamp(file: &File) -> io::Result<String> {
    let metadata = file.metadata()?;
    Ok(format!("{}:{}.{}", metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

/// The regular files in a directory and below it.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(files_under(&entry.path())),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files
}
