//! One replay: load a checkpoint into a fresh QEMU, run to the end of the log, and compare with a later checkpoint.

use super::spawn::{plugin_log, spawn};
use super::{Simulator, Span};
use serde_json::json;
use simuboost_memory::{Replica, Watch};
use simuboost_qemu::{DeviceState, LogPiece, Message, Plugin, Qemu, ReplayLog, Role};
use simuboost_run::{Cut, DEVICES, Ending, Error, Event, LOG, Result, on};
use simuboost_store::{Checkpoint, CheckpointId, PAGE_SIZE, PageIndex, Plane};
use simuboost_vm::{ServedDisk, Vm};
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

/// How often a replay is asked how far it is.
const POLL: Duration = Duration::from_millis(200);

/// Where a replay's time went.
#[derive(Clone, Copy, Default)]
pub(super) struct Times {
    pub load: Duration,
    pub simulate: Duration,
    pub verify: Duration,
}

/// What runs beside the guest, and where it writes.
pub(super) struct Instruments<'a> {
    pub built_in: bool,
    pub plugins: &'a [Plugin],
    pub dir: &'a Path,
}

pub(super) struct Replay<'a> {
    simulator: &'a Simulator<'a>,
    start: Checkpoint,
    end: Checkpoint,
    instructions: u64,
    /// Instructions announced as simulated.
    progress: u64,
}

impl<'a> Replay<'a> {
    /// Replays `span`, and fails unless that repeats the recording.
    pub(super) fn run(
        simulator: &'a Simulator<'a>,
        replica: &mut Replica,
        span: &Span,
        instruments: &Instruments<'_>,
    ) -> Result<Times> {
        let began = Instant::now();
        let checkpoint = |index| simulator.store.checkpoint(CheckpointId(index));
        let (start, end) = (checkpoint(span.start)?, checkpoint(span.end)?);
        let mut replay = Self { simulator, start, end, instructions: 0, progress: 0 };
        let log = replay.write_log(span)?;
        let Instruments { built_in, plugins, dir } = *instruments;
        let (analyses, plugin_log) = (built_in.then_some((&simulator.tools.analyses, dir)), plugin_log(plugins, dir)?);
        let role = Role::Replay { analyses, plugins, plugin_log: plugin_log.as_ref() };
        let mut vm = spawn(simulator, replica, &replay.start, &log, role)?;
        let times = replay.drive(&mut vm, replica, began);
        vm.finish(dir, times).inspect_err(|_| simulator.context.report(Event::Queued(replay.progress)))
    }

    fn write_log(&mut self, span: &Span) -> Result<File> {
        let file = tempfile::tempfile().map_err(on("create a file in", std::env::temp_dir()))?;
        let mut log = ReplayLog::new(file, &self.simulator.tools.program)?;
        let mut before = Cut::of(self.start.manifest())?;
        for index in span.start + 1..=span.end {
            let checkpoint = self.simulator.store.checkpoint(CheckpointId(index))?;
            let cut = Cut::of(checkpoint.manifest())?;
            let instructions = cut.instructions.0.saturating_sub(before.instructions.0);
            log.push(&LogPiece::parse(checkpoint.attachment(LOG)?, instructions)?)?;
            self.instructions += instructions;
            before = cut;
        }
        Ok(log.finish()?)
    }

    fn drive(&mut self, vm: &mut Vm, replica: &mut Replica, began: Instant) -> Result<Times> {
        let devices = DeviceState::parse(self.start.attachment(DEVICES)?)?;
        let first = devices.log_position().instructions;
        let mut ram = vm.load_replica(replica, &self.start, &self.end, devices.bytes())?;
        let Vm { qemu, disk, .. } = vm;
        qemu.qmp.call([("cont", json!({}))])?;
        let load = began.elapsed();

        ram.prefetch()?;
        let replayed = self.await_end(qemu, &ram, disk, first).and_then(|()| {
            let goes_on = self.ended_early(qemu, first)? && qemu.resume_after_shutdown()?;
            if goes_on { self.await_end(qemu, &ram, disk, first) } else { Ok(()) }
        });
        // A page that could not be served makes the guest go astray, so it is the better explanation.
        ram.check()?;
        replayed?;
        let verifying = Instant::now();
        self.verify(qemu, &mut ram, disk, first)?;
        let verify = verifying.elapsed();
        drop(ram);

        self.advance(self.instructions);
        vm.exit(&|| self.simulator.stopping())?;
        Ok(Times { load, simulate: began.elapsed() - load - verify, verify })
    }

    /// Whether the guest's own power-off has taken effect sooner than it did in the recording.
    fn ended_early(&self, qemu: &mut Qemu, first: u64) -> Result<bool> {
        let powered_off = Cut::of(self.end.manifest())?.ending == Some(Ending::PowerOff);
        Ok(powered_off && instructions_run(qemu, first)? < self.instructions)
    }

    fn advance(&mut self, done: u64) {
        let done = done.clamp(self.progress, self.instructions);
        self.simulator.context.report(Event::Simulated(done - self.progress));
        self.progress = done;
    }

    /// The watchdog looks at progress, never at elapsed time: a slow replay is not a hung one.
    fn await_end(&mut self, qemu: &mut Qemu, ram: &Watch<'_>, disk: &ServedDisk, first: u64) -> Result<()> {
        let patience = self.simulator.options.stall_timeout;
        let (mut moved, mut asked) = (Instant::now(), false);
        while qemu.qmp.shutdown().is_none() || asked {
            match qemu.qmp.poll(POLL)? {
                Some(Message::Reply(reply)) => {
                    asked = false;
                    let done = reply["icount"].as_u64().unwrap_or(0).saturating_sub(first);
                    if done > self.progress && self.progress < self.instructions {
                        moved = Instant::now();
                        self.advance(done);
                    }
                }
                None if !asked => {
                    asked = true;
                    qemu.qmp.send(&[("query-replay", json!({}))])?;
                }
                _ => {}
            }
            ram.check()?;
            disk.check()?;
            if self.simulator.stopping() {
                return Err(Error::Interrupted);
            }
            if moved.elapsed() > patience {
                return Err(Error::Replay(format!(
                    "the replay made no progress for {} seconds, after {} of {} instructions",
                    patience.as_secs(),
                    self.progress,
                    self.instructions
                )));
            }
        }
        Ok(())
    }

    fn verify(&self, qemu: &mut Qemu, ram: &mut Watch<'_>, disk: &ServedDisk, first: u64) -> Result<()> {
        let ran = instructions_run(qemu, first)?;
        if ran != self.instructions {
            return Err(Error::Replay(format!(
                "the replay ran {ran} instructions, and the recording {}",
                self.instructions
            )));
        }
        disk.settle();
        disk.check()?;
        for (what, wrong) in
            [("disk blocks", disk_differences(&self.start, &self.end, disk)?), ("pages of RAM", ram.differences()?)]
        {
            if let Some(first) = wrong.first() {
                let (count, id, offset) = (wrong.len(), self.end.manifest().id, first.0 * PAGE_SIZE as u64);
                return Err(Error::Replay(format!(
                    "{count} {what} differ from checkpoint {id}, the first at offset {offset:#x}"
                )));
            }
        }
        Ok(())
    }
}

fn instructions_run(qemu: &mut Qemu, first: u64) -> Result<u64> {
    let [_, position] = qemu.qmp.call([("stop", json!({})), ("query-replay", json!({}))])?;
    Ok(position["icount"].as_u64().unwrap_or(0).saturating_sub(first))
}

/// The blocks in which a disk that started as in `start` differs from `end`.
pub(super) fn disk_differences(start: &Checkpoint, end: &Checkpoint, disk: &ServedDisk) -> Result<Vec<PageIndex>> {
    let frozen = disk.disk.freeze();
    let written = frozen.blocks();
    let mut wrong = start.diff(end, Plane::Disk)?;
    wrong.retain(|block| written.binary_search(block).is_err());
    let mut content = [0; PAGE_SIZE];
    for block in written {
        frozen.read(block, &mut content).map_err(on("read", "the guest's disk"))?;
        if !end.matches(Plane::Disk, block, &content)? {
            wrong.push(block);
        }
    }
    wrong.sort_unstable();
    Ok(wrong)
}
