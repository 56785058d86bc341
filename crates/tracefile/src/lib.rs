//! Writes any range of a merged trace as text, CSV, Parquet, a ChampSim trace or fixed-size records.

#![forbid(unsafe_code)]

mod champsim;
mod columns;
mod rows;

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use simuboost_analysis::trace::{Record, Trace};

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
    let trace = Trace::open(results_dir)?;
    if instructions.start > 0 && instructions.start >= trace.executed() {
        return Err(Error::OutOfRange { start: instructions.start, executed: trace.executed() });
    }
    match (cpu, trace.cpus()) {
        (Some(cpu), cpus) if cpu >= cpus => return Err(Error::NoSuchCpu { cpu, cpus }),
        (None, cpus @ 2..) if format == Format::Champsim => return Err(Error::SeveralCpus(cpus)),
        _ => {}
    }
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let written = match format {
        Format::Text => each(&trace, cpu, instructions, |record| rows::text(record, &mut out))?,
        Format::Csv => {
            out.write_all(rows::CSV_HEADER.as_bytes())?;
            each(&trace, cpu, instructions, |record| rows::csv(record, &mut out))?
        }
        Format::Raw => each(&trace, cpu, instructions, |record| out.write_all(&rows::raw(record)))?,
        Format::Parquet => {
            let mut writer = columns::Writer::new(&mut out)?;
            let written = each(&trace, cpu, instructions, |record| writer.push(record))?;
            writer.finish()?;
            written
        }
        Format::Champsim => {
            // Whether the last branch was taken shows only in the instruction after it.
            let mut writer = champsim::Writer::new(&mut out, trace.arch(), instructions.end);
            each(&trace, cpu, instructions.start..instructions.end.saturating_add(1), |record| writer.push(record))?;
            writer.finish()?
        }
    };
    out.flush()?;
    Ok(written)
}

fn each(
    trace: &Trace,
    cpu: Option<u32>,
    range: Range<u64>,
    mut write: impl FnMut(&Record) -> io::Result<()>,
) -> Result<u64, Error> {
    let mut count = 0;
    trace.read(range, |record| {
        if cpu.is_some_and(|cpu| cpu != record.cpu) {
            return Ok(());
        }
        count += 1;
        write(record).map_err(Error::Write)
    })?;
    Ok(count)
}
