//! The executor for exact recordings: it loads a checkpoint into a fresh QEMU, replays the log, and verifies the end.
//!
//! A new QEMU has to translate all the guest's code again. So where it can, a QEMU that has verified stays, and goes on
//! if the worker's next span starts there.

use crate::control::Control;
use crate::executor::{Executor, Outcome, Replayed, Verdict};
use crate::instruments::{Instruments, plugin_log};
use crate::launcher::Launcher;
use crate::log_follower::{LogFollower, complete_log, log_file};
use crate::queue::Assignment;
use crate::verification;
use serde_json::json;
use simuboost_linux::ProcessLayout;
use simuboost_memory::{PausedWatch, Replica, Watch};
use simuboost_model::{CheckpointId, Span};
use simuboost_qemu::{Arch, DeviceState, LogPiece, Plugin, ReplayLog, Role};
use simuboost_run::{DEVICES, Event, LOG, Mismatch, Result, on};
use simuboost_store::{Checkpoint, Store};
use simuboost_vm::Vm;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) struct ReplaySettings {
    /// The intervals that the user's plugins see before their own.
    pub warmup: u32,
    /// No warm-up starts before this checkpoint.
    pub oldest: CheckpointId,
    /// A replay that runs no instruction for this long has hung.
    pub stall_timeout: Duration,
}

impl ReplaySettings {
    /// The intervals that are replayed before `span`. There may be none.
    pub(crate) fn warmup_of(&self, span: Span) -> Span {
        let start = CheckpointId(span.start.0.saturating_sub(self.warmup)).max(self.oldest);
        Span { start: start.min(span.start), end: span.start }
    }
}

pub(crate) struct ExactReplay {
    pub settings: ReplaySettings,
    pub assignment: Assignment,
    pub idle: Option<IdleQemu>,
    pub replica: Replica,
    pub launcher: Arc<Launcher>,
    pub instruments: Arc<Instruments>,
    pub control: Control,
}

/// A QEMU that has verified against a checkpoint, and is stopped there.
pub(crate) struct IdleQemu {
    reached: CheckpointId,
    /// Whether its code was translated with the hooks for the guest's kernel.
    knows_kernel: bool,
    vm: Vm,
    ram: PausedWatch,
    log: File,
}

impl Executor for ExactReplay {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let run = &self.launcher.run;
        let instruments = Arc::clone(&self.instruments);
        let analyses = (!instruments.analyses.is_empty()).then_some(&instruments.analysis_library);
        if analyses.is_some() {
            instruments.analyses.prepare(dir, run.cut(span.start)?.instructions.0).map_err(on("write in", dir))?;
        }
        let before = self.settings.warmup_of(span);
        let with_warmup = Span { start: before.start, end: span.end };
        let warmup = run.instructions(before)?;
        let plugins = instruments.plugins_for(dir, warmup);
        self.control.context.report(Event::Queued(warmup.0));

        // A warm-up would count twice in the built-in analyses, so they then get a replay of their own.
        if analyses.is_some() && instruments.pipe.is_none() && with_warmup != span {
            self.control.context.report(Event::Queued(run.instructions(span)?.0));
            let mut outcome = self.replay(with_warmup, None, &plugins, dir)?;
            outcome.times.add(&self.replay(span, analyses, &[], dir)?.times);
            Ok(outcome)
        } else {
            self.replay(with_warmup, analyses, &plugins, dir)
        }
    }
}

impl ExactReplay {
    /// Replays `span` in one QEMU, and fails unless that repeats the recording.
    fn replay(&mut self, span: Span, analyses: Option<&File>, plugins: &[Plugin], dir: &Path) -> Result<Outcome> {
        let began = Instant::now();
        let knows_kernel = dir.join(ProcessLayout::FILE).exists();
        let idle = self.idle.take().filter(|idle| idle.reached == span.start && idle.knows_kernel == knows_kernel);
        let start = self.launcher.store.checkpoint(span.start)?;
        let devices = DeviceState::parse(start.attachment(DEVICES)?)?;
        let run = &self.launcher.run;
        let follower = LogFollower {
            control: &self.control,
            stall_timeout: self.settings.stall_timeout,
            devices: &devices,
            instructions: run.instructions(span)?,
            ending: run.cut(span.end)?.ending,
        };
        let end = self.launcher.store.checkpoint(span.end)?;
        let store = &self.launcher.store;
        let arch = run.description.machine.arch;
        let keeps_qemu = self.assignment == Assignment::Stretches && follower.ending.is_none();
        let mut replay = Replay { follower, store, arch, start, end, dir, keeps_qemu, began, progress: 0 };
        let piece = |interval: Span| {
            let events = self.launcher.store.checkpoint(interval.end)?.attachment(LOG)?;
            Ok(LogPiece::parse(events, run.instructions(interval)?.0)?)
        };
        let pieces = span.interval_ends().filter_map(Span::ending_at).map(piece);

        let verdict = if idle.is_some() { Verdict::Continued } else { Verdict::Verified };
        let (mut vm, log, paused) = if let Some(idle) = idle {
            (idle.vm, complete_log(ReplayLog::extend(idle.log)?, pieces)?, Some(idle.ram))
        } else {
            let log = log_file(&self.launcher, pieces)?;
            let plugin_log = plugin_log(plugins, dir)?;
            let analyses = analyses.map(|library| (library, dir));
            let role = Role::Replay { analyses, plugins, plugin_log: plugin_log.as_ref() };
            (self.launcher.spawn(&self.replica, [&replay.start, &replay.end], &log, role)?, log, None)
        };
        let times = match replay.drive(&mut vm, &mut self.replica, paused) {
            Ok((times, Some(ram))) => {
                let idle = self.idle.insert(IdleQemu { reached: span.end, knows_kernel, vm, ram, log });
                idle.vm.save_output(dir).map(|()| times)
            }
            ended => vm.finish(dir, ended.map(|(times, _)| times)),
        };
        // The instructions of a failed replay await simulation again.
        let times = times.inspect_err(|_| self.control.context.report(Event::Queued(replay.progress)))?;
        Ok(Outcome { verdict, times })
    }
}

/// One QEMU's way from `start` to `end`.
struct Replay<'a> {
    follower: LogFollower<'a>,
    store: &'a Store,
    arch: Arch,
    start: Checkpoint,
    end: Checkpoint,
    /// Where the analyses write.
    dir: &'a Path,
    /// Whether QEMU is to stay afterwards, if it can.
    keeps_qemu: bool,
    began: Instant,
    /// How many instructions have been announced as simulated.
    progress: u64,
}

impl Replay<'_> {
    /// A QEMU that is at `start` already comes with its `paused` RAM. One that stays at `end` returns that.
    fn drive(
        &mut self,
        vm: &mut Vm,
        replica: &mut Replica,
        paused: Option<PausedWatch>,
    ) -> Result<(Replayed, Option<PausedWatch>)> {
        let mut ram = self.start_guest(vm, replica, paused)?;
        let load = self.began.elapsed();

        ram.prefetch()?;
        let mut announce = |done: u64| {
            self.follower.control.context.report(Event::Simulated(done.saturating_sub(self.progress)));
            self.progress = self.progress.max(done);
        };
        let replayed = self.follower.run_to_end(vm, &ram, &mut announce);
        // A page that could not be served makes the guest go astray, so it is the better explanation.
        ram.check()?;
        replayed?;
        announce(self.follower.instructions.0);

        let verifying = Instant::now();
        self.verify(vm, &mut ram)?;
        let verify = verifying.elapsed();

        let paused = if self.keeps_qemu && vm.qemu.library.finish_job()? {
            Some(ram.pause())
        } else {
            drop(ram);
            vm.exit(&|| self.follower.control.is_stopping())?;
            None
        };
        let times = Replayed {
            load_seconds: load.as_secs_f64(),
            simulate_seconds: (self.began.elapsed() - load - verify).as_secs_f64(),
            verify_seconds: verify.as_secs_f64(),
            by: None,
        };
        Ok((times, paused))
    }

    fn start_guest<'r>(&self, vm: &mut Vm, replica: &'r mut Replica, paused: Option<PausedWatch>) -> Result<Watch<'r>> {
        if let Some(paused) = paused {
            let ram = replica.resume_watch(paused, &self.end);
            vm.continue_replay(&self.start, &self.end, self.dir)?;
            return Ok(ram);
        }
        let ram = vm.load_replica(replica, &self.start, &self.end, self.follower.devices.bytes())?;
        vm.qemu.qmp.call([("cont", json!({}))])?;
        Ok(ram)
    }

    fn verify(&self, vm: &mut Vm, ram: &mut Watch<'_>) -> Result<()> {
        let replayed = self.follower.stop_and_count(&mut vm.qemu)?;
        let recorded = self.follower.instructions;
        if replayed != recorded {
            return Err(Mismatch::Instructions { replayed, recorded }.into());
        }
        // QEMU saves its registers while the disk and RAM are compared.
        vm.qemu.request_devices()?;
        verification::compare_disk(&vm.disk, self.store, &self.start, &self.end)?;
        verification::compare_ram(ram, &self.end)?;
        vm.qemu.await_devices()?;
        verification::compare_registers(self.arch, &vm.qemu.saved_devices()?, &self.end, &self.follower.control.context)
    }
}
