//! Waits for a replaying QEMU to reach the end of its log.

use crate::control::Control;
use crate::launcher::Launcher;
use serde_json::json;
use simuboost_memory::Watch;
use simuboost_model::{Ending, InstructionCount};
use simuboost_qemu::{DeviceState, LogPiece, Message, Qemu, ReplayLog};
use simuboost_run::{Error, Mismatch, Result, on};
use simuboost_vm::Vm;
use std::fs::File;
use std::time::{Duration, Instant};

/// How often a replay is asked how far it is.
const POLL: Duration = Duration::from_millis(200);

/// Puts pieces of a log together to one that QEMU can replay.
pub(crate) fn log_file(launcher: &Launcher, pieces: impl IntoIterator<Item = Result<LogPiece>>) -> Result<File> {
    let file = tempfile::tempfile().map_err(on("create a file in", std::env::temp_dir()))?;
    complete_log(ReplayLog::new(file, &launcher.config.program)?, pieces)
}

/// Adds pieces to a log, and ends it.
pub(crate) fn complete_log(mut log: ReplayLog, pieces: impl IntoIterator<Item = Result<LogPiece>>) -> Result<File> {
    for piece in pieces {
        log.push(&piece?)?;
    }
    Ok(log.finish()?)
}

pub(crate) struct LogFollower<'a> {
    pub control: &'a Control,
    /// A replay that runs no instruction for this long has hung.
    pub stall_timeout: Duration,
    /// The state from which the replay starts.
    pub devices: &'a DeviceState,
    /// The instructions in the log.
    pub instructions: InstructionCount,
    /// How the guest ends there, if it does.
    pub ending: Option<Ending>,
}

impl LogFollower<'_> {
    /// The guest must be running. `announce` is told from time to time how many instructions have run.
    pub(crate) fn run_to_end(&self, vm: &mut Vm, ram: &Watch<'_>, announce: &mut dyn FnMut(u64)) -> Result<()> {
        self.await_shutdown(vm, ram, announce)?;
        // The guest's own power-off can take effect sooner than it did in the recording.
        if self.ending == Some(Ending::PowerOff)
            && self.stop_and_count(&mut vm.qemu)? < self.instructions
            && vm.qemu.resume_after_shutdown()?
        {
            self.await_shutdown(vm, ram, announce)?;
        }
        Ok(())
    }

    /// The log ends in a shutdown. The watchdog looks at progress, never at elapsed time: a slow replay has not hung.
    fn await_shutdown(&self, vm: &mut Vm, ram: &Watch<'_>, announce: &mut dyn FnMut(u64)) -> Result<()> {
        let mut replayed = InstructionCount(0);
        let mut last_progress = Instant::now();
        let mut awaits_reply = false;
        while vm.qemu.qmp.shutdown().is_none() || awaits_reply {
            match vm.qemu.qmp.poll(POLL)? {
                Some(Message::Reply(position)) => {
                    awaits_reply = false;
                    let done = self.instructions_at(&position).min(self.instructions);
                    if done > replayed {
                        last_progress = Instant::now();
                        replayed = done;
                        announce(done.0);
                    }
                }
                None if !awaits_reply => {
                    awaits_reply = true;
                    vm.qemu.qmp.send(&[("query-replay", json!({}))])?;
                }
                _ => {}
            }
            ram.check()?;
            vm.disk.check()?;
            if self.control.is_stopping() {
                return Err(Error::Interrupted);
            }
            if last_progress.elapsed() > self.stall_timeout {
                return Err(
                    Mismatch::Stalled { timeout: self.stall_timeout, replayed, recorded: self.instructions }.into()
                );
            }
        }
        Ok(())
    }

    /// The instructions since the start, by QEMU's answer to `query-replay`.
    fn instructions_at(&self, position: &serde_json::Value) -> InstructionCount {
        let first = self.devices.log_position().instructions;
        InstructionCount(position["icount"].as_u64().unwrap_or(0).saturating_sub(first))
    }

    /// Stops the guest, and gives the instructions that it has run.
    pub(crate) fn stop_and_count(&self, qemu: &mut Qemu) -> Result<InstructionCount> {
        let [_, position] = qemu.qmp.call([("stop", json!({})), ("query-replay", json!({}))])?;
        Ok(self.instructions_at(&position))
    }
}
