//! A run, opened wherever it lives.
//!
//! The small files of a run in a bucket are mirrored in a *working copy* in the user's cache, which also takes its
//! results. Packs and the base image stay where they are.

use super::copy::Copier;
use super::{Access, Copied, Directory, Location, Shelf, ShelfOrigin, layout};
use crate::supply::{CHUNK_BYTES, ChunkedImage, Chunks, Supply};
use crate::{cannot, fatal, lock};
use simuboost_engine::{Context, Error, InputImage, Run};
use std::collections::BTreeSet;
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
    pub(super) shelf: Arc<dyn Shelf>,
}

impl Source {
    /// `base_image` says where the image that `--disk` named is now. A central store has its own copy.
    pub fn open(location: &Location, base_image: Option<PathBuf>) -> Result<Self, Error> {
        let opened = if let Location::Directory(dir) = location { Some(Run::open(dir)?) } else { None };
        // The packs of a group's machine are in the group's directory.
        let group = opened.as_ref().filter(|run| run.machine_name().is_some());
        let location = &group.map_or_else(|| location.clone(), |run| Location::Directory(run.dir().into()));
        let access = location.access().map_err(fatal)?;
        let shelf = access.open().map_err(fatal)?;
        let (mut run, from_store) = match opened {
            Some(run) => {
                let is_lost = |image: &InputImage| base_image.is_none() && !run.dir().join(&image.path).exists();
                let from_store =
                    run.inputs().images.iter().any(is_lost) && run.dir().join(layout::IMAGE_INDEX).exists();
                (run.with_base_image(base_image), from_store)
            }
            None => (working_copy(location, &access, &*shelf)?, true),
        };
        if from_store {
            run = read_from(run, &shelf).map_err(fatal)?;
        }
        Ok(Self { run, location: location.clone(), shelf })
    }

    /// Sends what `to` lacks of the run as it is now. Interrupting loses nothing: the next copy goes on from there.
    pub fn copy_to(&self, to: &Location, context: &Context) -> Result<Copied, Error> {
        let copy = || {
            let mut copier = Copier::new(self.clone(), to, Arc::clone(&context.interrupt))?;
            to.access()?.warning().inspect(|warning| context.note(warning));
            copier.everything()
        };
        copy().map_err(|error| if context.interrupted() { Error::Interrupted } else { fatal(error) })
    }

    /// For a run in a bucket: adds the finished simulations of the working copy to it.
    pub fn keep_results(&self) -> Result<(), Error> {
        if let Location::S3 { .. } = self.location {
            let transfer = super::copy::Transfer::new(Arc::clone(&self.shelf), Arc::default());
            super::results::copy(&Directory::new(self.run.dir()), &self.run.inputs().homes, &transfer)
                .map_err(fatal)?;
        }
        Ok(())
    }
}

fn read_from(run: Run, shelf: &Arc<dyn Shelf>) -> io::Result<Run> {
    let supply = Supply::new(Arc::new(ShelfOrigin(Arc::clone(shelf))), CACHE_BYTES);
    lock(&supply.catalog).update(&shelf.list(layout::PACKS)?);
    let (chunks, occupied) = (Chunks::of_run(run.dir())?, occupied_chunks(&**shelf)?);
    let image = ChunkedImage::new(&supply, chunks, run.inputs().disk_bytes, Some(occupied));
    Ok(run.with_remote(supply.remote(image)))
}

/// The chunks of the base image that a central store has. All others are zeros.
pub(crate) fn occupied_chunks(shelf: &dyn Shelf) -> io::Result<BTreeSet<u32>> {
    let lacking = || io::Error::other("the store lacks the run's base image; `simuboost copy` adds it");
    let index = shelf.get(layout::IMAGE_INDEX)?.ok_or_else(lacking)?;
    let damaged = || io::Error::other(format!("{} is damaged", layout::IMAGE_INDEX));
    let (hash, numbers): (String, BTreeSet<u32>) = serde_json::from_slice(&index).map_err(|_| damaged())?;
    if hash == index_hash(&numbers) { Ok(numbers) } else { Err(damaged()) }
}

/// A chunk that the index has lost would pass for zeros.
pub(super) fn index_hash(numbers: &BTreeSet<u32>) -> String {
    blake3::hash(&numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>()).to_string()
}

/// The chunks of the base image that may hold data, as far as that is known without reading them.
pub(crate) fn chunks_to_read(run: &Run, shelf: &dyn Shelf) -> io::Result<Vec<u32>> {
    let inputs = run.inputs();
    let number = |chunk| u32::try_from(chunk).ok().filter(|&number| number < i32::MAX.cast_unsigned());
    let end =
        number(inputs.disk_bytes.div_ceil(CHUNK_BYTES)).ok_or_else(|| io::Error::other("the disk is too large"))?;
    if let Some(extents) = run.base_extents().map_err(io::Error::other)? {
        let chunks = extents.iter().flat_map(|extent| extent.start / CHUNK_BYTES..extent.end.div_ceil(CHUNK_BYTES));
        return Ok(chunks.filter_map(number).collect::<BTreeSet<_>>().into_iter().collect());
    }
    Ok(occupied_chunks(shelf).map_or_else(|_| (0..end).collect(), Vec::from_iter))
}

fn working_copy(location: &Location, access: &Access, shelf: &dyn Shelf) -> Result<Run, Error> {
    let dir = access.local_dir().map_err(fatal)?;
    let local: &dyn Shelf = &Directory::new(&dir);
    let fetch = |name: &str| {
        let bytes =
            shelf.get(name)?.ok_or_else(|| io::Error::other(format!("{location} is no run: it has no {name}")))?;
        Ok::<_, io::Error>(bytes)
    };
    let mirror = |name: &str| local.write(name, &mut &*fetch(name)?);
    let begin = || {
        let (description, header) = (fetch(layout::DESCRIPTION)?, fetch(layout::HEADER)?);
        if local.get(layout::HEADER)?.as_ref() != Some(&header) {
            clear_working_copy(&dir, location)?;
            local.write(layout::HEADER, &mut &*header)?;
        }
        local.write(layout::DESCRIPTION, &mut &*description)?;
        let (theirs, ours) = (shelf.list(layout::CHECKPOINTS)?, local.list(layout::CHECKPOINTS)?);
        let is_manifest = |name: &&String| layout::parse_manifest(name).is_some();
        // One that still has packs is being recorded, and ahead of the bucket.
        if local.list(layout::PACKS)?.is_empty() {
            ours.keys().filter(|name| !theirs.contains_key(*name)).try_for_each(|name| local.remove(name))?;
        }
        fs::create_dir_all(dir.join(layout::CHECKPOINTS))?;
        let missing: Vec<_> = theirs.keys().filter(is_manifest).filter(|name| !ours.contains_key(*name)).collect();
        super::copy::in_parallel(&missing, |name| mirror(name))
    };
    begin().map_err(fatal)?;
    let run = Run::open(&dir)?;
    if run.check_boot_files().is_err() {
        run.inputs().boot_files.iter().try_for_each(|name| mirror(layout::inside(name)?)).map_err(fatal)?;
    }
    Ok(run)
}

/// Makes room for another run under the same name, unless this is a recording that never got to the bucket whole.
pub(super) fn clear_working_copy(dir: &Path, location: &Location) -> io::Result<()> {
    if !Directory::new(dir).list(layout::PACKS)?.is_empty() {
        return Err(io::Error::other(format!(
            "{dir:?} holds a recording for {location} that was not uploaded to its end; `simuboost copy` it, or remove it"
        )));
    }
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(cannot(format_args!("remove {dir:?}"))),
    }
}
