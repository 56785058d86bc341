//! `simuboost trace`: writes a run's trace in one of several formats.

use crate::Status;
use crate::args::{units, usage};
use crate::show::{self, Output};
use anyhow::anyhow;
use simuboost_analysis::trace::Trace;
use simuboost_engine::Run;
use simuboost_tracefile::{Error, Format, OutputFile, Selection, holds_trace, write};
use std::io::{self, ErrorKind, IsTerminal};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A run that was simulated with --analysis trace, or one of its results directories
    run: PathBuf,
    /// Only these instructions, counted from the start of what was simulated, such as 9M..10M
    #[arg(long, value_name = "A..B", value_parser = units::range)]
    range: Option<(u64, Option<u64>)>,
    /// Only this vCPU's records, counted from 0
    #[arg(long, value_name = "N")]
    cpu: Option<u32>,
    /// Only the records of the processes with this name, program or pid
    #[arg(long, value_name = "NAME")]
    process: Option<String>,
    /// text, csv, parquet, champsim, or raw for 32-byte records [default: as the name of the file says, or text]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file, compressed if it ends in .xz, .gz or .zst [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let format = args.format.or_else(|| Format::of_name(args.output.as_ref()?)).unwrap_or(Format::Text);
    let binary = !matches!(format, Format::Text | Format::Csv);
    if args.output.is_none() && (output.json || binary && io::stdout().is_terminal()) {
        return Err(usage("name a file with -o: standard output is a terminal, or is taken by --json").into());
    }
    let dir = if holds_trace(&args.run) { args.run.clone() } else { choose_trace(&Run::open(&args.run)?)? };
    let trace = Trace::open(&dir)?;
    let (from, to) = args.range.unwrap_or_default();
    let mut selection = Selection::default();
    selection.instructions = from..to.unwrap_or(u64::MAX);
    selection.cpu = args.cpu;
    selection.process.clone_from(&args.process);
    selection.check(&trace, format)?;

    let written = match &args.output {
        None => write(&trace, &selection, format, &mut io::stdout()),
        Some(path) => {
            let mut file = OutputFile::create(path).map_err(|error| anyhow!("cannot create {path:?}: {error}"))?;
            write(&trace, &selection, format, &mut file).and_then(|records| Ok(file.finish().map(|()| records)?))
        }
    };
    let records = match written {
        Err(Error::Write(error)) if error.kind() == ErrorKind::BrokenPipe => return Ok(Status::Done),
        records => records?,
    };
    if let Some(path) = args.output.as_ref().filter(|path| output.json || path.is_file()) {
        let document =
            serde_json::json!({"path": path.to_string_lossy(), "records": records, "source": dir.to_string_lossy()});
        output.print(&document, || format!("Wrote {records} records to {}\n", path.display()))?;
    }
    Ok(Status::Done)
}

/// The newest trace of the whole run, or else the newest. Those of a part or a sample number their instructions otherwise.
fn choose_trace(run: &Run) -> anyhow::Result<PathBuf> {
    run.require_one_machine()?;
    run.check_results()?;
    let mut traces = run.simulations();
    traces.retain(|(dir, simulation)| simulation.complete && holds_trace(dir));
    let whole = traces.iter().find(|(_, simulation)| run.is_whole(simulation).unwrap_or(false));
    let (dir, _) = whole
        .or(traces.first())
        .ok_or_else(|| anyhow!("{:?} has no trace; simulate it with --analysis trace", run.home()))?;
    if traces.len() > 1 {
        show::say(&format!(
            "the run has {} traces, and this is {dir:?}; name another's directory to read that",
            traces.len()
        ));
    }
    Ok(dir.clone())
}
