//! The cut: stop at a safe moment, fix the state, resume. Nothing slow happens here.

use super::cards::InFlight;
use super::job::{Capture, Job};
use serde_json::json;
use simuboost_memory::{Sink, Tracker};
use simuboost_qemu::{DeviceState, LogPiece, LogPosition, Qemu};
use simuboost_run::{Cut, Result, on};
use simuboost_store::InstructionCount;
use simuboost_vm::ServedDisk;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

/// After this many rejected stops the guest runs on for a while before the next try.
const STOPS_PER_TRY: u32 = 50;

pub(super) struct Cutter {
    pub qemu: Qemu,
    pub disk: ServedDisk,
    /// When the workload started, which is just after the first cut.
    pub began: Option<Instant>,
    /// Only exact mode has one.
    log: Option<File>,
    first_instruction: Option<u64>,
    previous: Option<(LogPosition, u64)>,
    /// What tries that gave up have cost so far.
    spent: Cut,
}

/// A stopped guest with no disk request in flight.
pub(super) struct Stopped {
    since: Instant,
}

/// A checkpoint that no longer needs its guest to stand still.
pub(super) struct Fixed {
    stopped: Stopped,
    sink: Sink,
    finish: Sender<Capture>,
    pub firmware: Vec<u8>,
    instructions: u64,
    /// When fixing began, and when memory and devices were done.
    times: [Instant; 3],
}

pub(super) fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

impl Cutter {
    pub(super) fn new(qemu: Qemu, disk: ServedDisk, log: Option<File>) -> Self {
        Self { qemu, disk, began: None, log, first_instruction: None, previous: None, spent: Cut::default() }
    }

    pub(super) fn resume(&mut self) -> Result<()> {
        self.qemu.qmp.call([("cont", json!({}))])?;
        Ok(self.qemu.library.hold_clock(false)?)
    }

    /// Stops the guest wherever it is.
    pub(super) fn halt(&mut self) -> Result<()> {
        self.qemu.library.hold_clock(self.log.is_some())?;
        Ok(self.qemu.qmp.call([("query-status", json!({})), ("stop", json!({}))]).map(drop)?)
    }

    /// Does what can be done ahead of a cut.
    pub(super) fn prepare(&mut self, tracker: &mut dyn Tracker) -> Result<()> {
        let preparing = Instant::now();
        tracker.prepare()?;
        self.spent.background_ms += milliseconds(preparing.elapsed());
        Ok(())
    }

    /// Stops the guest between disk requests, which no checkpoint can hold. Returns `None`, with the guest running,
    /// if there was no such moment. A guest that has shut down is taken as it is.
    pub(super) fn stop(&mut self) -> Result<Option<Stopped>> {
        if self.log.is_none() {
            // A QEMU that keeps no log waits for its disk by itself.
            let since = Instant::now();
            self.qemu.qmp.call([("stop", json!({}))])?;
            return Ok(Some(Stopped { since }));
        }
        let probe = self.qemu.disk_probe()?;
        self.qemu.library.hold_clock(true)?;
        let qmp = &mut self.qemu.qmp;
        // The first command makes QEMU run its timers once with the clock held. The guest runs until its reply.
        qmp.send(&[("query-status", json!({})), ("stop", json!({})), probe.command()])?;
        qmp.reply()?;
        let since = Instant::now();
        qmp.reply()?;
        let mut queue = qmp.reply()?;
        for _ in 0..STOPS_PER_TRY {
            if probe.is_idle(&queue) || qmp.shutdown().is_some() {
                self.disk.settle();
                return Ok(Some(Stopped { since }));
            }
            // Completions are delivered only while the machine runs, and before any instruction. Once the server
            // has answered everything, the shortest possible run is the likeliest to end with nothing in flight.
            self.spent.rejected_stops += 1;
            self.disk.settle();
            self.disk.check()?;
            [_, _, queue] = qmp.call([("cont", json!({})), ("stop", json!({})), probe.command()])?;
        }
        if qmp.shutdown().is_none() {
            self.resume()?;
        }
        self.spent.stop_ms += milliseconds(since.elapsed());
        Ok(None)
    }

    /// Fixes the state of the stopped guest, and begins to hand it to the saver. The guest may then resume.
    pub(super) fn fix(&mut self, stopped: Stopped, tracker: &mut dyn Tracker, saver: &Sender<Job>) -> Result<Fixed> {
        let fixed = Instant::now();
        self.qemu.request_devices()?;
        self.disk.check()?;
        let ((sink, pages), (finish, capture)): ((Sink, _), _) = (channel(), channel());
        let _the_saver_reports_why_it_left = saver.send(Job { disk: self.disk.disk.freeze(), pages, capture, fixed });
        tracker.cut(&sink)?;
        let firmware = read(&self.qemu.firmware, 0, None)?;
        let memory_done = Instant::now();
        let instructions = self.qemu.await_devices()?;
        Ok(Fixed { stopped, sink, finish, firmware, instructions, times: [fixed, memory_done, Instant::now()] })
    }

    /// Hands over the rest, as soon as the guest has resumed or is known not to.
    pub(super) fn finish(
        &mut self,
        fixed: Fixed,
        mut cut: Cut,
        coming: InFlight,
        tracker: &mut dyn Tracker,
    ) -> Result<()> {
        let Fixed { stopped, sink, finish, firmware, instructions, times: [fixed, memory_done, devices_done] } = fixed;
        let (spent, resumed) = (std::mem::take(&mut self.spent), Instant::now());
        cut.pages = tracker.finish(&sink)?;
        drop(sink);

        cut.frames = coming.counts;
        cut.instructions = InstructionCount(instructions - *self.first_instruction.get_or_insert(instructions));
        cut.seconds = self.began.map_or(0.0, |began| (fixed - began).as_secs_f64());
        cut.pause_ms = spent.stop_ms + milliseconds(resumed - stopped.since);
        cut.stop_ms = spent.stop_ms + milliseconds(fixed - stopped.since);
        cut.memory_ms = milliseconds(memory_done - fixed);
        cut.devices_ms = milliseconds(devices_done - memory_done);
        cut.background_ms = spent.background_ms + milliseconds(resumed.elapsed());
        cut.rejected_stops = spent.rejected_stops;

        let (mut devices, mut log) = (self.qemu.saved_devices()?, LogPiece::default());
        if self.log.is_some() {
            let mut state = DeviceState::parse(devices)?;
            log = self.take_log(state.log_position(), instructions)?;
            state.set_log_position(LogPosition { offset: simuboost_qemu::ReplayLog::FIRST_EVENT, instructions });
            devices = state.bytes().into();
        }
        let _the_saver_reports_why_it_left =
            finish.send(Capture { cut, devices, log, firmware, frames: coming.frames });
        Ok(())
    }

    /// The log since the previous cut. Its memory is given back.
    fn take_log(&mut self, position: LogPosition, instructions: u64) -> Result<LogPiece> {
        let Some(log) = &self.log else { return Ok(LogPiece::default()) };
        self.qemu.library.flush_log()?;
        let piece = match self.previous.replace((position, instructions)) {
            Some((start, before)) => {
                let written = read(log, start.offset, Some(position.offset))?;
                LogPiece::cut(&written, before - start.instructions, instructions - before)?
            }
            None => LogPiece::default(),
        };
        trim(log, position.offset).map(|()| piece)
    }

    /// Before the first cut: gives back the memory of the log so far, which no interval needs.
    pub(super) fn forget_log(&self) -> Result<()> {
        let forget = |log: &File| trim(log, log.metadata().map_err(on("measure", "the replay log"))?.len());
        self.log.iter().try_for_each(forget)
    }
}

fn trim(log: &File, end: u64) -> Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    fallocate(log, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, end.max(1))
        .map_err(on("trim", "the replay log"))
}

/// Part of a file in memory; without `end`, the rest of it.
fn read(file: &File, start: u64, end: Option<u64>) -> Result<Vec<u8>> {
    let attempt = || {
        let end = end.map_or_else(|| file.metadata().map(|metadata| metadata.len()), Ok)?;
        let mut bytes = vec![0; usize::try_from(end - start).map_err(std::io::Error::other)?];
        file.read_exact_at(&mut bytes, start).map(|()| bytes)
    };
    attempt().map_err(on::<std::io::Error>("read", "QEMU's firmware or replay log"))
}
