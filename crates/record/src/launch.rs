//! Brings one machine to the point where it can run: QEMU, RAM, disk, tracker and network cards.

use super::cards::{Cards, Outlet};
use super::live::{Live, Parts};
use serde::{Deserialize, Serialize};
use simuboost_memory::{Activation, MemoryFile, Tracker, TrackerKind, Tracking, start_tracker};
use simuboost_qemu::Program;
use simuboost_run::{Context, Description, Result};
use simuboost_store::{BaseImage, Checkpoint};
use simuboost_vm::{Origin, ServedDisk};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) enum Start {
    Boot(Arc<dyn BaseImage>),
    From(Box<Origin>, Checkpoint),
}

/// How the tracker that the description names is to work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct TrackerSettings {
    pub budget_bytes: u64,
    pub activation: Activation,
}

/// Starts the tracker. That waits until the first checkpoint, since tracking a boot would only slow it.
pub(super) type Untracked = Box<dyn FnOnce() -> Result<Box<dyn Tracker>>>;

pub(super) struct Blueprint<'a> {
    /// Where its serial ports are written.
    pub dir: &'a Path,
    pub description: &'a Description,
    pub program: &'a Program,
    pub boot_files: &'a [Option<PathBuf>; 2],
    pub start: &'a Start,
    /// If it is to be checkpointed.
    pub tracking: Option<TrackerSettings>,
    pub input: Option<File>,
    pub cards: Cards,
    /// Takes what each card sends.
    pub outlet: Outlet,
}

impl Blueprint<'_> {
    /// The guest is still paused.
    pub(super) fn launch(self, context: &Context) -> Result<(Live, Option<Untracked>)> {
        let Self { dir, description, program, boot_files, start, tracking, input, cards, outlet } = self;
        let (kind, memory) = (description.tracker, Arc::new(MemoryFile::new(description.machine.memory_bytes)?));
        let (disk, parent) = match start {
            Start::Boot(image) => (ServedDisk::start(Arc::clone(image), dir)?, None),
            Start::From(origin, checkpoint) => {
                (simuboost_vm::serve_disk(&origin.run, checkpoint, dir)?, Some((origin, checkpoint)))
            }
        };
        let (restored, kvm_log) = (parent.is_some(), tracking.is_some() && kind == TrackerKind::Kvm);
        let parts =
            Parts { dir, description, program, boot_files, ram: &memory, disk, restored, kvm_log, input, cards };
        let mut live = Live::start(parts, context)?;
        let ram = parent.map(|(origin, checkpoint)| origin.fill(Arc::clone(&memory), checkpoint)).transpose()?;
        let remote = live.ready()?;
        let tracking = tracking.map(|TrackerSettings { budget_bytes, activation }| {
            let kvm = kvm_log.then(|| live.cutter.qemu.library.kvm_log(activation)).transpose();
            kvm.map(|kvm| Tracking { kind, budget_bytes, kvm })
        });
        let untracked = match (parent.zip(ram), tracking.transpose()?) {
            (Some(((origin, checkpoint), mut ram)), tracking) => {
                let tracker = match tracking {
                    Some(tracking) => Some(ram.track(tracking, remote)?),
                    None => ram.serve(remote).map(|()| None)?,
                };
                live.load(origin, checkpoint, ram, description.machine.accelerator)?;
                tracker.map(|tracker| Box::new(|| Ok(tracker)) as Untracked)
            }
            (None, tracking) => tracking.map(|how| Box::new(|| Ok(start_tracker(how, memory, remote)?)) as Untracked),
        };
        live.cards.connect(&mut live.cutter.qemu, parent.map(|(_, checkpoint)| checkpoint), &outlet)?;
        Ok((live, untracked))
    }
}
