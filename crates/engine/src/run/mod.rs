//! A run directory: what was recorded, on which machine, and its checkpoints.

mod cut;
mod description;
mod export;
mod files;
mod listing;
mod remote;
mod verify;
mod view;

pub use cut::{Cut, Ending};
pub(crate) use description::{DESCRIPTION_FILE, Description};
pub use export::Export;
pub(crate) use files::NeededFile;
pub use listing::{CheckpointInfo, Listing};
pub use remote::*;
pub use verify::Problem;
pub(crate) use view::View;

use crate::error::on;
use crate::{Error, Result};
use simuboost_disk::Image;
use simuboost_store::{BaseImage, CheckpointId, Store};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The name of a checkpoint's device state.
pub(crate) const DEVICES: &str = "devices";
/// The name of the replay log that leads up to a checkpoint.
pub(crate) const LOG: &str = "log";

/// A run, which may still be growing.
#[derive(Clone)]
pub struct Run {
    pub(crate) dir: PathBuf,
    pub(crate) description: Description,
    /// Without the base image: enough for manifests.
    index: Store,
    moved_image: Option<PathBuf>,
    remote: Option<Remote>,
}

impl Run {
    /// Reads its description.
    pub fn open(dir: &Path) -> Result<Self> {
        let description = Description::read(dir)?;
        let dir = std::path::absolute(dir).map_err(on("find", dir))?;
        Ok(Self { index: Store::open(&dir, None)?, dir, description, moved_image: None, remote: None })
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

    /// The oldest checkpoint.
    pub(crate) fn first(&self) -> Result<CheckpointId> {
        self.index.checkpoints()?.first().copied().map_or_else(|| self.last(), Ok)
    }

    /// The newest checkpoint.
    pub(crate) fn last(&self) -> Result<CheckpointId> {
        let last = self.index.checkpoints()?.last().copied();
        last.ok_or_else(|| Error::Run(format!("the run {:?} has no checkpoint yet", self.dir)))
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
        let Description { disk, disk_format, backing_files, .. } = &self.description;
        let path = self.base_image_path();
        disk.check_at(&path, "base image", false)?;
        let image = Image::open(&path, Some(*disk_format)).map_err(|error| Error::Run(error.to_string()))?;
        for (path, recorded) in image.files().iter().skip(1).zip(backing_files) {
            recorded.check_at(path, "backing file of the base image", false)?;
        }
        Ok(Arc::new(image))
    }

    /// The store, able to read every page.
    pub(crate) fn store(&self) -> Result<Store> {
        Ok(match self.remote.clone() {
            Some(Remote { packs, base }) => Store::open_with(&self.dir, Some(base), Some(packs))?,
            None => Store::open(&self.dir, Some(self.base_image()?))?,
        })
    }

    /// The kernel and initrd, if they are the ones that were recorded.
    pub(crate) fn boot_files(&self) -> Result<[Option<PathBuf>; 2]> {
        let checked = |file: &Option<NeededFile>, what| {
            let path = |file: &NeededFile| self.dir.join(&file.path);
            file.as_ref().map(|file| file.check_at(&path(file), what, false).map(|()| path(file))).transpose()
        };
        Ok([checked(&self.description.kernel, "kernel")?, checked(&self.description.initrd, "initrd")?])
    }
}
