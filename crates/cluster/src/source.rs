//! Opens a run wherever it lives.
//!
//! The small files of a run in a bucket are mirrored in a *working copy* in the user's cache, which also takes its
//! results. Packs and the base image stay where they are, and are read piece by piece.

use crate::error::{ClusterError, cannot, fatal};
use crate::fetch::{BlobReader, ChunkCodec, ChunkedImage, StoreOrigin, read_chunk_index};
use crate::layout;
use crate::storage::{Directory, Location, ObjectStore};
use crate::threads::{in_parallel, lock};
use simuboost_engine::{Error, InputImage, Run};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const CACHE_BYTES: u64 = 512 << 20;

/// A run and the place of its packs.
#[derive(Clone)]
pub struct Source {
    /// Ready to list, export and simulate.
    pub run: Run,
    /// As it was named; for a machine of a group, that of the group.
    pub location: Location,
    pub(crate) store: Arc<dyn ObjectStore>,
}

impl Source {
    /// `base_image` says where the image that `--disk` named is now. A central store has its own copy.
    pub fn open(location: &Location, base_image: Option<PathBuf>) -> Result<Self, Error> {
        match location {
            Location::Directory(dir) => Self::open_directory(Run::open(dir)?, location, base_image).map_err(fatal),
            Location::S3 { .. } => Self::open_bucket(location),
        }
    }

    fn open_directory(run: Run, location: &Location, base_image: Option<PathBuf>) -> io::Result<Self> {
        // The packs of a group's machine are in the group's directory.
        let location = run.machine_name().map_or_else(|| location.clone(), |_| Location::Directory(run.dir().into()));
        let store = location.access()?.open()?;
        let is_missing = |image: &InputImage| base_image.is_none() && !run.dir().join(&image.path).exists();
        let use_chunks = run.inputs().images.iter().any(is_missing) && run.dir().join(layout::IMAGE_INDEX).exists();
        let run = run.with_base_image(base_image);
        let run = if use_chunks { read_through(run, &store)? } else { run };
        Ok(Self { run, location, store })
    }

    fn open_bucket(location: &Location) -> Result<Self, Error> {
        let access = location.access().map_err(fatal)?;
        let store = access.open().map_err(fatal)?;
        let working_copy = WorkingCopy { dir: access.local_dir().map_err(fatal)?, location, bucket: &*store };
        working_copy.update().map_err(fatal)?;
        let run = Run::open(&working_copy.dir)?;
        if run.check_boot_files().is_err() {
            let names = run.inputs().boot_files;
            names.iter().try_for_each(|name| working_copy.download(layout::inside(name)?)).map_err(fatal)?;
        }
        working_copy.download_joins(&run).map_err(fatal)?;
        Ok(Self { run: read_through(run, &store).map_err(fatal)?, location: location.clone(), store })
    }
}

/// Makes the run read its packs and its base image from `store`.
fn read_through(run: Run, store: &Arc<dyn ObjectStore>) -> io::Result<Run> {
    let reader = BlobReader::new(Arc::new(StoreOrigin(Arc::clone(store))), CACHE_BYTES);
    lock(&reader.catalog).update(&store.list(layout::PACKS)?);
    let occupied = read_chunk_index(&**store)?;
    let image = ChunkedImage::new(&reader, ChunkCodec::of_run(run.dir())?, run.inputs().disk_bytes, Some(occupied));
    Ok(run.with_remote(image.into_remote()))
}

struct WorkingCopy<'a> {
    dir: PathBuf,
    location: &'a Location,
    bucket: &'a dyn ObjectStore,
}

impl WorkingCopy<'_> {
    fn fetch(&self, name: &str) -> io::Result<Vec<u8>> {
        let not_a_run = || ClusterError::NotARun { location: self.location.to_string(), file: name.into() }.into();
        self.bucket.get(name)?.ok_or_else(not_a_run)
    }

    fn download(&self, name: &str) -> io::Result<()> {
        Directory::new(&self.dir).write(name, &mut &*self.fetch(name)?)
    }

    /// With the bucket's joins, a fast run has the same execution on this host as on the one that simulated it first.
    fn download_joins(&self, run: &Run) -> io::Result<()> {
        let local = Directory::new(&self.dir);
        for home in run.inputs().homes {
            let missing = missing_joins(self.bucket, &local, &home)?;
            in_parallel(&missing, |(name, bytes)| local.write(name, &mut self.bucket.stream(name, *bytes, None)))?;
        }
        Ok(())
    }

    /// Mirrors the bucket's description, header and manifests.
    fn update(&self) -> io::Result<()> {
        let local: &dyn ObjectStore = &Directory::new(&self.dir);
        let description = self.fetch(layout::DESCRIPTION)?;
        let header = self.fetch(layout::HEADER)?;
        if local.get(layout::HEADER)?.as_ref() != Some(&header) {
            clear_working_copy(&self.dir, self.location)?;
            local.write(layout::HEADER, &mut &*header)?;
        }
        local.remove_unfinished()?;
        local.write(layout::DESCRIPTION, &mut &*description)?;
        let theirs = self.bucket.list(layout::CHECKPOINTS)?;
        let ours = local.list(layout::CHECKPOINTS)?;
        // A working copy that still has packs is being recorded, and is ahead of the bucket.
        if local.list(layout::PACKS)?.is_empty() {
            ours.keys().filter(|name| !theirs.contains_key(*name)).try_for_each(|name| local.remove(name))?;
        }
        fs::create_dir_all(self.dir.join(layout::CHECKPOINTS))?;
        let manifests = theirs.keys().filter(|name| layout::parse_manifest(name).is_some());
        let missing: Vec<_> = manifests.filter(|name| !ours.contains_key(*name)).collect();
        in_parallel(&missing, |name| self.download(name))
    }
}

/// The names and sizes of the joins that `from` has and `to` lacks, for the machine whose directory is `home`.
///
/// A join that both have is never replaced, even if the two differ, because each side's simulations rest on its own.
pub(crate) fn missing_joins(
    from: &dyn ObjectStore,
    to: &dyn ObjectStore,
    home: &Path,
) -> io::Result<Vec<(String, u64)>> {
    let folder = layout::joins(home);
    let present = to.list(&folder)?;
    let is_missing = |(name, _): &(String, u64)| layout::is_join(name) && !present.contains_key(name);
    Ok(from.list(&folder)?.into_iter().filter(is_missing).collect())
}

/// Makes room for another run under the same name, unless `dir` is a recording that never got to the bucket whole.
pub(crate) fn clear_working_copy(dir: &Path, location: &Location) -> io::Result<()> {
    if !Directory::new(dir).list(layout::PACKS)?.is_empty() {
        return Err(ClusterError::UnsentRecording { dir: dir.into(), location: location.to_string() }.into());
    }
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(cannot(format_args!("remove {dir:?}"))),
    }
}
