//! A group's machines are simulated side by side, each from its own log. They share the workers, and their results are
//! added up. A lone machine is a group of one, whose simulation stays as it is.

use crate::options::SimulateOptions;
use crate::queue::Semaphore;
use simuboost_model::{IntervalReport, MachineResults, Simulation, results};
use simuboost_run::{Error, MACHINES, Result, Run};
use std::thread::ScopedJoinHandle;
use std::time::Instant;

/// What each machine gets of the workers.
pub(crate) struct WorkerShare {
    /// With one machine's `jobs`.
    pub options: SimulateOptions,
    /// Keeps the local workers of all machines together within the user's `jobs`.
    pub limit: Option<Semaphore>,
}

impl WorkerShare {
    /// A local worker keeps its machine's RAM, so each machine gets only twice its share of them. That lets a busy
    /// machine use what an idle one leaves.
    pub(crate) fn new(options: &SimulateOptions, machines: usize) -> Self {
        let machines = u32::try_from(machines.max(1)).expect("a group has few machines");
        let is_local = options.site.is_none();
        let share = if is_local { options.jobs.saturating_mul(2) } else { options.jobs }.div_ceil(machines);
        Self {
            options: SimulateOptions { jobs: share.min(options.jobs), ..options.clone() },
            limit: is_local.then(|| Semaphore::new(options.jobs)),
        }
    }
}

/// Waits for each machine's thread.
pub(crate) fn join_all<T>(threads: Vec<ScopedJoinHandle<'_, T>>) -> Vec<T> {
    threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
}

/// The simulation of a run, from those of its machines.
pub(crate) fn combine(run: &Run, jobs: u32, began: Instant, mut parts: Vec<Result<Simulation>>) -> Result<Simulation> {
    if !run.is_group() {
        return parts.remove(0);
    }
    let mut group = Simulation {
        exact: true,
        complete: true,
        command_status: run.cut(run.last()?)?.command_status,
        wall_seconds: began.elapsed().as_secs_f64(),
        jobs,
        output_dir: run.dir.join(MACHINES).display().to_string(),
        ..Simulation::default()
    };
    let fractions: Vec<_> = parts.iter().flatten().filter_map(|part| part.joined_fraction).collect();
    for (description, part) in run.contents.machines.iter().zip(parts) {
        let name = description.name().to_owned();
        match part {
            Ok(part) => add_machine(&mut group, name, part),
            Err(error @ (Error::Usage(_) | Error::Interrupted)) => return Err(error),
            Err(error) => return Err(Error::Machine { name, host: None, cause: error.into() }),
        }
    }
    if group.complete {
        group.results = results::total(&group.machines.iter().map(|machine| &machine.results).collect::<Vec<_>>());
    }
    if group.complete && group.repeatable.is_some() {
        group.joined_fraction = Some(joined_fraction(&group.machines, &fractions));
    }
    Ok(group)
}

/// The machines' `fractions`, weighted by their instructions.
fn joined_fraction(machines: &[MachineResults], fractions: &[f64]) -> f64 {
    let weight = |machine: &MachineResults| machine.estimate.as_ref().map_or(0, |it| it.instructions).max(1) as f64;
    let joined: f64 = machines.iter().zip(fractions).map(|(machine, fraction)| weight(machine) * fraction).sum();
    joined / machines.iter().map(weight).sum::<f64>()
}

fn add_machine(group: &mut Simulation, name: String, part: Simulation) {
    if group.machines.is_empty() {
        group.serial = part.serial;
        group.restore = part.restore;
        group.analyses = part.analyses;
    }
    group.repeatable = part.repeatable.map(|own| own && group.repeatable != Some(false));
    group.exact &= part.exact;
    group.caveat = group.caveat.take().or(part.caveat);
    group.supervisor_seconds = group.supervisor_seconds.into_iter().chain(part.supervisor_seconds).reduce(f64::max);
    group.complete &= part.complete;
    group.interrupted |= part.interrupted;
    group.merge_seconds += part.merge_seconds;
    group.merge_sequential_seconds = group.merge_sequential_seconds.max(part.merge_sequential_seconds);
    let named = |report| IntervalReport { machine: Some(name.clone()), ..report };
    group.intervals.extend(part.intervals.into_iter().map(named));
    group.machines.push(MachineResults {
        name,
        output_dir: part.output_dir,
        results: part.results,
        estimate: part.estimate,
        cluster: part.cluster,
    });
}
