//! What to run beside the guest, and how to replay.

use super::sampling::SamplingArgs;
use super::{units, usage};
use clap::ValueEnum;
use simuboost_engine::{Analyses, Error, Pipe, PipeTarget, Plugin, RestoreKind, SimulateOptions};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone, Copy, ValueEnum)]
pub enum Restore {
    /// Lazy where that works
    Auto,
    /// Pages arrive when they are needed (needs /dev/userfaultfd)
    Lazy,
    /// Pages that differ from the worker's last checkpoint are written first
    Eager,
}

impl Restore {
    pub fn kind(self) -> Option<RestoreKind> {
        match self {
            Self::Auto => None,
            Self::Lazy => Some(RestoreKind::Lazy),
            Self::Eager => Some(RestoreKind::Eager),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Replay")]
pub struct ReplayArgs {
    /// Replays at a time [default: one for each processor, as far as memory allows; on Slurm, up to 32]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub jobs: Option<u32>,
    /// How a worker gets a checkpoint's RAM
    #[arg(long, value_enum, default_value = "auto")]
    restore: Restore,
    /// Give up on a replay that runs no instruction for this long [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    stall_timeout: Option<Duration>,
}

impl ReplayArgs {
    pub fn resolve(self, analyses: AnalysisArgs, qemu: Option<PathBuf>) -> Result<SimulateOptions, Error> {
        let mut options = SimulateOptions::new(Analyses::parse(&analyses.analysis).map_err(usage)?);
        options.plugins = analyses.plugin.iter().map(|text| plugin(text)).collect();
        let pipe =
            |command| Pipe::new(PipeTarget::Command(command), analyses.pipe_format.as_deref().unwrap_or("champsim"));
        options.pipe = analyses.pipe.map(pipe).transpose()?;
        options.warmup = analyses.warmup;
        options.merge = analyses.merge;
        options.qemu = qemu;
        options.stall_timeout = self.stall_timeout.unwrap_or(options.stall_timeout);
        options.restore = self.restore.kind();
        options.sampling = analyses.sampling.resolve()?;
        Ok(options)
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Analyses", after_long_help = simuboost_analysis::help())]
pub struct AnalysisArgs {
    /// A built-in analysis: count, cache, branch, reuse, profile, events, trace, bbv or workingset; --help lists their options
    #[arg(short, long, value_name = "NAME[:KEY=VALUE,...]")]
    analysis: Vec<String>,
    /// A QEMU TCG plugin; {out} becomes the interval's directory, and {warmup} the instructions before it
    #[arg(long, value_name = "LIBRARY[,ARG]...")]
    plugin: Vec<OsString>,
    /// A shell command that reads each interval's or window's trace; {warmup} and {instructions} become its lengths
    #[arg(long, value_name = "COMMAND")]
    pipe: Option<String>,
    /// The format of those traces, as for `simuboost trace` [default: champsim]
    #[arg(long, value_name = "FORMAT", requires = "pipe")]
    pipe_format: Option<String>,
    /// Start each plugin's or pipe's replay this many intervals early
    #[arg(long, value_name = "N", default_value_t = 0)]
    warmup: u32,
    /// A shell command that gets the intervals' directories; what it prints is the plugins' result
    #[arg(long, value_name = "COMMAND")]
    merge: Option<OsString>,
    #[command(flatten)]
    sampling: SamplingArgs,
}

/// The library is the longest part that names a file, so its path may hold commas. In the arguments, as in QEMU,
/// two commas stand for one.
fn plugin(text: &OsStr) -> Plugin {
    let bytes = text.as_bytes();
    let bytes = bytes.strip_prefix(b"file=").unwrap_or(bytes);
    let mut ends = (0..=bytes.len()).filter(|&at| bytes.get(at).is_none_or(|&byte| byte == b','));
    let library = |end: usize| Path::new(OsStr::from_bytes(&bytes[..end]));
    let end = ends.clone().rfind(|&end| library(end).is_file()).or(ends.next()).unwrap_or(0);
    let (mut args, mut rest): (Vec<OsString>, _) = (Vec::new(), &bytes[end..]);
    while let [byte, after @ ..] = rest {
        rest = after;
        match (byte, after, args.last_mut()) {
            (b',', [b',', after @ ..], Some(arg)) => {
                arg.push(",");
                rest = after;
            }
            (b',', ..) | (_, _, None) => args.push(OsString::new()),
            (_, _, Some(arg)) => arg.push(OsStr::from_bytes(&[*byte])),
        }
    }
    args.retain(|arg| !arg.is_empty());
    Plugin { library: library(end).to_owned(), args }
}
