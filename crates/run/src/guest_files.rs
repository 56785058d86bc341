//! Reads files from a guest's disk: lists those that its command wrote, and saves them on the host.
//!
//! The filesystem is the guest's, and may be damaged or forged.

use crate::{Error, Result, Run, Unusable, View, on};
use ext4_view::{Ext4, Ext4Error, Metadata};
use simuboost_guest::{UPPER_DIRECTORY, destination, save_file};
use simuboost_model::GuestFile;
use simuboost_store::{BaseImage, CheckpointId};
use simuboost_symbols::{Medium, file_systems};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

/// These bound the walk of a filesystem whose directories form a loop.
const MOST_ENTRIES: usize = 2_000_000;
const MOST_PATH_BYTES: usize = 4096;

/// The filesystem of one guest at one time.
pub struct GuestFiles {
    disk: Arc<dyn BaseImage>,
    medium: Medium,
    file_system: Ext4,
    /// The same before the guest ran. With a host view there is none, since the disk then has only what was written.
    original: Option<Ext4>,
    /// Where the guest's root is in the filesystem.
    root: &'static Path,
    /// The command's directory in the guest.
    directory: PathBuf,
    /// No file is larger, unless it has holes.
    most_bytes: u64,
}

/// A regular file that a walk has found.
struct Found {
    /// The way to it from where the walk began.
    below: PathBuf,
    metadata: Metadata,
}

impl Run {
    /// The files on the disk of a checkpoint. Unless it [is flushed](Run::is_flushed), the latest writes are missing.
    pub fn stored_files(&self, id: CheckpointId) -> Result<GuestFiles> {
        self.files_on(View(self.store()?.checkpoint(id)?).whole_disk())
    }

    /// The files on a disk that has come from one of its checkpoints.
    pub fn files_on(&self, disk: Arc<dyn BaseImage>) -> Result<GuestFiles> {
        let has_view = self.description.host_view.is_some();
        let (medium, file_system) = self.open_file_system(Arc::clone(&disk))?;
        let directory = self.description.command.as_ref().map_or("/", |command| &command.directory);
        Ok(GuestFiles {
            disk,
            medium,
            file_system,
            original: if has_view { None } else { Some(self.open_file_system(self.own_base()?)?.1) },
            root: Path::new(if has_view { UPPER_DIRECTORY } else { "/" }),
            directory: directory.into(),
            most_bytes: self.description.disk_bytes,
        })
    }

    /// Of several filesystems, this takes the one with `/etc`, or else the first.
    fn open_file_system(&self, disk: Arc<dyn BaseImage>) -> Result<(Medium, Ext4)> {
        let medium = Medium::new(self.description.disk_bytes, move |offset, into| disk.read_at(offset, into));
        let found = file_systems(&medium).into_iter().min_by_key(|found| !found.exists("/etc").unwrap_or(false));
        medium.take_error().map_err(on("read the guest's disk in", &self.dir))?;
        Ok((medium, found.ok_or(Unusable::NoFileSystem)?))
    }
}

impl GuestFiles {
    /// The regular files under the command's directory that the guest has created or changed, by their paths.
    pub fn changed(&self) -> Result<Vec<GuestFile>> {
        Ok(self.find_changed()?.iter().map(|found| describe(&found.below, found.metadata.len())).collect())
    }

    /// Writes those files under `into`.
    pub fn save_changed(&self, into: &Path) -> Result<Vec<GuestFile>> {
        let top = self.place_of(Path::new(""));
        self.find_changed()?.iter().map(|found| self.save_found(&top, found, into, Path::new(""))).collect()
    }

    /// Writes a file, or the regular files of a tree, to where `--copy-out` would put it if `into` were the current
    /// directory. With a host view, a tree has only what the guest wrote.
    pub fn save(&self, request: &Path, into: &Path) -> Result<Vec<GuestFile>> {
        let top = self.place_of(request);
        let target = destination(request)?;
        match self.walk(&top)? {
            Some(files) => files.iter().map(|found| self.save_found(&top, found, into, &target)).collect(),
            None => Ok(vec![self.save_host_file(request, into, &target)?]),
        }
    }

    fn save_found(&self, top: &Path, found: &Found, into: &Path, target: &Path) -> Result<GuestFile> {
        let place = join(top, &found.below);
        let bytes = found.metadata.len();
        if bytes > self.most_bytes {
            return Err(self.unreadable(&place, "it is larger than the disk"));
        }
        let mut content = self.file_system.open(place.as_path()).map_err(|error| self.unreadable(&place, error))?;
        let relative = join(target, &found.below);
        save_file(into, &relative, &mut content, bytes, found.metadata.mode().into())?;
        Ok(describe(&relative, bytes))
    }

    fn save_host_file(&self, request: &Path, into: &Path, target: &Path) -> Result<GuestFile> {
        let path = self.path_in_guest(request);
        let extents = simuboost_hostview::files(&*self.disk).map_err(|error| self.unreadable(&path, error))?;
        let file = extents.iter().find(|file| file.path == path);
        let file = file.ok_or_else(|| self.unreadable(&path, "the checkpoint holds no such file or directory"))?;
        save_file(into, target, &mut file.content(&*self.disk), file.bytes(), 0o644)?;
        Ok(describe(target, file.bytes()))
    }

    fn find_changed(&self) -> Result<Vec<Found>> {
        let top = self.place_of(Path::new(""));
        let is_original = |found: &Found| {
            let place = join(&top, &found.below);
            let before = self.original.as_ref().and_then(|original| original.symlink_metadata(place.as_path()).ok());
            before.is_some_and(|it| it.len() == found.metadata.len() && it.modified() == found.metadata.modified())
        };
        Ok(self.walk(&top)?.into_iter().flatten().filter(|found| !is_original(found)).collect())
    }

    /// The regular files at and under `top`, sorted. `None` if neither a file nor a directory is there.
    fn walk(&self, top: &Path) -> Result<Option<Vec<Found>>> {
        let metadata = match self.file_system.metadata(top) {
            Ok(metadata) if metadata.is_dir() || metadata.file_type().is_regular_file() => metadata,
            Ok(_) | Err(Ext4Error::NotFound | Ext4Error::NotADirectory) => return Ok(None),
            Err(error) => return Err(self.unreadable(top, error)),
        };
        let mut files = Vec::new();
        let mut pending = vec![Found { below: PathBuf::new(), metadata }];
        let mut entries = 0;
        while let Some(found) = pending.pop() {
            if found.metadata.is_dir() {
                let children = self.list(top, &found.below)?;
                entries += children.len();
                pending.extend(children);
            } else if found.metadata.file_type().is_regular_file() {
                files.push(found);
            }
            if entries > MOST_ENTRIES {
                return Err(self.unreadable(top, format_args!("it has more than {MOST_ENTRIES} entries")));
            }
        }
        files.sort_by(|a, b| a.below.cmp(&b.below));
        Ok(Some(files))
    }

    fn list(&self, top: &Path, below: &Path) -> Result<Vec<Found>> {
        let directory = join(top, below);
        if below.as_os_str().len() > MOST_PATH_BYTES {
            return Err(self.unreadable(top, "its directories are nested too deeply"));
        }
        let failed = |error| self.unreadable(&directory, error);
        let mut children = Vec::new();
        for entry in self.file_system.read_dir(directory.as_path()).map_err(failed)?.take(MOST_ENTRIES + 3) {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name();
            if name != "." && name != ".." {
                let below = below.join(OsStr::from_bytes(name.as_ref()));
                children.push(Found { below, metadata: entry.metadata().map_err(failed)? });
            }
        }
        Ok(children)
    }

    /// The absolute path that the command would mean by `path`.
    fn path_in_guest(&self, path: &Path) -> PathBuf {
        let mut absolute = PathBuf::from("/");
        for component in self.directory.join(path).components() {
            match component {
                Component::Normal(name) => absolute.push(name),
                Component::ParentDir => drop(absolute.pop()),
                _ => {}
            }
        }
        absolute
    }

    /// Where that is in the filesystem.
    fn place_of(&self, path: &Path) -> PathBuf {
        self.root.iter().chain(self.path_in_guest(path).iter().skip(1)).collect()
    }

    /// A failure to read the disk itself is the better explanation.
    fn unreadable(&self, place: &Path, problem: impl std::fmt::Display) -> Error {
        let problem = self.medium.take_error().map_or_else(|error| error.to_string(), |()| problem.to_string());
        let path = Path::new("/").join(place.strip_prefix(self.root).unwrap_or(place));
        Unusable::GuestFile { path, problem }.into()
    }
}

/// `Path::join` would end the result with a slash if `below` is empty.
fn join(top: &Path, below: &Path) -> PathBuf {
    top.components().chain(below.components()).collect()
}

fn describe(path: &Path, bytes: u64) -> GuestFile {
    GuestFile { path: path.display().to_string(), bytes }
}
