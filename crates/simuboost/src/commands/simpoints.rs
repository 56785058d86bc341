//! `simuboost simpoints`: goes from a run to a compressed ChampSim trace of each of its simulation points.

use crate::Status;
use crate::args::{AnalysisArgs, ClusterArgs, QemuArg, ReplayArgs, units, usage};
use crate::show::{Output, Progress};
use anyhow::anyhow;
use serde::Serialize;
use simuboost_engine::{Analyses, Pipe, PipeTarget, Run, Sampling, SimulateOptions, Simulation};
use simuboost_model::PipeResult;
use simuboost_model::results::{BbvResult, get};
use std::fs;
use std::path::{Path, PathBuf};

/// The name under which a worker writes a point's trace.
const TRACE: &str = "point.champsimtrace.xz";

#[derive(clap::Args)]
pub struct Args {
    /// The run's directory
    run: PathBuf,
    /// The directory for the traces and their weights
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Instructions in each point
    #[arg(long, value_name = "N", default_value = "10M", value_parser = units::count)]
    window: u64,
    /// Instructions before each point that its trace starts with
    #[arg(long, value_name = "N", default_value = "5M", value_parser = units::count)]
    window_warmup: u64,
    /// The most points to choose
    #[arg(long, value_name = "N", default_value_t = 10)]
    clusters: u32,
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    replay: ReplayArgs,
    #[command(flatten)]
    cluster: Box<ClusterArgs>,
}

#[derive(Serialize)]
struct Point {
    file: String,
    weight: f64,
    warmup: u64,
    instructions: u64,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Written {
    directory: String,
    points: Vec<Point>,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let workers = args.replay.jobs;
    let mut options = args.replay.resolve(AnalysisArgs::default(), args.qemu.qemu)?;
    options.analyses =
        Analyses::parse(&[format!("bbv:window={},clusters={}", args.window, args.clusters)]).map_err(usage)?;
    let run = Run::open(&args.run)?;
    run.require_one_machine()?;
    if run.description.machine.cpus > 1 {
        return Err(usage("a ChampSim trace is of one core, and this guest has several vCPUs").into());
    }
    fs::create_dir_all(&args.output).map_err(cannot("create", &args.output))?;
    options.jobs = workers.unwrap_or_else(|| SimulateOptions::default_jobs(run.inputs().memory_bytes));
    args.cluster.apply(&mut options, workers, None, None)?;
    let simulate = |options: &SimulateOptions| -> anyhow::Result<Simulation> {
        let simulation = simuboost_engine::simulate(&run, options, &Progress::start(output, None)?.context)?;
        anyhow::ensure!(simulation.complete, crate::show::tables::simulation(&simulation));
        Ok(simulation)
    };

    let phases = simulate(&options)?;
    let chosen: BbvResult = get(&phases.results, "bbv").unwrap_or_default();
    for name in chosen.files.iter().filter(|name| name.ends_with(".simpoints") || name.ends_with(".weights")) {
        copy(&Path::new(&phases.output_dir).join(name), &args.output.join(name))?;
    }
    options.analyses = Analyses::default();
    options.sampling =
        Some(Sampling::read_simpoints(&args.output.join("bbv.simpoints"), args.window, args.window_warmup)?);
    options.pipe = Some(Pipe::new(PipeTarget::File(TRACE.into()), "champsim")?);
    let traced: PipeResult = get(&simulate(&options)?.results, PipeResult::KEY).unwrap_or_default();

    let written = collect(traced, &args.output)?;
    output.print(&written, || text(&written))?;
    Ok(Status::Done)
}

fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(std::io::Error) -> anyhow::Error + 'a {
    move |error| anyhow!("cannot {verb} {path:?}: {error}")
}

fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    fs::copy(from, to).map(drop).map_err(cannot("write", to))
}

/// Puts the traces into `dir`, with a table of their weights.
fn collect(traced: PipeResult, dir: &Path) -> anyhow::Result<Written> {
    let mut points = Vec::new();
    let mut table = String::from("file,weight,warmup,instructions\n");
    for (number, part) in traced.parts.into_iter().enumerate() {
        let file = format!("point-{number}.champsimtrace.xz");
        copy(&Path::new(&part.output_dir).join(TRACE), &dir.join(&file))?;
        table += &format!("{file},{},{},{}\n", part.weight, part.warmup, part.instructions);
        points.push(Point { file, weight: part.weight, warmup: part.warmup, instructions: part.instructions });
    }
    let path = dir.join("weights.csv");
    fs::write(&path, table).map_err(cannot("write", &path))?;
    Ok(Written { directory: dir.display().to_string(), points })
}

fn text(written: &Written) -> String {
    let row = |Point { file, weight, warmup, instructions }: &Point| {
        format!("{file:<28}{weight:>8.4}{warmup:>12}{instructions:>14}\n")
    };
    let rows: String = written.points.iter().map(row).collect();
    let heading = format!("{:<28}{:>8}{:>12}{:>14}", "file", "weight", "warmup", "instructions");
    format!("{heading}\n{rows}Wrote these traces, and weights.csv, to {}\n", written.directory)
}
