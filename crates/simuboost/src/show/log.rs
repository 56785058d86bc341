//! The log on standard error, which `--verbose` or `SIMUBOOST_LOG` turns on.

use crate::args::usage;
use std::io::{self, Write};
use std::sync::OnceLock;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::layer::SubscriberExt;

const VARIABLE: &str = "SIMUBOOST_LOG";
/// A target matches by its start, so this covers all of our crates and none of their dependencies.
const VERBOSE_FILTER: &str = "simuboost=debug";

static FILTER: OnceLock<String> = OnceLock::new();

/// Starts the log if the user has asked for it. The variable goes before the flag.
pub fn start(flag: &Verbose) -> anyhow::Result<()> {
    let variable = std::env::var_os(VARIABLE).map(|value| value.to_string_lossy().replace(' ', ""));
    let filter = match variable {
        Some(filter) if !filter.is_empty() => filter,
        _ if flag.verbose => VERBOSE_FILTER.to_owned(),
        _ => return Ok(()),
    };
    let targets: Targets = filter.parse().map_err(|error| {
        usage(format!("{VARIABLE}={filter:?} is no filter such as `debug` or `info,simuboost_qemu=debug`: {error}"))
    })?;
    let lines = tracing_subscriber::fmt::layer().with_timer(Uptime::default()).with_writer(|| LogWriter);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(targets).with(lines))?;
    FILTER.get_or_init(|| filter);
    Ok(())
}

/// The filter that is in effect, as a value for `SIMUBOOST_LOG` on other hosts.
pub fn filter() -> Option<String> {
    FILTER.get().cloned()
}

/// The flag that every verb has.
#[derive(clap::Args)]
pub struct Verbose {
    /// Log each QEMU command line, checkpoint and retry on standard error; SIMUBOOST_LOG filters the log
    #[arg(short, long, global = true, display_order = 101)]
    verbose: bool,
}

/// Takes one whole line at a time, and never waits for the reader of standard error.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        super::progress::print_line(String::from_utf8_lossy(line).trim_end());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
