//! The user's cache of kernels, filesystem images and booted machines, shared by concurrent builders.
//!
//! An entry is a directory that appears whole, by a rename, and never changes. Whoever makes or reads one holds its
//! lock, and only unlocked entries are evicted. One that does not match its checksums is made again.
//!
//! On a file system without locks nothing is evicted, and several builders may make the same entry side by side.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use etcetera::BaseStrategy;

use crate::checksums::{Checksums, files_under};
use crate::error::At;
use crate::{Arch, Error, Result};

/// Changes whenever the same inputs would give a different entry.
const LAYOUT: &str = "guests-3";
const BUDGET_BYTES: u64 = 4 << 30;

/// The directory for all that simuboost caches for the user: `SIMUBOOST_CACHE`, or its own in the XDG cache directory.
pub fn cache_directory() -> Result<PathBuf> {
    if let Some(chosen) = env::var_os("SIMUBOOST_CACHE").filter(|value| !value.is_empty()) {
        return Ok(chosen.into());
    }
    let directories = etcetera::choose_base_strategy().map_err(|_| Error::NoCacheDirectory)?;
    Ok(directories.cache_dir().join("simuboost"))
}

pub struct Cache {
    root: PathBuf,
}

/// A complete entry of the user's cache, safe from eviction while this lives.
pub struct CacheEntry {
    /// Its directory.
    pub path: PathBuf,
    /// Whether it existed before it was asked for.
    pub is_reused: bool,
    checksums: Checksums,
    _lock: File,
}

impl CacheEntry {
    /// Has the next request make it again. An entry that has replaced it meanwhile stays.
    pub fn discard(&self) -> Result<()> {
        self.checksums.clear().at("discard", &self.path)
    }
}

impl Cache {
    /// Where the cache is, or would be.
    pub fn location() -> Result<PathBuf> {
        Ok(cache_directory()?.join(LAYOUT))
    }

    /// The name of an entry with something that the distribution has for each architecture.
    pub fn name_for(what: &str, arch: Arch) -> String {
        if arch.is_native() { what.into() } else { format!("{what}-{arch}") }
    }

    pub fn open() -> Result<Self> {
        let root = Self::location()?;
        let root = fs::create_dir_all(&root).and_then(|()| root.canonicalize()).at("create the guest cache", &root)?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the entry `name`, first letting `fill` write it into an empty directory if it is missing or damaged.
    /// `fill` also gets a directory for temporary files.
    pub fn entry(&self, name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<CacheEntry> {
        self.entry_with(name, fill)
    }

    /// The same for a `fill` that has errors of its own.
    pub fn entry_with<E: From<Error>>(
        &self,
        name: &str,
        fill: impl FnOnce(&Path, &Path) -> Result<(), E>,
    ) -> Result<CacheEntry, E> {
        let path = self.root.join(name);
        let reading = lock(&path, File::lock_shared)?;
        // Marks the entry as recently used.
        let _ = reading.set_modified(SystemTime::now());
        if let Some(checksums) = Checksums::check(&path) {
            return Ok(CacheEntry { path, is_reused: true, checksums, _lock: reading });
        }
        // A second lock orders the builders, as one who waited for the first would also wait for every reader.
        let _building = lock(&self.root.join(format!("{name}-builder")), File::lock)?;
        let checksums = match Checksums::check(&path) {
            Some(checksums) => checksums,
            None => build(&path, fill)?,
        };
        self.evict(BUDGET_BYTES);
        Ok(CacheEntry { path, is_reused: false, checksums, _lock: reading })
    }

    /// Removes the least recently used entries that exceed the budget, and what killed builders left.
    fn evict(&self, budget: u64) {
        let mut entries: Vec<_> = children(&self.root).filter(|path| path.is_dir()).collect();
        entries.sort_by_cached_key(|path| path.with_extension("lock").metadata().and_then(|m| m.modified()).ok());
        let mut total = 0;
        for path in entries.iter().rev() {
            total +=
                files_under(path).iter().filter_map(|file| file.metadata().ok()).map(|m| m.blocks() * 512).sum::<u64>();
            if (total > budget || path.extension().is_some())
                && let Ok(lock) = simuboost_store::open_to_lock(&path.with_extension("lock"))
                && lock.try_lock().is_ok()
            {
                // The rename keeps a half-removed entry from being used. After a failure, the next eviction tries again.
                let evicted = path.with_extension("partial");
                let _ = fs::rename(path, &evicted);
                let _ = fs::remove_dir_all(evicted);
            }
        }
    }
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn lock(entry: &Path, how: fn(&File) -> std::io::Result<()>) -> Result<File> {
    let path = entry.with_extension("lock");
    let file = File::options().read(true).append(true).create(true).open(&path).at("create", &path)?;
    match how(&file) {
        Err(cause) if simuboost_store::means_no_locks(&cause) => Ok(file),
        outcome => outcome.map(|()| file).at("lock", &path),
    }
}

/// The caller holds the builders' lock, if there are locks.
fn build<E: From<Error>>(path: &Path, fill: impl FnOnce(&Path, &Path) -> Result<(), E>) -> Result<Checksums, E> {
    let mut work = path.with_extension("partial");
    if simuboost_store::lacks_locks(&path.with_extension("lock")) {
        work =
            tempfile::Builder::new().suffix(".partial").tempdir_in(path.with_file_name("")).at("create", &work)?.keep();
    }
    let content = work.join("content");
    let scratch = work.join("scratch");
    let attempt = || -> Result<Checksums, E> {
        fs::create_dir_all(&content).at("create", &content)?;
        fs::create_dir_all(&scratch).at("create", &scratch)?;
        fill(&content, &scratch)?;
        let checksums = Checksums::write(&content).at("write in", &content)?;
        // Without locks, another builder may have finished first, and its entry may be in use.
        if let Some(others) = Checksums::check(path) {
            return Ok(others);
        }
        if path.exists() {
            fs::rename(path, work.join("damaged")).at("replace", path)?;
        }
        fs::rename(&content, path).at("create", path)?;
        Ok(checksums)
    };
    // A builder that was killed may have left this. What cannot be removed is evicted later.
    let _ = fs::remove_dir_all(&work);
    let built = attempt();
    let _ = fs::remove_dir_all(&work);
    built
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn fill(content: &Path, _: &Path) -> Result<()> {
        fs::write(content.join("file"), [1; 8192]).at("write", content)
    }

    #[test]
    fn concurrent_builders_fill_an_entry_once() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache { root: root.path().into() };
        let fills = AtomicU32::new(0);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let entry = cache.entry("a", |content, scratch| {
                        fills.fetch_add(1, Ordering::Relaxed);
                        fill(content, scratch)
                    });
                    assert_eq!(fs::read(entry.unwrap().path.join("file")).unwrap().len(), 8192);
                });
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn a_damaged_or_discarded_entry_is_made_again() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache { root: root.path().into() };
        let file = cache.entry("a", fill).unwrap().path.join("file");
        File::open(&file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(cache.entry("a", fill).unwrap().is_reused);

        fs::write(&file, [2; 8192]).unwrap();
        let remade = cache.entry("a", fill).unwrap();
        assert!(!remade.is_reused && fs::read(&file).unwrap() == [1; 8192]);
        let outdated = cache.entry("a", fill).unwrap();
        remade.discard().unwrap();
        assert!(!cache.entry("a", fill).unwrap().is_reused);
        outdated.discard().unwrap();
        assert!(cache.entry("a", fill).unwrap().is_reused);
    }

    #[test]
    fn a_failed_fill_leaves_no_entry_and_eviction_spares_entries_in_use() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache { root: root.path().into() };
        assert!(cache.entry("a", |content, scratch| fill(content, scratch).and(Err(Error::NoCommand))).is_err());
        assert!(!root.path().join("a").exists());
        let held = cache.entry("a", fill).unwrap();
        let released = cache.entry("b", fill).unwrap().path;
        cache.evict(0);
        assert!(held.path.exists() && !released.exists());
    }
}
