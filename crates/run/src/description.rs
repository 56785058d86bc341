//! What a run says about one machine.

use super::{NeededFile, lone_network};
use serde::{Deserialize, Serialize};
use simuboost_disk::Format;
use simuboost_memory::TrackerKind;
use simuboost_network::Interface;
use simuboost_qemu::{Machine, Version};
use std::path::{Path, PathBuf};

/// The format of new runs. Format 1 has neither a host view nor a flush in its last checkpoint.
pub const RUN_FORMAT: u32 = 2;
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
    /// More about that command. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandDetails>,
    /// If the command sees the host's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_view: Option<HostView>,
    /// The QEMU that recorded it.
    pub qemu: Version,
    /// Its hardware.
    pub machine: Machine,
    /// How written pages were found.
    pub tracker: TrackerKind,
    /// The kernel, unless the firmware boots from the disk or the guest came from a cached boot.
    pub kernel: Option<NeededFile>,
    /// The kernel's initial RAM disk.
    pub initrd: Option<NeededFile>,
    /// The base image.
    pub disk: NeededFile,
    /// The format of the base image.
    pub disk_format: Format,
    /// The size of the base image as the guest sees it.
    pub disk_bytes: u64,
    /// The base image's chain of backing files.
    pub backing_files: Vec<NeededFile>,
}

/// What it takes to find a command's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandDetails {
    /// The directory in which it started.
    pub directory: String,
    /// Whether its guest can be asked at any time to write all files to its disk.
    pub flushes_on_request: bool,
}

/// Marks a guest whose disk goes on beyond its base image, with the host's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostView {
    /// Shows that this very directory, and no copy of it, is what this user recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) signature: Option<String>,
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

    /// The size of the disk that its checkpoints hold.
    pub fn stored_disk_bytes(&self) -> u64 {
        if self.host_view.is_some() { simuboost_hostview::layout::VIEW.end } else { self.disk_bytes }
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
