//! The executor for exact recordings: it loads a checkpoint into a fresh QEMU, replays the log, and verifies the end.

use crate::control::Control;
use crate::executor::{Executor, Outcome, Replayed, Verdict};
use crate::instruments::{Instruments, plugin_log};
use crate::launcher::Launcher;
use crate::verification;
use serde_json::json;
use simuboost_memory::{Replica, Watch};
use simuboost_model::{CheckpointId, Ending, InstructionCount, Span};
use simuboost_qemu::{DeviceState, LogPiece, Message, Plugin, Qemu, ReplayLog, Role};
use simuboost_run::{DEVICES, Error, Event, LOG, Mismatch, Result, on};
use simuboost_store::Checkpoint;
use simuboost_vm::Vm;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a replay is asked how far it is.
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(crate) struct ReplaySettings {
    /// The intervals that the user's plugins see before their own.
    pub warmup: u32,
    /// No warm-up starts before this checkpoint.
    pub oldest: CheckpointId,
    /// A replay that runs no instruction for this long has hung.
    pub stall_timeout: Duration,
}

pub(crate) struct ExactReplay {
    pub settings: ReplaySettings,
    pub replica: Replica,
    pub launcher: Arc<Launcher>,
    pub instruments: Arc<Instruments>,
    pub control: Control,
}

impl Executor for ExactReplay {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let run = &self.launcher.run;
        let instruments = Arc::clone(&self.instruments);
        let analyses = (!instruments.analyses.is_empty()).then_some(&instruments.analysis_library);
        if analyses.is_some() {
            instruments.analyses.prepare(dir, run.cut(span.start)?.instructions.0).map_err(on("write in", dir))?;
        }
        let warm_start = CheckpointId(span.start.0.saturating_sub(self.settings.warmup)).max(self.settings.oldest);
        let with_warmup = Span { start: warm_start.min(span.start), end: span.end };
        let warmup = run.instructions(Span { start: with_warmup.start, end: span.start })?;
        let plugins = instruments.plugins_for(dir, warmup);
        self.control.context.report(Event::Queued(warmup.0));

        // A warm-up would count twice in the built-in analyses, so they then get a replay of their own.
        let times = if analyses.is_some() && with_warmup != span {
            self.control.context.report(Event::Queued(run.instructions(span)?.0));
            let mut times = self.replay(with_warmup, None, &plugins, dir)?;
            times.add(&self.replay(span, analyses, &[], dir)?);
            times
        } else {
            self.replay(with_warmup, analyses, &plugins, dir)?
        };
        Ok(Outcome { verdict: Verdict::Verified, times })
    }
}

impl ExactReplay {
    /// Replays `span` in one QEMU, and fails unless that repeats the recording.
    fn replay(&mut self, span: Span, analyses: Option<&File>, plugins: &[Plugin], dir: &Path) -> Result<Replayed> {
        let began = Instant::now();
        let start = self.launcher.store.checkpoint(span.start)?;
        let devices = DeviceState::parse(start.attachment(DEVICES)?)?;
        let mut replay = Replay {
            launcher: &self.launcher,
            control: &self.control,
            stall_timeout: self.settings.stall_timeout,
            start,
            end: self.launcher.store.checkpoint(span.end)?,
            first_instruction: devices.log_position().instructions,
            instructions: self.launcher.run.instructions(span)?.0,
            progress: 0,
        };
        let log = write_log(&self.launcher, span)?;
        let plugin_log = plugin_log(plugins, dir)?;
        let analyses = analyses.map(|library| (library, dir));
        let role = Role::Replay { analyses, plugins, plugin_log: plugin_log.as_ref() };
        let mut vm = self.launcher.spawn(&self.replica, &replay.start, &log, role)?;
        let times = replay.drive(&mut vm, &mut self.replica, &devices, began);
        // The instructions of a failed replay await simulation again.
        vm.finish(dir, times).inspect_err(|_| self.control.context.report(Event::Queued(replay.progress)))
    }
}

/// Puts the pieces of the log that the checkpoints hold together to one that QEMU can replay.
fn write_log(launcher: &Launcher, span: Span) -> Result<File> {
    let file = tempfile::tempfile().map_err(on("create a file in", std::env::temp_dir()))?;
    let mut log = ReplayLog::new(file, &launcher.config.program)?;
    for interval in span.interval_ends().filter_map(Span::ending_at) {
        let events = launcher.store.checkpoint(interval.end)?.attachment(LOG)?;
        log.push(&LogPiece::parse(events, launcher.run.instructions(interval)?.0)?)?;
    }
    Ok(log.finish()?)
}

/// One QEMU's way from `start` to `end`.
struct Replay<'a> {
    launcher: &'a Launcher,
    control: &'a Control,
    stall_timeout: Duration,
    start: Checkpoint,
    end: Checkpoint,
    /// QEMU's own count at `start`.
    first_instruction: u64,
    /// How many the recording ran from there.
    instructions: u64,
    /// How many have been announced as simulated.
    progress: u64,
}

impl Replay<'_> {
    fn drive(&mut self, vm: &mut Vm, replica: &mut Replica, devices: &DeviceState, began: Instant) -> Result<Replayed> {
        let mut ram = vm.load_replica(replica, &self.start, &self.end, devices.bytes())?;
        vm.qemu.qmp.call([("cont", json!({}))])?;
        let load = began.elapsed();

        ram.prefetch()?;
        let replayed = self.run_to_end(vm, &ram);
        // A page that could not be served makes the guest go astray, so it is the better explanation.
        ram.check()?;
        replayed?;

        let verifying = Instant::now();
        self.verify(vm, &mut ram)?;
        let verify = verifying.elapsed();
        drop(ram);

        self.announce_progress(self.instructions);
        vm.exit(&|| self.control.is_stopping())?;
        Ok(Replayed {
            load_seconds: load.as_secs_f64(),
            simulate_seconds: (began.elapsed() - load - verify).as_secs_f64(),
            verify_seconds: verify.as_secs_f64(),
            by: None,
        })
    }

    fn run_to_end(&mut self, vm: &mut Vm, ram: &Watch<'_>) -> Result<()> {
        self.await_shutdown(vm, ram)?;
        // The guest's own power-off can take effect sooner than it did in the recording.
        let powered_off = self.launcher.run.cut(self.end.manifest().id)?.ending == Some(Ending::PowerOff);
        if powered_off && self.stop_and_count(&mut vm.qemu)? < self.instructions && vm.qemu.resume_after_shutdown()? {
            self.await_shutdown(vm, ram)?;
        }
        Ok(())
    }

    /// The log ends in a shutdown. The watchdog looks at progress, never at elapsed time: a slow replay has not hung.
    fn await_shutdown(&mut self, vm: &mut Vm, ram: &Watch<'_>) -> Result<()> {
        let mut last_progress = Instant::now();
        let mut awaits_reply = false;
        while vm.qemu.qmp.shutdown().is_none() || awaits_reply {
            match vm.qemu.qmp.poll(POLL)? {
                Some(Message::Reply(position)) => {
                    awaits_reply = false;
                    let done = self.instructions_at(&position);
                    if done > self.progress && self.progress < self.instructions {
                        last_progress = Instant::now();
                        self.announce_progress(done);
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
                let replayed = InstructionCount(self.progress);
                let recorded = InstructionCount(self.instructions);
                return Err(Mismatch::Stalled { timeout: self.stall_timeout, replayed, recorded }.into());
            }
        }
        Ok(())
    }

    fn announce_progress(&mut self, done: u64) {
        let done = done.clamp(self.progress, self.instructions);
        self.control.context.report(Event::Simulated(done - self.progress));
        self.progress = done;
    }

    /// The instructions since `start`, by QEMU's answer to `query-replay`.
    fn instructions_at(&self, position: &serde_json::Value) -> u64 {
        position["icount"].as_u64().unwrap_or(0).saturating_sub(self.first_instruction)
    }

    fn stop_and_count(&self, qemu: &mut Qemu) -> Result<u64> {
        let [_, position] = qemu.qmp.call([("stop", json!({})), ("query-replay", json!({}))])?;
        Ok(self.instructions_at(&position))
    }

    fn verify(&self, vm: &mut Vm, ram: &mut Watch<'_>) -> Result<()> {
        let replayed = InstructionCount(self.stop_and_count(&mut vm.qemu)?);
        let recorded = InstructionCount(self.instructions);
        if replayed != recorded {
            return Err(Mismatch::Instructions { replayed, recorded }.into());
        }
        // QEMU saves its registers while the disk and RAM are compared.
        vm.qemu.request_devices()?;
        verification::compare_disk(&vm.disk, &self.start, &self.end)?;
        verification::compare_ram(ram, &self.end)?;
        vm.qemu.await_devices()?;
        let arch = self.launcher.run.description.machine.arch;
        verification::compare_registers(arch, &vm.qemu.saved_devices()?, &self.end, &self.control.context)
    }
}
