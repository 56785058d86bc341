use crate::Status;
use crate::args::{AnalysisArgs, QemuArg, ReplayArgs, RunArg, units};
use crate::show::{Output, Progress, tables};
use simuboost_engine::{Pieces, Simulation};
use std::io::Write;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Place {
    /// Processes on this machine
    Local,
}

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
    /// Where the workers run
    #[arg(long, value_enum, default_value = "local")]
    on: Place,
    /// Start over, even if the same simulation was left unfinished
    #[arg(long)]
    fresh: bool,
    /// Pass on the --qemu-arg arguments that the run holds
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    analyses: AnalysisArgs,
    #[command(flatten)]
    replay: ReplayArgs,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let Place::Local = args.on;
    let mut options = args.replay.resolve(args.analyses, args.qemu.qemu)?;
    options.pieces = if args.serial { Pieces::Serial } else { args.pieces.map_or(Pieces::Intervals, Pieces::Count) };
    let ((from, to), index) = (args.intervals.unwrap_or_default(), |bound| u32::try_from(bound).unwrap_or(u32::MAX));
    (options.from, options.to, options.fresh, options.trust) = (index(from), to.map(index), args.fresh, args.trust);
    let run = args.run.open()?;
    let simulation = simuboost_engine::simulate(&run, &options, &Progress::start(output, None)?.context)?;
    output.print(&simulation, || tables::simulation(&simulation))?;
    Ok(if simulation.complete { super::guest_status(&run.list()?) } else { failure(&simulation, output) })
}

/// Someone who reads only standard error also learns why there are no results.
pub(super) fn failure(simulation: &Simulation, output: Output) -> Status {
    if output.json {
        let _the_status_tells = write!(std::io::stderr(), "simuboost: {}", tables::simulation(simulation));
    }
    Status::Failed
}
