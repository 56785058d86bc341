//! A run's checkpoints and totals, as `record` and `list` print them.

use crate::{CheckpointId, Cut, Ending, InstructionCount, Savings, TrackerKind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

/// One checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckpointInfo {
    /// Its number.
    pub index: CheckpointId,
    /// What was noted at its cut.
    #[serde(flatten)]
    pub cut: Cut,
    /// All that it added to the run.
    pub stored_bytes: u64,
    /// The bytes that each technique saved.
    pub savings: Savings,
}

/// One machine of a group.
#[derive(Clone, Debug, Serialize)]
pub struct MachineInfo {
    /// Its name.
    pub name: String,
    /// The command, or the image that was booted.
    pub description: String,
    /// Its address in each of its networks.
    pub addresses: BTreeMap<String, Ipv4Addr>,
    /// Where it ran, if not with the supervisor.
    pub host: Option<String>,
    /// Up to the last checkpoint. Zero if they are not known.
    pub instructions: InstructionCount,
    /// Why it ended.
    pub ending: Ending,
    /// How its command ended, if it did.
    pub command_status: Option<i32>,
    /// As for a run.
    pub guest_failed: bool,
}

/// A whole run. For a group, its figures are the sums over the machines, and its pauses those of the whole group.
#[derive(Clone, Debug, Serialize)]
pub struct Listing {
    /// The command, or the image that was booted.
    pub description: String,
    /// The version of QEMU that recorded it.
    pub qemu: String,
    /// Guest RAM.
    pub memory_bytes: u64,
    /// vCPUs.
    pub cpus: u32,
    /// `exact` or `fast`.
    pub mode: &'static str,
    /// What ran the guest.
    pub accelerator: simuboost_qemu::Accelerator,
    /// KVM does not count instructions, so its checkpoints show zero until every interval has been simulated.
    pub instructions_known: bool,
    /// How written pages were found.
    pub tracker: TrackerKind,
    /// Why the recording ended.
    pub ending: Ending,
    /// How the command ended, if it did.
    pub command_status: Option<i32>,
    /// Whether the command failed or never got to its end, or the kernel panicked.
    pub guest_failed: bool,
    /// Host time from checkpoint 0 to the last.
    pub record_seconds: f64,
    /// The size of all packs and manifests: the sum over all checkpoints, until some are pruned.
    pub stored_bytes: u64,
    /// The sum over all checkpoints.
    pub savings: Savings,
    /// For a group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineInfo>,
    /// In order.
    pub checkpoints: Vec<CheckpointInfo>,
}

/// The median and the longest pause of the checkpoints that end an interval. The first checkpoint saves the whole guest,
/// so it counts only if there is no other.
pub fn pauses_ms(checkpoints: &[CheckpointInfo]) -> Option<[f64; 2]> {
    let counted = checkpoints.iter().skip(usize::from(checkpoints.len() > 1));
    let mut pauses: Vec<_> = counted.map(|checkpoint| checkpoint.cut.pause_ms).collect();
    pauses.sort_by(f64::total_cmp);
    let longest = *pauses.last()?;
    Some([f64::midpoint(pauses[(pauses.len() - 1) / 2], pauses[pauses.len() / 2]), longest])
}
