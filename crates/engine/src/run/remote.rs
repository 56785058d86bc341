//! A run whose packs and base image are on another host.

use super::Run;
use crate::Result;
use simuboost_disk::Format;
use simuboost_store::{BaseImage, PackSource};
use std::path::PathBuf;
use std::sync::Arc;

/// Where a run's pages come from, when its directory holds only the small files.
#[derive(Clone)]
pub struct Remote {
    /// The packs.
    pub packs: Arc<dyn PackSource>,
    /// The base image as the guest sees it, already known to be the recorded one.
    pub base: Arc<dyn BaseImage>,
}

/// What a host needs beside the checkpoints to replay a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inputs {
    /// The kernel and initrd, relative to the run.
    pub boot_files: Vec<PathBuf>,
    /// Where the base image was recorded, relative to the run if it is inside.
    pub image: PathBuf,
    /// Whether that is a raw image inside the run.
    pub own_image: bool,
    /// Its size as the guest sees it.
    pub disk_bytes: u64,
    /// Guest RAM.
    pub memory_bytes: u64,
}

impl Run {
    /// As the run's description gives them, unchecked.
    pub fn inputs(&self) -> Inputs {
        let description = &self.description;
        let boot_files = [&description.kernel, &description.initrd].into_iter().flatten();
        Inputs {
            boot_files: boot_files.map(|file| file.path.clone()).collect(),
            image: description.disk.path.clone(),
            own_image: description.disk.path.is_relative() && description.disk_format == Format::Raw,
            disk_bytes: description.disk_bytes,
            memory_bytes: description.machine.memory_bytes,
        }
    }

    /// Fails unless the kernel and initrd are the recorded ones.
    pub fn check_boot_files(&self) -> Result<()> {
        self.boot_files().map(drop)
    }

    /// The recorded base image, wherever it is.
    pub fn base(&self) -> Result<Arc<dyn BaseImage>> {
        self.remote.as_ref().map_or_else(|| self.base_image(), |remote| Ok(Arc::clone(&remote.base)))
    }

    /// Lets a prune remove its checkpoints again, for a reader that follows a recording with leases of its own.
    #[must_use]
    pub fn without_lease(self) -> Self {
        Self { index: self.index.with_lease(None), lease: None, ..self }
    }

    /// Reads pages through `remote`.
    #[must_use]
    pub fn with_remote(self, remote: Remote) -> Self {
        Self { remote: Some(remote), ..self }
    }
}
