//! An interval without a replay log: the guest runs on from the checkpoint as it will, for a number of instructions.

use super::sampling::{Planned, Sampling};
use super::spawn::{plugin_log, spawn};
use super::tools::for_interval;
use super::{Distance, Replayed, Simulator, Span, results};
use serde::{Deserialize, Serialize};
use serde_json::json;
use simuboost_analysis::{Changes, Phases, Sample, Window};
use simuboost_guest::PROCEED;
use simuboost_memory::Replica;
use simuboost_qemu::{Accelerator, Qemu, Role, idle_nanoseconds, memory_file};
use simuboost_run::{Cut, Error, Event, Result, on};
use simuboost_store::{Checkpoint, CheckpointId, PAGE_SIZE, Plane};
use simuboost_vm::{Lines, ServedDisk, Watch, serial_ports};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FILE: &str = "estimate.json";
const POLL: Duration = Duration::from_millis(50);
/// A guest that runs fewer instructions between two polls may be idle.
const BUSY_INSTRUCTIONS: u64 = 200_000;

/// What an interval's directory says about its windows.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Estimated {
    /// Without their results.
    pub windows: Vec<Sample>,
    pub distance: Option<Distance>,
}

impl Estimated {
    pub(super) fn read(dir: &Path) -> Result<Self> {
        simuboost_run::results::read(&dir.join(FILE))
            .ok_or_else(|| Error::Run(format!("{:?} is missing or damaged", dir.join(FILE))))
    }
}

/// The first window writes in the interval's own directory.
pub(super) fn window_dir(dir: &Path, number: usize) -> PathBuf {
    if number == 0 { dir.into() } else { dir.join(format!("window-{number}")) }
}

/// Simulates the windows of `span`.
pub(super) fn attempt(
    simulator: &Simulator<'_>,
    replica: &mut Replica,
    sampling: &Sampling,
    span: &Span,
    dir: &Path,
) -> Result<Replayed> {
    let checkpoint = |index| simulator.store.checkpoint(CheckpointId(index));
    let (start, end) = (checkpoint(span.start)?, checkpoint(span.end)?);
    let cuts = [Cut::of(start.manifest())?, Cut::of(end.manifest())?];
    let counts = cuts[0].instructions.0..cuts[1].instructions.0;
    let mut stretch = Stretch { simulator, start, end, cuts, times: Replayed::default() };
    let mut estimated = Estimated::default();
    for (number, Planned { window, weight }) in sampling.plan(&counts).into_iter().enumerate() {
        let dir = window_dir(dir, number);
        std::fs::create_dir_all(&dir).map_err(on("create", &dir))?;
        simulator.options.analyses.prepare_window(&dir, counts.start, window).map_err(on("write in", &dir))?;
        estimated.distance = stretch.run(replica, window, *sampling == Sampling::Whole, &dir)?;
        estimated.windows.push(Sample { weight, phases: Phases::read(&dir)?, results: serde_json::Map::new() });
    }
    if let Sampling::Windows { .. } = sampling {
        stretch.note_changes(dir)?;
    }
    results::write(&dir.join(FILE), &estimated)?;
    simulator.context.report(Event::Simulated(counts.end.saturating_sub(counts.start)));
    Ok(stretch.times)
}

struct Stretch<'a> {
    simulator: &'a Simulator<'a>,
    start: Checkpoint,
    end: Checkpoint,
    cuts: [Cut; 2],
    times: Replayed,
}

impl Stretch<'_> {
    fn run(&mut self, replica: &mut Replica, window: Window, compare: bool, dir: &Path) -> Result<Option<Distance>> {
        let (began, Simulator { run, tools, .. }) = (Instant::now(), self.simulator);
        let (ports, [_console, mut control]) = serial_ports(dir)?;
        let plugins: Vec<_> =
            tools.plugins.iter().map(|plugin| for_interval(plugin, dir, window.skip + window.warm)).collect();
        let (analyses, plugin_log) = ((&tools.analyses, dir), plugin_log(&plugins, dir)?);
        let role = Role::Estimate { ports: &ports, analyses, plugins: &plugins, plugin_log: plugin_log.as_ref() };
        let mut vm = spawn(self.simulator, replica, &self.start, &memory_file("simuboost-log")?, role)?;
        let mut drive = || {
            let devices = simuboost_vm::devices_for(run, &self.start, Accelerator::Counting)?;
            let mut ram = vm.load_replica(replica, &self.start, &self.end, &devices)?;
            if self.cuts[0].waiting {
                control.write_all(PROCEED).map_err(|_| simuboost_qemu::Error::Gone)?;
            }
            let load = began.elapsed();
            if compare {
                ram.prefetch()?;
            }
            let ran = self.follow(&mut vm.qemu, idle_nanoseconds(&devices)?, &|| Ok(ram.check()?), &vm.disk, dir);
            ram.check()?;
            // The plugin ends QEMU with the window's last instruction.
            match ran {
                Ok(()) | Err(Error::Qemu(simuboost_qemu::Error::Gone)) => vm.exit(&|| self.simulator.stopping())?,
                Err(error) => return Err(error),
            }
            let simulated = began.elapsed();
            let distance = compare.then(|| self.distance(ram.differences()?.len(), &vm.disk)).transpose()?;
            self.times.load_seconds += load.as_secs_f64();
            self.times.simulate_seconds += (simulated - load).as_secs_f64();
            self.times.verify_seconds += (began.elapsed() - simulated).as_secs_f64();
            Ok(distance)
        };
        let distance = drive();
        vm.finish(dir, distance)
    }

    /// Returns if the guest ends, or waits for longer than the recorded one can have. It may be waiting for input.
    fn follow(
        &self,
        qemu: &mut Qemu,
        idle_at_start: u64,
        ram: &dyn Fn() -> Result<()>,
        disk: &ServedDisk,
        dir: &Path,
    ) -> Result<()> {
        let runs_command = self.simulator.run.description.runs_command;
        let mut watch = Watch::new(Lines::of_kernel(dir, runs_command)?, runs_command);
        watch.continue_from(&self.cuts[0]);
        let most_idle = (self.cuts[1].seconds - self.cuts[0].seconds).max(0.0) + 1.0;
        let (mut count, mut idle, mut moved) = (0, 0, Instant::now());
        qemu.qmp.call([("cont", json!({}))])?;
        while watch.ending(qemu.qmp.shutdown()).is_none() && (idle as f64) < most_idle * 1e9 {
            while qemu.qmp.poll(POLL)?.is_some() {}
            ram().and_then(|()| disk.check())?;
            if self.simulator.stopping() {
                return Err(Error::Interrupted);
            }
            let [position] = qemu.qmp.call([("query-replay", json!({}))])?;
            let before = (std::mem::replace(&mut count, position["icount"].as_u64().unwrap_or(0)), idle);
            if count.saturating_sub(before.0) < BUSY_INSTRUCTIONS && qemu.qmp.shutdown().is_none() {
                qemu.request_devices().and_then(|()| qemu.await_devices())?;
                idle = idle_nanoseconds(&qemu.saved_devices()?)?.saturating_sub(idle_at_start);
            }
            if (count, idle) != before {
                moved = Instant::now();
            } else if moved.elapsed().as_secs_f64() > most_idle {
                // With no timer set, the clock of an idle guest stands still.
                break;
            }
        }
        Ok(())
    }

    /// The checkpoints show what the rest of the interval wrote, which the next window would find in its cache.
    fn note_changes(&self, dir: &Path) -> Result<()> {
        let machine = &self.simulator.run.description.machine;
        let (ram, mut changes) = (machine.arch.ram(machine.memory_bytes), Changes::create(dir)?);
        let (mut old, mut new) = ([0; PAGE_SIZE], [0; PAGE_SIZE]);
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
            differing_blocks: super::replay::disk_differences(&self.start, &self.end, disk)?.len() as u64,
            changed_blocks: changed(Plane::Disk)?,
        })
    }
}
