//! QEMU's part of a cut: stop the guest at a safe moment, save its devices, take its piece of the replay log, and
//! resume it. RAM and the disk are the caller's to copy.
//!
//! [`Vm::save_state`] is the simple way. A recorder keeps its pause short by calling the three steps of that itself: it
//! copies RAM between the first two, and resumes the guest before the third.

use crate::Vm;
use crate::recorded_log::{RecordedLog, read_range};
use serde_json::json;
use simuboost_qemu::{DeviceState, LogPiece, LogPosition, ReplayLog};
use simuboost_run::{Result, on};
use simuboost_store::InstructionCount;
use std::time::Instant;

/// After this many rejected stops, the guest runs on for a while before the next attempt.
const STOPS_PER_ATTEMPT: u32 = 50;

/// How [`Vm::stop`] went.
pub struct StopAttempt {
    /// Whether the guest stands still. If not, its disk was busy at every stop, and it runs again.
    pub stopped: bool,
    /// When the guest first stood still.
    pub since: Instant,
    /// Stops that were undone because disk requests were in flight.
    pub rejected_stops: u32,
}

/// What QEMU holds of a checkpoint.
pub struct SavedState {
    /// The state of the processors and of every device, ready to replay the next piece of the log from.
    pub devices: Vec<u8>,
    /// The replay log since the previous cut. It is empty at the first cut, and in fast mode.
    pub log: LogPiece,
    /// Instructions since the first cut.
    pub instructions: InstructionCount,
}

impl Vm {
    /// Lets the guest run.
    pub fn resume(&mut self) -> Result<()> {
        self.qemu.qmp.call([("cont", json!({}))])?;
        Ok(self.qemu.library.hold_clock(false)?)
    }

    /// Stops the guest wherever it is. A cut still needs [`Vm::stop`] afterwards.
    pub fn halt(&mut self) -> Result<()> {
        self.qemu.library.hold_clock(self.log.is_some())?;
        self.qemu.qmp.call([("query-status", json!({})), ("stop", json!({}))])?;
        Ok(())
    }

    /// Tries to stop the guest with no disk request in flight, since no checkpoint can hold one. A guest that has shut
    /// down is taken as it is.
    pub fn stop(&mut self) -> Result<StopAttempt> {
        if self.log.is_none() {
            // A QEMU that keeps no log waits for its disk by itself.
            let since = Instant::now();
            self.qemu.qmp.call([("stop", json!({}))])?;
            return Ok(StopAttempt { stopped: true, since, rejected_stops: 0 });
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
        for rejected_stops in 0..STOPS_PER_ATTEMPT {
            // Completions are delivered only while the machine runs, and before any instruction. Once the server has
            // answered everything, the shortest possible run is the likeliest to end with nothing in flight.
            self.disk.settle();
            if probe.is_idle(&queue) || qmp.shutdown().is_some() {
                return Ok(StopAttempt { stopped: true, since, rejected_stops });
            }
            self.disk.check()?;
            [_, _, queue] = qmp.call([("cont", json!({})), ("stop", json!({})), probe.command()])?;
        }
        if qmp.shutdown().is_none() {
            self.resume()?;
        }
        Ok(StopAttempt { stopped: false, since, rejected_stops: STOPS_PER_ATTEMPT })
    }

    /// Saves the state of the stopped guest.
    pub fn save_state(&mut self) -> Result<SavedState> {
        self.qemu.request_devices()?;
        let count = self.qemu.await_devices()?;
        self.take_saved_state(count)
    }

    /// Collects the state that QEMU has saved at its own instruction `count`. The guest may already run again.
    pub fn take_saved_state(&mut self, count: u64) -> Result<SavedState> {
        let instructions = InstructionCount(count - *self.count_at_first_cut.get_or_insert(count));
        let devices = self.qemu.saved_devices()?;
        let Some(log) = &mut self.log else {
            return Ok(SavedState { devices, log: LogPiece::default(), instructions });
        };
        let mut devices = DeviceState::parse(devices)?;
        self.qemu.library.flush_log()?;
        let piece = log.take_piece(devices.log_position(), count)?;
        devices.set_log_position(LogPosition { offset: ReplayLog::FIRST_EVENT, instructions: count });
        Ok(SavedState { devices: devices.bytes().into(), log: piece, instructions })
    }

    /// The BIOS, the option ROMs and video RAM of the stopped guest.
    pub fn read_firmware(&self) -> Result<Vec<u8>> {
        read_range(&self.qemu.firmware, 0..self.firmware_bytes()?).map_err(on("read", "QEMU's firmware"))
    }

    /// Frees the log that has been written before the first cut, which no interval needs. Afterwards it does nothing.
    pub fn discard_early_log(&self) -> Result<()> {
        self.log.iter().try_for_each(RecordedLog::discard_if_uncut)
    }
}
