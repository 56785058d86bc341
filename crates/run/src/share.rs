//! Gives a new run the files that another boots from.

use super::{Description, Run};
use crate::error::on;
use crate::{Error, Result};
use std::fs::{self, File};
use std::path::Path;

/// Neither run ever changes these files, so they can hold the same ones.
fn link(from: &Path, to: &Path) -> Result<()> {
    let from = from.canonicalize().map_err(on("find", from))?;
    // A link cannot lead to another filesystem.
    let copy = |_| simuboost_guest::copy_sparse(&File::open(&from)?, to)?.sync_all();
    fs::hard_link(&from, to).or_else(copy).map_err(on("create", to))
}

impl Run {
    /// Makes `description`, which is this run's, true of a run in `dir`. The files must have been checked.
    pub fn share_files(&self, description: &mut Description, dir: &Path) -> Result<()> {
        if self.remote.is_some() {
            return Err(Error::Usage(
                "-o shares files with a run in a directory; `simuboost copy` the run there first".into(),
            ));
        }
        let image = self.image_path(description);
        let home = dir.join(description.home());
        let own_image = self.holds(&image) && description.backing_files.is_empty();
        let Description { kernel, initrd, disk, .. } = description;
        for (file, name) in [(kernel, "kernel"), (initrd, "initrd")] {
            if let Some(file) = file {
                link(&self.dir.join(&file.path), &home.join(name))?;
                *file = file.found_at(&home.join(name), dir)?;
            }
        }
        let place = if own_image { home.join("root.img") } else { image.canonicalize().map_err(on("find", &image))? };
        if own_image {
            link(&image, &place)?;
        }
        disk.found_at(&place, dir).map(|found| *disk = found)
    }
}
