//! `simuboost trace`: writes a run's trace in one of several formats.

use crate::Status;
use crate::args::{units, usage};
use crate::show::Output;
use anyhow::anyhow;
use simuboost_engine::Run;
use simuboost_tracefile::{Format, export, holds_trace};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A run that was simulated with --analysis trace, or one of its results directories
    run: PathBuf,
    /// Only these instructions, counted from the start of what was simulated
    #[arg(long, value_name = "A..B", value_parser = units::range)]
    range: Option<(u64, Option<u64>)>,
    /// Only this vCPU's records, counted from 0
    #[arg(long, value_name = "N")]
    cpu: Option<u32>,
    /// text, csv, parquet, champsim, or raw for 32-byte records
    #[arg(long, default_value = "text")]
    format: Format,
    /// Write to this file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let binary = !matches!(args.format, Format::Text | Format::Csv);
    if args.output.is_none() && (output.json || binary && io::stdout().is_terminal()) {
        return Err(usage("name a file with -o: standard output is a terminal, or is taken by --json").into());
    }
    let dir = if holds_trace(&args.run) { args.run.clone() } else { newest_trace(&Run::open(&args.run)?)? };
    let (from, to) = args.range.unwrap_or_default();
    let mut stream = PipeAwareWriter {
        inner: BufWriter::new(match &args.output {
            Some(path) => {
                Box::new(std::fs::File::create(path).map_err(|error| anyhow!("cannot create {path:?}: {error}"))?)
            }
            None => Box::new(io::stdout()),
        }),
        closed: false,
    };
    let written =
        export(&dir, from..to.unwrap_or(u64::MAX), args.cpu, args.format, &mut stream).map_err(anyhow::Error::from);
    let records = match written.and_then(|records| Ok(stream.flush().map(|()| records)?)) {
        Err(_) if stream.closed => return Ok(Status::Done),
        records => records?,
    };
    if let Some(path) = args.output.as_ref().filter(|path| output.json || path.is_file()) {
        let document = serde_json::json!({"path": path.to_string_lossy(), "records": records});
        output.print(&document, || format!("Wrote {records} records to {}\n", path.display()))?;
    }
    Ok(Status::Done)
}

fn newest_trace(run: &Run) -> anyhow::Result<PathBuf> {
    run.require_one_machine()?;
    run.check_results()?;
    let found = run.simulations().into_iter().find(|(dir, simulation)| simulation.complete && holds_trace(dir));
    found.map(|(dir, _)| dir).ok_or_else(|| anyhow!("{:?} has no trace; simulate it with --analysis trace", run.home()))
}

/// Notices a reader that has gone, whatever an encoder turns the error into.
struct PipeAwareWriter {
    inner: BufWriter<Box<dyn Write + Send>>,
    closed: bool,
}

impl PipeAwareWriter {
    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for PipeAwareWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.inner.write(bytes);
        self.note(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.inner.flush();
        self.note(result)
    }
}
