//! A run's checkpoints and totals, as `record` and `list` show them.

use super::{Cut, Ending, Run};
use crate::Result;
use serde::Serialize;
use simuboost_memory::TrackerKind;
use simuboost_store::{CheckpointId, InstructionCount, Savings};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

/// One checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct MachineInfo {
    /// Its name.
    pub name: String,
    /// The command, or the image that was booted.
    pub description: String,
    /// Its address in each of its networks.
    pub addresses: BTreeMap<String, Ipv4Addr>,
    /// Where it ran, if not with the supervisor.
    pub host: Option<String>,
    /// Up to the last checkpoint.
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
#[non_exhaustive]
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
    /// What ran the guest. Under KVM, instruction counts are nominal: one for each nanosecond of processor time.
    pub accelerator: simuboost_qemu::Accelerator,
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

impl Run {
    /// Reads every manifest.
    pub fn list(&self) -> Result<Listing> {
        // A run that was opened before its first checkpoint has no lease of its own.
        let _no_prune_meanwhile = self.index.lease_all()?;
        let mut checkpoints: Vec<CheckpointInfo> = Vec::new();
        let mut savings = Savings::default();
        for index in self.index.durable_checkpoints()? {
            let manifest = self.index.manifest(index)?;
            let mut cut =
                Cut { description_hash: None, waiting: false, unfinished_line: String::new(), ..Cut::of(&manifest)? };
            if let (Some(previous), Some(seconds)) = (checkpoints.last_mut(), cut.previous_commit_seconds.take()) {
                previous.cut.save_seconds += seconds;
            }
            savings += manifest.savings;
            checkpoints.push(CheckpointInfo {
                index,
                cut,
                stored_bytes: manifest.stored_bytes,
                savings: manifest.savings,
            });
        }
        let last = checkpoints.last().map(|last| last.cut.clone()).unwrap_or_default();
        let ending = last.ending.unwrap_or(Ending::Unfinished);
        let stored_bytes = if checkpoints.len() == checkpoints.last().map_or(0, |last| last.index.0 as usize + 1) {
            checkpoints.iter().map(|checkpoint| checkpoint.stored_bytes).sum()
        } else {
            self.index.bytes()?
        };
        let newest = checkpoints.last().map(|last| last.index);
        let members = if self.is_group() { self.machines() } else { Vec::new() };
        let machines = members.iter().map(|machine| machine.info(newest)).collect::<Result<Vec<_>>>()?;
        let own = if self.is_group() { &self.contents.machines } else { std::slice::from_ref(&self.description) };
        let (description, guest_failed) = if self.is_group() {
            let names: Vec<_> = own.iter().map(|description| description.name()).collect();
            (format!("a group of {}", names.join(", ")), machines.iter().any(|machine| machine.guest_failed))
        } else {
            (self.description.workload.clone(), ending.is_failure(last.command_status, self.description.runs_command))
        };
        Ok(Listing {
            description,
            qemu: self.description.qemu.to_string(),
            memory_bytes: own.iter().map(|description| description.machine.memory_bytes).sum(),
            cpus: own.iter().fold(0, |sum, description| description.machine.cpus.saturating_add(sum)),
            mode: if self.description.machine.is_exact() { "exact" } else { "fast" },
            accelerator: self.description.machine.accelerator,
            tracker: self.description.tracker,
            ending,
            command_status: last.command_status,
            guest_failed,
            record_seconds: last.seconds,
            stored_bytes,
            savings,
            machines,
            checkpoints,
        })
    }

    fn info(&self, newest: Option<CheckpointId>) -> Result<MachineInfo> {
        let Cut { host, instructions, ending, command_status, .. } =
            newest.map(|id| self.cut(id)).transpose()?.unwrap_or_default();
        let (ending, interfaces) = (ending.unwrap_or(Ending::Unfinished), self.description.interfaces());
        let network = |position: usize| self.contents.networks[position].name.clone();
        Ok(MachineInfo {
            name: self.description.name().into(),
            description: self.description.workload.clone(),
            addresses: interfaces.iter().map(|interface| (network(interface.network), interface.address)).collect(),
            host,
            instructions,
            ending,
            command_status,
            guest_failed: ending.is_failure(command_status, self.description.runs_command),
        })
    }
}
