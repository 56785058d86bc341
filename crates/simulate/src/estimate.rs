//! The executor for estimates. It has no replay log: the guest runs on from the checkpoint as it will, for a number of
//! instructions.

use crate::control::Control;
use crate::executor::{Executor, Outcome, Replayed, Verdict, window_dir};
use crate::instruments::{Instruments, plugin_log};
use crate::launcher::Launcher;
use crate::sampling::{Planned, Sampling};
use crate::verification::disk_differences;
use serde_json::json;
use simuboost_analysis::{Changes, Phases, Window};
use simuboost_guest::PROCEED;
use simuboost_memory::Replica;
use simuboost_model::{Cut, Distance, InstructionCount, Sample, Span};
use simuboost_qemu::{Accelerator, Role, idle_nanoseconds, memory_file};
use simuboost_run::{Error, Event, Result, Run, on};
use simuboost_store::{Checkpoint, PAGE_SIZE, Plane};
use simuboost_vm::{Lines, ServedDisk, Vm, Watch, devices_for, serial_ports};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
/// A guest that runs fewer instructions between two polls may be idle.
const BUSY_INSTRUCTIONS: u64 = 200_000;

pub(crate) struct SampledWindows {
    pub sampling: Sampling,
    pub replica: Replica,
    pub launcher: Arc<Launcher>,
    pub instruments: Arc<Instruments>,
    pub control: Control,
}

impl Executor for SampledWindows {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let interval = Interval::open(&self.launcher, span)?;
        let counts = interval.start_cut.instructions.0..interval.end_cut.instructions.0;
        let mut times = Replayed::default();
        let mut windows = Vec::new();
        let mut distance = None;
        for (number, Planned { window, weight }) in self.sampling.plan(&counts).into_iter().enumerate() {
            let dir = window_dir(dir, number);
            std::fs::create_dir_all(&dir).map_err(on("create", &dir))?;
            self.instruments.analyses.prepare_window(&dir, counts.start, window).map_err(on("write in", &dir))?;
            distance = self.run_window(&interval, window, &dir, &mut times)?;
            windows.push(Sample { weight, phases: Phases::read(&dir)?, results: serde_json::Map::new() });
        }
        if let Sampling::Windows { .. } = self.sampling {
            interval.note_changes(&self.launcher.run, dir)?;
        }
        self.control.context.report(Event::Simulated(counts.end.saturating_sub(counts.start)));
        Ok(Outcome { verdict: Verdict::Estimated { windows, distance }, times })
    }
}

impl SampledWindows {
    /// Runs one window in a fresh QEMU, and adds to `times`. A whole interval is compared with its last checkpoint.
    fn run_window(
        &mut self,
        interval: &Interval,
        window: Window,
        dir: &Path,
        times: &mut Replayed,
    ) -> Result<Option<Distance>> {
        let began = Instant::now();
        let run = &self.launcher.run;
        let is_whole = self.sampling == Sampling::Whole;
        let (ports, [_console, mut control_port]) = serial_ports(dir)?;
        let plugins = self.instruments.plugins_for(dir, InstructionCount(window.skip + window.warm));
        let plugin_log = plugin_log(&plugins, dir)?;
        let analyses = (&self.instruments.analysis_library, dir);
        let role = Role::Estimate { ports: &ports, analyses, plugins: &plugins, plugin_log: plugin_log.as_ref() };
        let mut vm = self.launcher.spawn(&self.replica, &interval.start, &memory_file("simuboost-log")?, role)?;
        let mut drive = || {
            let devices = devices_for(run, &interval.start, Accelerator::Counting)?;
            let mut ram = vm.load_replica(&mut self.replica, &interval.start, &interval.end, &devices)?;
            if interval.start_cut.waiting {
                control_port.write_all(PROCEED).map_err(|_| simuboost_qemu::Error::Gone)?;
            }
            let load = began.elapsed();
            if is_whole {
                ram.prefetch()?;
            }
            let mut watch =
                Watch::new(Lines::of_kernel(dir, run.description.runs_command)?, run.description.runs_command);
            watch.continue_from(&interval.start_cut);
            let check = || if self.control.is_stopping() { Err(Error::Interrupted) } else { Ok(ram.check()?) };
            let ran = interval.follow(&mut vm, watch, idle_nanoseconds(&devices)?, &check);
            ram.check()?;
            // The plugin ends QEMU with the window's last instruction.
            match ran {
                Ok(()) | Err(Error::Qemu(simuboost_qemu::Error::Gone)) => vm.exit(&|| self.control.is_stopping())?,
                Err(error) => return Err(error),
            }
            let simulated = began.elapsed();
            let distance = is_whole.then(|| interval.distance(ram.differences()?.len(), &vm.disk)).transpose()?;
            times.load_seconds += load.as_secs_f64();
            times.simulate_seconds += (simulated - load).as_secs_f64();
            times.verify_seconds += (began.elapsed() - simulated).as_secs_f64();
            Ok(distance)
        };
        let distance = drive();
        vm.finish(dir, distance)
    }
}

/// The checkpoints at both ends of a span.
struct Interval {
    start: Checkpoint,
    end: Checkpoint,
    start_cut: Cut,
    end_cut: Cut,
}

impl Interval {
    fn open(launcher: &Launcher, span: Span) -> Result<Self> {
        Ok(Self {
            start: launcher.store.checkpoint(span.start)?,
            end: launcher.store.checkpoint(span.end)?,
            start_cut: launcher.run.cut(span.start)?,
            end_cut: launcher.run.cut(span.end)?,
        })
    }

    /// Returns if the guest ends, or waits for longer than the recorded one can have. It may be waiting for input.
    fn follow(&self, vm: &mut Vm, mut watch: Watch, idle_at_start: u64, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let Vm { qemu, disk, .. } = vm;
        let most_idle_seconds = (self.end_cut.seconds - self.start_cut.seconds).max(0.0) + 1.0;
        let mut count = 0;
        let mut idle = 0;
        let mut last_progress = Instant::now();
        qemu.qmp.call([("cont", json!({}))])?;
        while watch.ending(qemu.qmp.shutdown()).is_none() && (idle as f64) < most_idle_seconds * 1e9 {
            while qemu.qmp.poll(POLL)?.is_some() {}
            check()?;
            disk.check()?;
            let count_before = count;
            let idle_before = idle;
            let [position] = qemu.qmp.call([("query-replay", json!({}))])?;
            count = position["icount"].as_u64().unwrap_or(0);
            if count.saturating_sub(count_before) < BUSY_INSTRUCTIONS && qemu.qmp.shutdown().is_none() {
                qemu.request_devices().and_then(|()| qemu.await_devices())?;
                idle = idle_nanoseconds(&qemu.saved_devices()?)?.saturating_sub(idle_at_start);
            }
            if count != count_before || idle != idle_before {
                last_progress = Instant::now();
            } else if last_progress.elapsed().as_secs_f64() > most_idle_seconds {
                // With no timer set, the clock of an idle guest stands still.
                break;
            }
        }
        Ok(())
    }

    /// The checkpoints show what the rest of the interval wrote, which the next window would find in its cache.
    fn note_changes(&self, run: &Run, dir: &Path) -> Result<()> {
        let machine = &run.description.machine;
        let ram = machine.arch.ram(machine.memory_bytes);
        let mut changes = Changes::create(dir)?;
        let mut old = [0; PAGE_SIZE];
        let mut new = [0; PAGE_SIZE];
        for page in self.start.diff(&self.end, Plane::Ram)? {
            let Some(address) = ram.physical(page.0 * PAGE_SIZE as u64) else { continue };
            let from_disk = self.end.is_from_base(Plane::Ram, page)?;
            if !from_disk {
                self.start.read_page(Plane::Ram, page, &mut old)?;
                self.end.read_page(Plane::Ram, page, &mut new)?;
            }
            changes.page(address, [&old, &new], from_disk)?;
        }
        Ok(changes.finish()?)
    }

    fn distance(&self, differing_pages: usize, disk: &ServedDisk) -> Result<Distance> {
        let changed = |plane| self.start.diff(&self.end, plane).map(|pages| pages.len() as u64);
        Ok(Distance {
            differing_pages: differing_pages as u64,
            changed_pages: changed(Plane::Ram)?,
            differing_blocks: disk_differences(disk, &self.start, &self.end)?.len() as u64,
            changed_blocks: changed(Plane::Disk)?,
        })
    }
}
