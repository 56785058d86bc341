//! How to record.

use super::guest::GuestArgs;
use super::units;
use crate::commands::prune::RetentionArgs;
use clap::ValueEnum;
use simuboost_engine::{Error, Interval, RecordOptions, TrackerKind};
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::PathBuf;

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// QEMU's record/replay: one vCPU, and every interval provably repeats the recording
    Exact,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tracker {
    /// The first of the others that works here
    Auto,
    /// The kernel logs writes, and pages are copied before the cut (Linux 6.7)
    Log,
    /// The cut only protects, and pages are copied after it (needs /dev/userfaultfd)
    Cow,
    /// All of RAM is compared during the cut
    Compare,
}

#[derive(clap::Args)]
pub struct RecordingArgs {
    /// The new run's directory
    #[arg(short, long, value_name = "RUN")]
    output: PathBuf,
    /// Host time between checkpoints, auto, or never
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Interval,
    /// How to record
    #[arg(long, value_enum, default_value = "exact")]
    mode: Mode,
    /// How to find the pages that the guest wrote
    #[arg(long, value_enum, default_value = "auto")]
    tracker: Tracker,
    /// Memory for pages that wait to be stored; the guest slows down when it is full [default: a quarter of guest
    /// RAM, from 128M to 1G]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    buffer: Option<u64>,
    #[command(flatten)]
    retention: RetentionArgs,
    #[command(flatten)]
    guest: GuestArgs,
}

fn interval(text: &str) -> Result<Interval, String> {
    match text {
        "auto" => Ok(Interval::Auto),
        "never" => Ok(Interval::Never),
        time => units::duration(time).map(Interval::Every),
    }
}

impl RecordingArgs {
    pub fn resolve(self, qemu: Option<PathBuf>) -> Result<RecordOptions, Error> {
        let Mode::Exact = self.mode;
        let (guest, machine, duration) = self.guest.resolve()?;
        let mut options = RecordOptions::new(guest, machine, self.output);
        (options.qemu, options.interval, options.duration) = (qemu, self.interval, duration);
        options.buffer_bytes = self.buffer;
        options.retention = self.retention.resolve();
        options.tracker = match self.tracker {
            Tracker::Auto => None,
            Tracker::Log => Some(TrackerKind::Log),
            Tracker::Cow => Some(TrackerKind::Cow),
            Tracker::Compare => Some(TrackerKind::Compare),
        };
        // Reading the terminal from the background would stop this process.
        let stdin = std::io::stdin();
        if !stdin.is_terminal() || rustix::termios::tcgetpgrp(&stdin) == Ok(rustix::process::getpgrp()) {
            options.input = stdin.as_fd().try_clone_to_owned().ok().map(Into::into);
        }
        Ok(options)
    }
}
