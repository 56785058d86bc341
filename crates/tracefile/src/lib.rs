//! Writes any range of a merged trace as text, CSV, Parquet, a ChampSim trace or fixed-size records.

#![forbid(unsafe_code)]

mod champsim;
mod columns;
mod output_file;
mod rows;

use std::io::{self, BufWriter, Write};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::str::FromStr;

use simuboost_analysis::trace::{Record, Trace};

pub use output_file::OutputFile;

/// A way to write records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Aligned lines for people.
    Text,
    /// Comma-separated values with a header line.
    Csv,
    /// Apache Parquet.
    Parquet,
    /// ChampSim's 64-byte instruction records.
    Champsim,
    /// 32 bytes a record, without machine code and data values.
    Raw,
}

impl Format {
    /// The one that a file's name asks for, such as `t.parquet` or `t.champsimtrace.xz`.
    pub fn of_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        name.split('.')
            .skip(1)
            .filter_map(|extension| extension.replace("champsimtrace", "champsim").parse().ok())
            .last()
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "csv" => Ok(Self::Csv),
            "parquet" => Ok(Self::Parquet),
            "champsim" => Ok(Self::Champsim),
            "raw" => Ok(Self::Raw),
            _ => Err(Error::UnknownFormat(name.to_owned())),
        }
    }
}

/// Why a trace could not be exported.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No format has this name.
    #[error("unknown trace format `{0}`; choose from text, csv, parquet, champsim, raw")]
    UnknownFormat(String),
    /// The range lies beyond the trace. Nothing was written.
    #[error("the range starts at instruction {start}, but the trace covers only 0..{executed}")]
    OutOfRange {
        /// The first instruction asked for.
        start: u64,
        /// The instructions that the trace covers.
        executed: u64,
    },
    /// The guest had no such vCPU. Nothing was written.
    #[error("there is no vCPU {cpu}; the guest had {cpus}, counted from 0")]
    NoSuchCpu {
        /// The one asked for.
        cpu: u32,
        /// How many there were.
        cpus: u32,
    },
    /// The format holds one vCPU, and none was chosen. Nothing was written.
    #[error("a ChampSim trace is of one core, and the guest had {0} vCPUs; choose one with --cpu")]
    SeveralCpus(u32),
    /// The trace is missing or damaged.
    #[error(transparent)]
    Read(#[from] simuboost_analysis::Error),
    /// The output could not be written, perhaps because its reader has gone.
    #[error("cannot write the trace: {0}")]
    Write(#[from] io::Error),
}

/// Whether a directory of merged results has a trace.
pub fn holds_trace(results_dir: &Path) -> bool {
    Trace::is_in(results_dir)
}

/// Writes the records of a range of instructions, and returns how many it wrote: for ChampSim, one an instruction.
/// The range may reach beyond the end of the trace. With `cpu`, only that vCPU's records are written.
/// `out` needs no buffer of its own.
pub fn export(
    results_dir: &Path,
    instructions: Range<u64>,
    cpu: Option<u32>,
    format: Format,
    out: &mut (dyn Write + Send),
) -> Result<u64, Error> {
    write(&Trace::open(results_dir)?, &Selection { instructions, cpu, process: None }, format, out)
}

/// Which records to write.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// It may reach beyond the end of the trace.
    pub instructions: Range<u64>,
    /// Only this vCPU's.
    pub cpu: Option<u32>,
    /// Only those of the processes with this name or pid.
    pub process: Option<String>,
}

impl Default for Selection {
    /// All of them.
    fn default() -> Self {
        Self { instructions: 0..u64::MAX, cpu: None, process: None }
    }
}

impl Selection {
    /// Fails if [`write`] would refuse it, so that a caller can find that out before it creates a file.
    pub fn check(&self, trace: &Trace, format: Format) -> Result<(), Error> {
        let start = self.instructions.start;
        if start > 0 && start >= trace.executed() {
            return Err(Error::OutOfRange { start, executed: trace.executed() });
        }
        match (self.cpu, trace.cpus()) {
            (Some(cpu), cpus) if cpu >= cpus => Err(Error::NoSuchCpu { cpu, cpus }),
            (None, cpus @ 2..) if format == Format::Champsim => Err(Error::SeveralCpus(cpus)),
            _ => Ok(self.process.iter().try_for_each(|choice| trace.turns_of(choice).map(drop))?),
        }
    }
}

/// Like [`export`], for a trace that is open.
pub fn write(trace: &Trace, selection: &Selection, format: Format, out: &mut (dyn Write + Send)) -> Result<u64, Error> {
    selection.check(trace, format)?;
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let written = match format {
        Format::Text => each(trace, selection, |record| rows::text(record, &mut out))?,
        Format::Csv => {
            out.write_all(rows::CSV_HEADER.as_bytes())?;
            each(trace, selection, |record| rows::csv(record, &mut out))?
        }
        Format::Raw => each(trace, selection, |record| out.write_all(&rows::raw(record)))?,
        Format::Parquet => {
            let mut writer = columns::Writer::new(&mut out)?;
            let written = each(trace, selection, |record| writer.push(record))?;
            writer.finish()?;
            written
        }
        Format::Champsim => {
            // Whether the last branches were taken shows only in the instructions after them.
            let Range { start, end } = selection.instructions;
            let further =
                Selection { instructions: start..end.saturating_add(champsim::LOOKAHEAD), ..selection.clone() };
            let mut writer = champsim::Writer::new(&mut out, trace.arch(), end);
            visit(trace, &further, |record| writer.push(record))?;
            writer.finish()?
        }
    };
    out.flush()?;
    Ok(written)
}

/// Returns the number of records.
fn each(trace: &Trace, selection: &Selection, mut write: impl FnMut(&Record) -> io::Result<()>) -> Result<u64, Error> {
    let mut count = 0;
    visit(trace, selection, |record| {
        count += 1;
        write(record).map(ControlFlow::Continue)
    })?;
    Ok(count)
}

/// Why reading has ended early.
enum Halt {
    SeenEnough,
    Failed(Error),
}

impl From<simuboost_analysis::Error> for Halt {
    fn from(error: simuboost_analysis::Error) -> Self {
        Self::Failed(error.into())
    }
}

fn visit(
    trace: &Trace,
    selection: &Selection,
    mut take: impl FnMut(&Record) -> io::Result<ControlFlow<()>>,
) -> Result<(), Error> {
    let turns = selection.process.as_ref().map(|choice| trace.turns_of(choice)).transpose()?;
    let mut turns = turns.map(|turns| turns.into_iter().peekable());
    let outcome = trace.read(selection.instructions.clone(), |record| {
        if let Some(turns) = &mut turns {
            while turns.next_if(|turn| turn.end <= record.index).is_some() {}
            if record.index < turns.peek().ok_or(Halt::SeenEnough)?.start {
                return Ok(());
            }
        }
        if selection.cpu.is_some_and(|cpu| cpu != record.cpu) {
            return Ok(());
        }
        let flow = take(record).map_err(|error| Halt::Failed(Error::Write(error)))?;
        flow.continue_value().ok_or(Halt::SeenEnough)
    });
    match outcome {
        Ok(()) | Err(Halt::SeenEnough) => Ok(()),
        Err(Halt::Failed(error)) => Err(error),
    }
}
