//! A run directory: what was recorded, on which machine, and its checkpoints.

mod cut;
mod description;
mod diff;
mod elf_core;
mod export;
mod files;
mod listing;
mod names;
mod paging;
mod processor;
mod remote;
mod retention;
mod share;
mod trust;
mod verify;
mod view;

pub use cut::{Cut, Ending};
pub(crate) use description::{DESCRIPTION_FILE, Description};
pub use diff::{Changes, Difference, RegisterChange, Stretch};
pub use export::Export;
pub(crate) use files::NeededFile;
pub use listing::{CheckpointInfo, Listing};
pub(crate) use names::check_name;
pub use remote::*;
pub use retention::{Pruned, Retention, prune};
pub use simuboost_store::Repair;
pub use verify::Problem;
pub(crate) use view::View;

use crate::error::on;
use crate::{Error, Result};
use simuboost_disk::Image;
use simuboost_store::{BaseImage, CheckpointId, Lease, Store};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The name of a checkpoint's device state.
pub(crate) const DEVICES: &str = "devices";
/// The name of the replay log that leads up to a checkpoint.
pub(crate) const LOG: &str = "log";

/// A run, which may still be growing. While it is open, no prune removes a checkpoint of it; but one that was opened
/// before its first checkpoint protects only those that are opened through it.
#[derive(Clone)]
pub struct Run {
    pub(crate) dir: PathBuf,
    pub(crate) description: Description,
    /// Without the base image: enough for manifests.
    index: Store,
    lease: Option<Lease>,
    trusted: bool,
    moved_image: Option<PathBuf>,
    remote: Option<Remote>,
}

impl Run {
    /// Reads its description.
    pub fn open(dir: &Path) -> Result<Self> {
        let description = Description::read(dir)?;
        let dir = std::path::absolute(dir).map_err(on("find", dir))?;
        let index = Store::open(&dir, None)?;
        let lease = index.lease_all()?;
        let index = index.with_lease(lease.clone());
        let run = Self { index, lease, trusted: false, dir, description, moved_image: None, remote: None };
        run.check_description().map(|()| run)
    }

    /// A changed description would give the checkpoints another meaning.
    fn check_description(&self) -> Result<()> {
        // A damaged manifest is reported when it is needed.
        let recorded = self.index.checkpoints()?.into_iter().find_map(|id| self.cut(id).ok()?.description_hash);
        if recorded.is_some() && recorded != Some(Description::hash(&self.dir)?) {
            return Err(description::damaged(&self.dir, "it has changed since the recording"));
        }
        if !self.description.has_layout(self.index.layout()) {
            return Err(description::damaged(&self.dir, "its sizes are not those of the checkpoints"));
        }
        Ok(())
    }

    /// Protects checkpoint `first` and all later ones from any prune.
    pub(crate) fn lease(&self, first: CheckpointId) -> Result<Lease> {
        Ok(self.index.lease(first)?)
    }

    /// Says where the base image is now. Its backing files must be in the same places relative to it.
    #[must_use]
    pub fn with_base_image(self, path: Option<PathBuf>) -> Self {
        Self { moved_image: path, ..self }
    }

    /// Its directory.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether it has a replay log.
    pub fn is_exact(&self) -> bool {
        self.description.machine.is_exact()
    }

    /// The oldest checkpoint.
    pub(crate) fn first(&self) -> Result<CheckpointId> {
        self.index.checkpoints()?.first().copied().map_or_else(|| self.last(), Ok)
    }

    /// The newest checkpoint.
    pub(crate) fn last(&self) -> Result<CheckpointId> {
        let last = self.index.checkpoints()?.last().copied();
        last.ok_or_else(|| Error::Run(format!("the run {:?} has no checkpoint yet", self.dir)))
    }

    /// Fails, naming those that there are, if a user has asked for a checkpoint beyond them.
    pub(crate) fn require(&self, id: CheckpointId) -> Result<()> {
        let (first, last) = (self.first()?, self.last()?);
        if (first..=last).contains(&id) {
            return Ok(());
        }
        Err(Error::Usage(format!("there is no checkpoint {id}; the run has {first} to {last}")))
    }

    /// What was noted at a checkpoint's cut.
    pub(crate) fn cut(&self, id: CheckpointId) -> Result<Cut> {
        Cut::of(&self.index.manifest(id)?)
    }

    fn base_image_path(&self) -> PathBuf {
        self.moved_image.clone().unwrap_or_else(|| self.dir.join(&self.description.disk.path))
    }

    /// The base image, if it is the one that was recorded.
    fn base_image(&self) -> Result<Arc<dyn BaseImage>> {
        Ok(Arc::new(self.open_image(false, &mut PathBuf::new())?))
    }

    /// After a failure, `culprit` is the file at fault.
    fn open_image(&self, always_hash: bool, culprit: &mut PathBuf) -> Result<Image> {
        const BACKING: &str = "backing file of the base image";
        let Description { disk, disk_format, backing_files, .. } = &self.description;
        *culprit = self.moved_image.clone().map_or_else(|| self.locate(disk, "base image"), Ok)?;
        disk.check_at(culprit, "base image", always_hash)?;
        // An image that the user recorded, and that has not changed, names only what it named then.
        let own = self.trusted || disk.is_signed() && backing_files.iter().all(NeededFile::is_signed);
        let image = Image::open_with(culprit, Some(*disk_format), &|path| own || self.holds(path));
        let image = image.map_err(|error| match error {
            simuboost_disk::Error::Forbidden(path) => trust::refusal(&path, BACKING),
            other => Error::Run(other.to_string()),
        })?;
        for (path, recorded) in image.files().into_iter().skip(1).zip(backing_files) {
            *culprit = path;
            recorded.check_at(culprit, BACKING, always_hash)?;
        }
        Ok(image)
    }

    /// The store, able to read every page.
    pub(crate) fn store(&self) -> Result<Store> {
        let store = match self.remote.clone() {
            Some(Remote { packs, base }) => Store::open_with(&self.dir, Some(base), Some(packs))?,
            None => Store::open(&self.dir, Some(self.base_image()?))?,
        };
        Ok(store.with_lease(self.lease.clone()))
    }

    /// The kernel and initrd, if they are the ones that were recorded and the run is safe to replay in.
    pub(crate) fn boot_files(&self) -> Result<[Option<PathBuf>; 2]> {
        self.check_results()?;
        let checked = |file: &Option<NeededFile>, what| {
            let Some(file) = file else { return Ok(None) };
            let path = self.locate(file, what)?;
            file.check_at(&path, what, false).map(|()| Some(path))
        };
        Ok([checked(&self.description.kernel, "kernel")?, checked(&self.description.initrd, "initrd")?])
    }
}
