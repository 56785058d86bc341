//! Lists a run's checkpoints and adds up their figures, for `record` and `list`.

use crate::{Result, Run};
use simuboost_model::{CheckpointId, CheckpointInfo, Cut, Ending, Listing, MachineInfo, Savings};

impl Run {
    /// Reads every manifest.
    pub fn list(&self) -> Result<Listing> {
        // A run that was opened before its first checkpoint has no lease of its own.
        let _lease = self.lease_all()?;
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
        let ending = ending.unwrap_or(Ending::Unfinished);
        let interfaces = self.description.interfaces();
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
