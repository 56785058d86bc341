//! A run whose packs and base image are on another host.

use super::{Description, Run};
use crate::Result;
use simuboost_disk::Format;
use simuboost_store::{BaseImage, PackSource};
use std::collections::BTreeSet;
use std::ops::Range;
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

/// What a host needs beside the checkpoints to replay a run. For a machine of a group, it is what the group needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inputs {
    /// The kernels and initrds, relative to the run.
    pub boot_files: BTreeSet<PathBuf>,
    /// One for each machine.
    pub images: Vec<InputImage>,
    /// The size of the base image that they make up.
    pub disk_bytes: u64,
    /// The directories with logs and results, relative to the run.
    pub homes: Vec<PathBuf>,
    /// One guest's RAM.
    pub memory_bytes: u64,
}

/// The disk with which a machine booted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InputImage {
    /// Where it was recorded, relative to the run if it is inside.
    pub path: PathBuf,
    /// Whether it is a raw image inside the run.
    pub own: bool,
    /// Its place in the run's base image.
    pub range: Range<u64>,
}

impl Run {
    /// As the run's description gives them, unchecked.
    pub fn inputs(&self) -> Inputs {
        let machines = &self.contents.machines;
        let (ranges, disk_bytes) = self.contents.disk_ranges();
        let boot_files = machines.iter().flat_map(|description| [&description.kernel, &description.initrd]).flatten();
        let image = |(Description { disk, disk_format, .. }, range): (&Description, _)| InputImage {
            path: disk.path.clone(),
            own: disk.path.is_relative() && *disk_format == Format::Raw,
            range,
        };
        Inputs {
            boot_files: boot_files.map(|file| file.path.clone()).collect(),
            images: machines.iter().zip(ranges).map(image).collect(),
            disk_bytes,
            homes: machines.iter().map(Description::home).collect(),
            memory_bytes: self.description.machine.memory_bytes,
        }
    }

    /// Fails unless the kernels and initrds are the recorded ones.
    pub fn check_boot_files(&self) -> Result<()> {
        self.machines().iter().try_for_each(|machine| machine.boot_files().map(drop))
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
