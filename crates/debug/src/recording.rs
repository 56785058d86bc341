//! The run that is being debugged, checked against this host.

use crate::DebugOptions;
use simuboost_memory::RestoreKind;
use simuboost_model::Span;
use simuboost_qemu::{DeviceState, LogPiece, Program};
use simuboost_run::{Context, DEVICES, Error, JoinReplay, LOG, Result, Run};
use simuboost_store::{Checkpoint, CheckpointId, Store};
use simuboost_vm::{VmConfig, choose_restore};

/// All that it takes to start a replay of any of its intervals.
pub(crate) struct Recording {
    pub run: Run,
    pub store: Store,
    pub config: VmConfig,
    pub restore: RestoreKind,
}

impl Recording {
    pub(crate) fn open(run: Run, options: &DebugOptions, context: &Context) -> Result<Self> {
        run.check_arguments(false)?;
        let program = Program::find(options.qemu.as_deref(), run.description.machine.arch)?;
        let store = run.store()?;
        let config = VmConfig::for_run(&run, program)?;
        let restore = choose_restore(options.restore, context)?;
        Ok(Self { run, store, config, restore })
    }

    /// Each checkpoint that can be replayed from, with its instruction count.
    ///
    /// A fast recording is replayed as its first simulation ran, so there the counts are those of that simulation.
    pub(crate) fn cuts(&self) -> Result<Vec<(CheckpointId, u64)>> {
        let first = self.run.first_replayable()?;
        let ids = (first.0..=self.run.last()?.0).map(CheckpointId);
        if self.run.is_exact() {
            return ids.map(|id| Ok((id, self.run.cut(id)?.instructions.0))).collect();
        }
        let mut cuts = vec![(first, 0)];
        let mut count = 0_u64;
        for span in ids.skip(1).filter_map(Span::ending_at) {
            let replay = self.joined_replay(span)?;
            count = count.saturating_add(replay.instructions.0.saturating_sub(replay.overrun.0));
            cuts.push((span.end, count));
        }
        Ok(cuts)
    }

    /// What a replay of so many instructions from `start` needs besides RAM and the disk.
    pub(crate) fn replay_from(&self, start: &Checkpoint, instructions: u64) -> Result<(DeviceState, LogPiece)> {
        let span = Span { start: start.manifest().id, end: CheckpointId(start.manifest().id.0 + 1) };
        if !self.run.is_exact() {
            let replay = self.joined_replay(span)?;
            return Ok((DeviceState::parse(replay.devices)?, LogPiece::parse(replay.log, replay.instructions.0)?));
        }
        let log = match instructions {
            0 => LogPiece::default(),
            _ => LogPiece::parse(self.store.checkpoint(span.end)?.attachment(LOG)?, instructions)?,
        };
        Ok((DeviceState::parse(start.attachment(DEVICES)?)?, log))
    }

    fn joined_replay(&self, span: Span) -> Result<JoinReplay> {
        let replay = self.run.join(span)?.and_then(|join| join.replay);
        replay.ok_or_else(|| {
            Error::Usage(format!("{span} of {:?} has no replay log yet; simulate it first", self.run.dir))
        })
    }
}
