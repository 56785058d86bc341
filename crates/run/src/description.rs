//! What a run says about one machine.

use super::{NeededFile, lone_network};
use serde::{Deserialize, Serialize};
use simuboost_disk::Format;
use simuboost_memory::TrackerKind;
use simuboost_network::Interface;
use simuboost_qemu::{Machine, Version};
use std::path::{Path, PathBuf};

/// Holds a directory for each machine of a group.
pub const MACHINES: &str = "machines";

/// One machine: how it was set up, and the files that it boots from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The version of the run's format.
    pub format: u32,
    /// Its place in a group, if it is in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Member>,
    /// The command, or the image that was booted; only for people to read.
    pub workload: String,
    /// Whether it runs a command of the host, rather than a disk image.
    pub runs_command: bool,
    /// The QEMU that recorded it.
    pub qemu: Version,
    /// Its hardware.
    pub machine: Machine,
    /// How written pages were found.
    pub tracker: TrackerKind,
    /// The kernel, unless the firmware boots from the disk.
    pub kernel: Option<NeededFile>,
    /// The kernel's initial RAM disk.
    pub initrd: Option<NeededFile>,
    /// The base image.
    pub disk: NeededFile,
    /// The format of the base image.
    pub disk_format: Format,
    /// As the guest sees it.
    pub disk_bytes: u64,
    /// The base image's chain of backing files.
    pub backing_files: Vec<NeededFile>,
}

/// A machine's place in a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// Its host name.
    pub name: String,
    /// Whether the group can end while it still runs, as a server would.
    pub background: bool,
    /// One for each of its network cards.
    pub interfaces: Vec<Interface>,
}

impl Member {
    /// One that the group waits for.
    pub fn new(name: &str, interfaces: Vec<Interface>) -> Self {
        Self { name: name.into(), background: false, interfaces }
    }
}

impl Description {
    /// Empty outside a group.
    pub fn name(&self) -> &str {
        self.member.as_ref().map_or("", |member| &member.name)
    }

    /// Where its logs and results are, relative to the run.
    pub fn home(&self) -> PathBuf {
        self.member.as_ref().map(|member| Path::new(MACHINES).join(&member.name)).unwrap_or_default()
    }

    /// One for each of its network cards.
    pub fn interfaces(&self) -> Vec<Interface> {
        match &self.member {
            Some(member) => member.interfaces.clone(),
            None => self.machine.cards.iter().map(|_| lone_network().1).collect(),
        }
    }
}
