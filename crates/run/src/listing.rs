//! Lists a run's checkpoints and adds up their figures, for `record` and `list`.

use crate::{Result, Run};
use simuboost_model::{
    CheckpointId, CheckpointInfo, Cut, Ending, InstructionCount, Listing, MachineInfo, Savings, Span,
};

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
        let instructions_known = self.counts_instructions() || self.take_counts_from_joins(&mut checkpoints)?;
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
            instructions_known,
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

    /// Under KVM a manifest has processor time in the place of its count. This replaces it by the count since the first
    /// checkpoint if every interval has been simulated, and says so, or else by zero.
    fn take_counts_from_joins(&self, checkpoints: &mut [CheckpointInfo]) -> Result<bool> {
        let mut counts = vec![InstructionCount(0)];
        for pair in checkpoints.windows(2) {
            let Some(own) = self.known_instructions(Span { start: pair[0].index, end: pair[1].index })? else { break };
            counts.push(InstructionCount(counts[counts.len() - 1].0.saturating_add(own.0)));
        }
        let are_known = counts.len() == checkpoints.len();
        for (position, checkpoint) in checkpoints.iter_mut().enumerate() {
            checkpoint.cut.instructions = if are_known { counts[position] } else { InstructionCount(0) };
        }
        Ok(are_known)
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
            instructions: match newest {
                Some(end) if !self.counts_instructions() => self.instructions(Span { start: self.first()?, end })?,
                _ => instructions,
            },
            ending,
            command_status,
            guest_failed: ending.is_failure(command_status, self.description.runs_command),
        })
    }
}
