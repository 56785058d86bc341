//! What the recorder notes at a cut. A checkpoint's manifest holds it as `meta`.

use crate::{CheckpointId, CopyCounts, FrameCounts, InstructionCount};
use serde::{Deserialize, Serialize};
use simuboost_store::Manifest;

/// Why a recording ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Ending {
    /// The command ended.
    Exited,
    /// The guest switched the machine off.
    PowerOff,
    /// The guest asked for a reboot.
    Reboot,
    /// The guest's kernel panicked.
    Panic,
    /// `--duration` was over.
    Duration,
    /// The guest marked the end of its region of interest.
    Marked,
    /// The user left the console, or asked for the end through `control`.
    Detached,
    /// The rest of its group had ended.
    Stopped,
    /// The user interrupted.
    Interrupted,
    /// It goes on, or the recorder failed or was killed.
    Unfinished,
}

impl Ending {
    /// How the machines end that are still running when their group ends like this.
    pub fn for_the_others(self) -> Self {
        if matches!(self, Self::Duration | Self::Detached | Self::Interrupted) { self } else { Self::Stopped }
    }

    /// Whether the command failed or never got to its end, or the kernel panicked.
    pub fn is_failure(self, command_status: Option<i32>, runs_command: bool) -> bool {
        match self {
            Self::Exited => command_status != Some(0),
            Self::PowerOff | Self::Reboot => runs_command,
            _ => self == Self::Panic,
        }
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Exited => "the command ended",
            Self::PowerOff => "the guest powered off",
            Self::Reboot => "the guest asked for a reboot",
            Self::Panic => "the guest's kernel panicked",
            Self::Duration => "the duration was over",
            Self::Marked => "the region of interest ended",
            Self::Detached => "the user ended it",
            Self::Stopped => "the rest of its group ended",
            Self::Interrupted => "the recording was interrupted",
            Self::Unfinished => "the recording is unfinished: it goes on, or it failed or was killed",
        })
    }
}

/// What was noted at one cut.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cut {
    /// Instructions since checkpoint 0. A manifest that KVM made has nanoseconds of processor time here instead.
    pub instructions: InstructionCount,
    /// Host time since the workload started.
    pub seconds: f64,
    /// The whole time that the guest stood still, rejected stops included.
    pub pause_ms: f64,
    /// The part of the pause spent finding a moment with no disk request in flight.
    pub stop_ms: f64,
    /// The part spent finding, copying or protecting pages, while QEMU saved its devices.
    pub memory_ms: f64,
    /// The part spent waiting for those devices afterwards.
    pub devices_ms: f64,
    /// Time spent copying while the guest ran.
    pub background_ms: f64,
    /// Stops that were undone because disk requests were in flight.
    pub rejected_stops: u32,
    /// How pages were found and copied.
    #[serde(flatten)]
    pub pages: CopyCounts,
    /// Distinct disk blocks written in the interval, in bytes.
    pub dirty_disk_bytes: u64,
    /// From the cut until the checkpoint was durable. The last checkpoint cannot include its own final writes.
    pub save_seconds: f64,
    /// The supervisor's anonymous memory.
    pub supervisor_bytes: u64,
    /// The length of `console.log`.
    pub console_bytes: u64,
    /// If it has network cards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<FrameCounts>,
    /// Where a machine of a group ran, if not with its supervisor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// For a machine of a group, which has room for more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware_bytes: Option<u64>,
    /// What the user called it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether the command has yet to be told to start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
    /// What the kernel's console has shown since its last line.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub unfinished_line: String,
    /// In the last checkpoint: why it is the last. A machine of a group has its own from when it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// In the last checkpoint: how the command ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_status: Option<i32>,
    /// How long the checkpoint before this one took to commit, which its own manifest could not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_commit_seconds: Option<f64>,
    /// The start of the hash of `run.json`, by which a change to that file is noticed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description_hash: Option<String>,
}

/// A manifest whose `meta` is no [`Cut`].
#[derive(Debug, thiserror::Error)]
#[error("the manifest of checkpoint {id} is malformed: {cause}")]
pub struct MalformedManifest {
    /// Whose it is.
    pub id: CheckpointId,
    /// What is wrong with it.
    pub cause: serde_json::Error,
}

impl Cut {
    /// The one in a checkpoint's manifest.
    pub fn of(manifest: &Manifest) -> Result<Self, MalformedManifest> {
        Self::deserialize(&manifest.meta).map_err(|cause| MalformedManifest { id: manifest.id, cause })
    }
}
