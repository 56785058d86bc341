//! `simuboost simulate`: analyses the intervals of a recorded run.

use super::upload::RunUpload;
use crate::Status;
use crate::args::{AnalysisArgs, ClusterArgs, QemuArg, ReplayArgs, RunArg, StoreArg, units};
use crate::show::{Output, Progress, tables};
use simuboost_engine::{Pieces, SimulateOptions, Simulation};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// The baseline: one QEMU replays the whole range, which is reported as one interval
    #[arg(long, conflicts_with_all = ["jobs", "pieces"])]
    serial: bool,
    /// Group the intervals into this many replays
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pieces: Option<u32>,
    /// Only from checkpoint A to checkpoint B
    #[arg(long, value_name = "A..B", value_parser = units::range)]
    intervals: Option<(u64, Option<u64>)>,
    /// Start over, even if the same simulation was left unfinished
    #[arg(long)]
    fresh: bool,
    /// Let a run that you did not record name files of this host, and pass on its --qemu-arg arguments
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    analyses: AnalysisArgs,
    #[command(flatten)]
    replay: ReplayArgs,
    #[command(flatten)]
    cluster: Box<ClusterArgs>,
    #[command(flatten)]
    store: StoreArg,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let workers = args.replay.jobs;
    let destination = args.cluster.destination(args.store)?;
    let mut options = args.replay.resolve(args.analyses, args.qemu.qemu)?;
    options.pieces = if args.serial { Pieces::Serial } else { args.pieces.map_or(Pieces::Intervals, Pieces::Count) };
    let (from, to) = args.intervals.unwrap_or_default();
    // A number that is too large for a checkpoint is refused like any other beyond the run.
    options.from = u32::try_from(from).unwrap_or(u32::MAX);
    options.to = to.map(|to| u32::try_from(to).unwrap_or(u32::MAX));
    options.fresh = args.fresh;
    options.trust = args.trust;
    let source = args.run.source(args.trust)?;
    let progress = Progress::start(output, None)?;
    let run = &source.run;
    let context = &progress.context;
    let guest_bytes = run.machines().iter().map(|machine| machine.inputs().memory_bytes).max().unwrap_or(0);
    options.jobs = workers.unwrap_or_else(|| SimulateOptions::default_jobs(guest_bytes));
    let upload = RunUpload::of(&source, destination, context)?;
    args.cluster.apply(&mut options, workers, Some(&source.location), upload.running.as_ref())?;
    let simulation = simuboost_engine::simulate(run, &options, context)?;
    let uploaded = if simulation.interrupted { String::new() } else { upload.finish(run, context)? };
    if let Err(error) = source.keep_results() {
        context.note(format!("the results are only on this host: {error}"));
    }
    drop(progress);
    output.print(&simulation, || uploaded + &tables::simulation(&simulation))?;
    Ok(if simulation.complete { super::guest_status(&run.list()?) } else { failure(&simulation, output) })
}

/// Someone who reads only standard error also learns why there are no results.
pub(super) fn failure(simulation: &Simulation, output: Output) -> Status {
    if output.json {
        crate::show::say(&tables::simulation(simulation));
    }
    Status::Failed
}
