//! A checkpoint as a live guest.

use super::choices::choose_accelerator;
use super::console::TICK;
use super::live::{Live, Parts};
use super::{CheckpointGuest, Mode};
use crate::error::on;
use crate::origin::Origin;
use crate::run::{Description, Ending};
use crate::{Context, Error, Result};
use serde::Serialize;
use simuboost_memory::{MemoryFile, RestoreKind, TrackerKind};
use simuboost_qemu::Accelerator;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A guest to bring to life without recording it. To record it, give [`record`](super::record) the same guest.
#[derive(Debug)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// The checkpoint.
    pub guest: CheckpointGuest,
    /// A QEMU other than the one on `PATH`.
    pub qemu: Option<PathBuf>,
    /// Ends the guest after this long.
    pub duration: Option<Duration>,
    /// The rest of the command's standard input, or what is typed at a disk guest's console.
    pub input: Option<File>,
}

impl RestoreOptions {
    /// With no input and no end.
    pub fn new(guest: CheckpointGuest) -> Self {
        Self { guest, qemu: None, duration: None, input: None }
    }
}

/// What became of a restored guest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// From the request to the first guest instruction.
    pub load_seconds: f64,
    /// How RAM was restored.
    pub restore: RestoreKind,
    /// What ran it.
    pub accelerator: Accelerator,
    /// Why it ended.
    pub ending: Ending,
    /// How the command ended, if it did.
    pub command_status: Option<i32>,
    /// Whether the command failed or never got to its end, or the kernel panicked.
    pub guest_failed: bool,
}

impl CheckpointGuest {
    /// The description of the guest as it goes on. Only a guest from KVM has a choice of accelerators.
    pub(super) fn description(&self, context: &Context) -> Result<Description> {
        let mut description = self.run.description.clone();
        let machine = &mut description.machine;
        match (machine.accelerator, self.accelerator) {
            (Accelerator::Kvm, wanted) => {
                machine.accelerator = choose_accelerator(Mode::Fast(wanted), machine.arch, context)?
            }
            (made, Some(Accelerator::Kvm)) => {
                return Err(Error::Usage(format!("a checkpoint made under {made} cannot go on under KVM")));
            }
            _ => {}
        }
        Ok(description)
    }
}

/// Runs a guest from a checkpoint until it ends or the user leaves. The run is not changed.
pub fn restore(options: RestoreOptions, context: &Context) -> Result<Restored> {
    let began = Instant::now();
    let guest = &options.guest;
    let origin = Origin::open(guest.run.clone(), options.qemu.as_deref(), guest.restore, context)?;
    let start = origin.store.checkpoint(guest.checkpoint)?;
    let description = &Description { tracker: TrackerKind::Compare, ..guest.description(context)? };
    let scratch = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
    let memory = Arc::new(MemoryFile::new(description.machine.memory_bytes)?);
    let parts = Parts {
        dir: scratch.path(),
        description,
        program: &origin.program,
        boot_files: &origin.boot_files,
        ram: &memory,
        disk: origin.run.serve_disk(&start, scratch.path())?,
        restored: true,
        input: options.input,
    };
    let mut live = Live::start(parts, context)?;
    let mut ram = origin.fill(memory, &start)?;
    ram.serve(live.ready()?)?;
    let accelerator = description.machine.accelerator;
    live.load(&origin, &start, ram, accelerator)?;
    let mut run = || {
        live.cutter.resume()?;
        let (load, running) = (began.elapsed(), Instant::now());
        live.start_workload()?;
        loop {
            let over = options.duration.is_some_and(|duration| running.elapsed() >= duration);
            if let Some(ending) = live.follow(TICK)?.or(over.then_some(Ending::Duration)) {
                return Ok((load, ending));
            }
            live.cutter.forget_log()?;
        }
    };
    let (load, ending) = run().map_err(|error: Error| error.explained_by(&mut live.cutter.qemu))?;
    let command_status = live.watch.command_status();
    Ok(Restored {
        load_seconds: load.as_secs_f64(),
        restore: origin.restore,
        accelerator,
        ending,
        command_status,
        guest_failed: ending.is_failure(command_status, description.runs_command),
    })
}
