//! What a run says about one machine.

use super::{NeededFile, lone_network};
use serde::{Deserialize, Serialize};
use simuboost_disk::Format;
use simuboost_memory::TrackerKind;
use simuboost_network::Interface;
use simuboost_qemu::{Machine, Version};
use std::path::{Path, PathBuf};

/// Holds a directory for each machine of a group.
pub(crate) const MACHINES: &str = "machines";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub format: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Member>,
    /// The command, or the image that was booted; only for people to read.
    pub workload: String,
    pub runs_command: bool,
    pub qemu: Version,
    pub machine: Machine,
    pub tracker: TrackerKind,
    pub kernel: Option<NeededFile>,
    pub initrd: Option<NeededFile>,
    pub disk: NeededFile,
    pub disk_format: Format,
    /// As the guest sees it.
    pub disk_bytes: u64,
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
    pub(crate) fn name(&self) -> &str {
        self.member.as_ref().map_or("", |member| &member.name)
    }

    /// Where its logs and results are, relative to the run.
    pub(crate) fn home(&self) -> PathBuf {
        self.member.as_ref().map(|member| Path::new(MACHINES).join(&member.name)).unwrap_or_default()
    }

    pub(crate) fn interfaces(&self) -> Vec<Interface> {
        match &self.member {
            Some(member) => member.interfaces.clone(),
            None => self.machine.cards.iter().map(|_| lone_network().1).collect(),
        }
    }
}
