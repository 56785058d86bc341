//! Simulates a run that has been recorded: chooses each machine's spans, and runs the machines side by side.

use crate::group::{self, WorkerShare};
use crate::machine::MachineSimulation;
use crate::options::{Pieces, SimulateOptions};
use crate::sampling::Sampling;
use crate::tools::Tools;
use simuboost_model::{CheckpointId, Simulation, Span};
use simuboost_run::{Context, Error, Result, Run, Unusable};
use std::time::Instant;

/// Simulates the intervals that a run has now, resuming the same simulation if it was left unfinished.
///
/// Intervals that do not verify, and an interruption, make the result incomplete rather than an error.
pub fn simulate(run: &Run, options: &SimulateOptions, context: &Context) -> Result<Simulation> {
    let began = Instant::now();
    let context = &context.without_repeats();
    // A run that was opened before its first checkpoint has no lease of its own.
    let _lease = run.lease_all()?;
    let machines = run.machines();
    let share = &WorkerShare::new(options, machines.len());
    let parts = std::thread::scope(|scope| {
        let start = |machine| scope.spawn(move || simulate_machine(machine, share, context, began));
        group::join_all(machines.iter().map(start).collect())
    });
    group::combine(run, options.jobs, began, parts)
}

fn simulate_machine(run: &Run, share: &WorkerShare, context: &Context, began: Instant) -> Result<Simulation> {
    let whole = requested_span(run, &share.options)?;
    let options = &SimulateOptions { from: whole.start.0, ..share.options.clone() };
    run.check_arguments(options.trust)?;
    let joined_numbers = match &options.sampling {
        Some(points @ Sampling::SimPoints { .. }) => number_instructions(run, whole, points)?,
        _ => None,
    };
    let pieces = match options.pieces {
        Pieces::Intervals => whole.intervals(),
        Pieces::Count(count) => count.clamp(1, whole.intervals()),
        Pieces::Serial => 1,
    };
    let workers = options.jobs.min(pieces);
    let tools = Tools::new(options, run.description.machine.arch, context)?;
    // A request that cannot work should not wait in a cluster's queue first.
    run.check_qemu(&tools.program)?;
    let remote = options.start_remote_workers(run, workers, context)?;
    let limit = share.limit.as_ref();
    let simulation = MachineSimulation {
        run,
        options,
        tools,
        workers,
        remote,
        joined_numbers,
        limit,
        recording: None,
        context,
        began,
    };
    simulation.run(divide(whole, pieces))
}

/// Simulation points are instruction numbers from `bbv`, which for a fast recording counts those of joined intervals.
/// Gives that count at each checkpoint up to the end of `whole`, or `None` if the recorder's count is to be used.
fn number_instructions(run: &Run, whole: Span, points: &Sampling) -> Result<Option<Vec<u64>>> {
    let mut firsts = vec![0_u64];
    for interval in (Span { start: CheckpointId(0), end: whole.end }).interval_ends().filter_map(Span::ending_at) {
        let Some(join) = run.join(interval)? else { break };
        firsts.push(firsts[firsts.len() - 1].saturating_add(join.instructions.0));
    }
    if let Some(&end) = firsts.get(whole.end.0 as usize) {
        points.check(&(firsts[whole.start.0 as usize]..end))?;
        return Ok(Some(firsts));
    }
    if !run.counts_instructions() {
        let problem = "the instructions of this run are not counted yet; simulate it with --analysis bbv first";
        return Err(Error::Usage(problem.into()));
    }
    points.check(&(run.cut(whole.start)?.instructions.0..run.cut(whole.end)?.instructions.0))?;
    Ok(None)
}

fn requested_span(run: &Run, options: &SimulateOptions) -> Result<Span> {
    let last = run.last()?;
    let first = run.first_replayable()?;
    if last == CheckpointId(0) {
        return Err(Unusable::NoInterval { dir: run.dir.clone() }.into());
    }
    let end = options.to.map_or(last, CheckpointId);
    // A prune can leave named checkpoints before a gap, and a user can ask for intervals between those.
    let oldest = if end <= first { run.first()? } else { first };
    let start = CheckpointId(options.from).max(oldest);
    if start >= end || end > last {
        let problem = format!("--intervals {start}..{end} is empty or outside the run, which has {first}..{last}");
        return Err(Error::Usage(problem));
    }
    Ok(Span { start, end })
}

/// Cuts `whole` into spans of nearly equal numbers of intervals.
fn divide(whole: Span, pieces: u32) -> impl Iterator<Item = Span> {
    let boundary = move |piece: u32| {
        let intervals = u64::from(piece) * u64::from(whole.intervals()) / u64::from(pieces);
        CheckpointId(whole.start.0 + u32::try_from(intervals).expect("a piece ends inside the whole"))
    };
    (0..pieces).map(move |piece| Span { start: boundary(piece), end: boundary(piece + 1) })
}
