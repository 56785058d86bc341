//! A checkpoint as live machines that are not recorded.

use crate::coordinator::{Coordinator, Plan};
use crate::message::{Exit, Order};
use crate::task::Source;
use crate::{CheckpointGuest, NetworkOptions, TICK};
use serde::Serialize;
use simuboost_memory::RestoreKind;
use simuboost_qemu::Accelerator;
use simuboost_run::{Context, Ending, Result};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A guest to run from a checkpoint without recording it. To record it, give [`record`](crate::record) the same guest.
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

/// Runs a guest or a group from a checkpoint until it ends or the user leaves. The run is not changed.
pub fn restore(options: RestoreOptions, context: &Context) -> Result<Restored> {
    let began = Instant::now();
    let context = &context.without_repeats();
    let run = &options.guest.run;
    let mut input = options.input.filter(|_| !run.is_group());
    let mut tasks = Vec::new();
    for guest in options.guest.machines() {
        let mut task = guest.task(context)?;
        task.local.input = input.take().map(Arc::new);
        tasks.push(task);
    }
    let plan = Plan {
        source: &Source::Run(run.clone().into()),
        contents: &run.contents,
        tasks,
        qemu: options.qemu.as_deref(),
        network: &options.network,
        recording: None,
    };
    let mut coordinator = Coordinator::start(plan, context)?;
    coordinator.begin()?;
    let load_time = began.elapsed();

    let running = Instant::now();
    let exit = loop {
        coordinator.listen(TICK)?;
        let is_over = options.duration.is_some_and(|duration| running.elapsed() >= duration);
        let imposed = coordinator.ending_by_user().or(is_over.then_some(Ending::Duration));
        if let Some(exit) = coordinator.exit().or(imposed.map(Exit::from)) {
            break exit;
        }
    };
    coordinator.order(Order::Leave)?;
    let restored = outcome(&coordinator, exit, load_time);
    coordinator.close()?;
    Ok(restored)
}

fn outcome(coordinator: &Coordinator, exit: Exit, load_time: Duration) -> Restored {
    let mut machines = Vec::new();
    let mut guest_failed = false;
    for (machine, host) in coordinator.machines.values().zip(coordinator.hosts()) {
        let own = machine.exit.unwrap_or(exit.ending.for_the_others().into());
        guest_failed |= machine.has_failed(own);
        let name = machine.description.name().into();
        machines.push(RestoredMachine { name, host, ending: own.ending, command_status: own.command_status });
    }
    let first = coordinator.machines.values().next().expect("a run has at least one machine");
    Restored {
        load_seconds: load_time.as_secs_f64(),
        restore: first.ready.restore.unwrap_or(RestoreKind::Eager),
        accelerator: first.description.machine.accelerator,
        ending: exit.ending,
        command_status: exit.command_status,
        guest_failed,
        machines: if coordinator.is_group { machines } else { Vec::new() },
    }
}
