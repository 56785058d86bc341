//! A checkpoint as a live guest.

use super::choices::{choose_accelerator, choose_tracker};
use super::console::TICK;
use super::launch::{Blueprint, Start};
use super::wiring::Wiring;
use super::{CheckpointGuest, Mode, NetworkOptions, RecordOptions};
use serde::Serialize;
use simuboost_memory::{RestoreKind, TrackerKind};
use simuboost_qemu::Accelerator;
use simuboost_run::{Context, Description, Ending, Error, Result, on};
use simuboost_vm::Origin;
use std::fs::File;
use std::path::PathBuf;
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
    /// What its network reaches.
    pub network: NetworkOptions,
}

impl RestoreOptions {
    /// With no input and no end.
    pub fn new(guest: CheckpointGuest) -> Self {
        Self { guest, qemu: None, duration: None, input: None, network: NetworkOptions::default() }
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
    /// For a group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<RestoredMachine>,
}

/// What became of one machine of a restored group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RestoredMachine {
    /// Its name.
    pub name: String,
    /// Where it ran, if not here.
    pub host: Option<String>,
    /// Why it ended.
    pub ending: Ending,
    /// How its command ended, if it did.
    pub command_status: Option<i32>,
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

    /// The same for a new run, and the way to restore RAM that goes with its tracker.
    pub(super) fn to_record(
        &self,
        options: &RecordOptions,
        context: &Context,
    ) -> Result<(Description, Option<RestoreKind>)> {
        let mut description = self.description(context)?;
        description.tracker = choose_tracker(options.tracker, &description.machine, context)?;
        description.workload += &format!(" (from {self:?})");
        let why = "lazy restore goes only with the log tracker";
        match (description.tracker, self.restore) {
            (TrackerKind::Log, restore) | (_, restore @ Some(RestoreKind::Eager)) => Ok((description, restore)),
            (_, Some(RestoreKind::Lazy)) => Err(Error::Usage(why.into())),
            (_, None) => {
                context.note(format!("loading all of RAM first, because {why}"));
                Ok((description, Some(RestoreKind::Eager)))
            }
        }
    }
}

/// Runs a guest or a group from a checkpoint until it ends or the user leaves. The run is not changed.
pub fn restore(options: RestoreOptions, context: &Context) -> Result<Restored> {
    let began = Instant::now();
    let guest = &options.guest;
    if guest.run.is_group() {
        return super::group::restore(&options, context);
    }
    let (position, qemu) = (guest.run.position.unwrap_or(0), options.qemu.as_deref());
    let origin = Origin::open(guest.run.clone(), qemu, guest.restore, context)?;
    let (mut wiring, cards, outlet) = Wiring::alone(&guest.run.contents, position, &options.network, qemu)?;
    let (checkpoint, description) = (origin.store.checkpoint(guest.checkpoint)?, &guest.description(context)?);
    let scratch = tempfile::tempdir().map_err(on("create a directory in", std::env::temp_dir()))?;
    let restore = origin.restore;
    let blueprint = Blueprint {
        dir: scratch.path(),
        description,
        program: &origin.program.clone(),
        boot_files: &origin.boot_files.clone(),
        start: &Start::From(origin.into(), checkpoint),
        tracking: None,
        input: options.input,
        cards,
        outlet,
    };
    let (mut live, _) = blueprint.launch(context)?;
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
            wiring.check(context);
        }
    };
    let (load, ending) = run().map_err(|error: Error| error.explained_by(&mut live.cutter.qemu))?;
    let command_status = live.watch.command_status();
    Ok(Restored {
        load_seconds: load.as_secs_f64(),
        restore,
        accelerator: description.machine.accelerator,
        ending,
        command_status,
        guest_failed: ending.is_failure(command_status, description.runs_command),
        machines: Vec::new(),
    })
}
