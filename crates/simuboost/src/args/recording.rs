//! The options that say how to record: the mode, the checkpoints and the output.

use super::guest::GuestArgs;
use super::topology::Workload;
use super::{HostArgs, NetworkArgs, units, usage};
use crate::commands::prune::RetentionArgs;
use clap::ValueEnum;
use simuboost_engine::{Accelerator, Error, GuestSource, Interval, RecordOptions, TrackerKind};
use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::PathBuf;

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// QEMU's record/replay: one vCPU, and every interval provably repeats the recording
    Exact,
    /// KVM or multi-threaded TCG: any number of vCPUs, and results are estimates
    Fast,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Accel {
    /// KVM if it can boot Linux here
    Auto,
    /// The host's processor
    Kvm,
    /// QEMU's emulator, with a thread for each vCPU
    Tcg,
}

impl Accel {
    pub fn accelerator(self) -> Option<Accelerator> {
        match self {
            Self::Auto => None,
            Self::Kvm => Some(Accelerator::Kvm),
            Self::Tcg => Some(Accelerator::Threads),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Activation {
    /// As soon as it is copied
    Early,
    /// At the next cut
    Late,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tracker {
    /// The first of the others that works here
    Auto,
    /// The kernel logs writes, and pages are copied before the cut (Linux 6.7)
    Log,
    /// The cut only protects, and pages are copied after it (needs /dev/userfaultfd)
    Cow,
    /// KVM logs writes, and pages are copied after the cut (needs KVM and /dev/userfaultfd)
    Kvm,
    /// All of RAM is compared during the cut
    Compare,
}

/// When and how checkpoints are taken.
#[derive(clap::Args)]
pub struct CheckpointingArgs {
    /// Host time between checkpoints, auto, or never [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Interval>,
    /// Take checkpoints only between the guest's lines simuboost:begin and simuboost:end, or from `control start` on
    #[arg(long)]
    roi: bool,
    /// How to find the pages that the guest wrote [default: auto]
    #[arg(long, value_enum)]
    tracker: Option<Tracker>,
    /// When the kvm tracker lets a page go back from write-protection to logging [default: early]
    #[arg(long, value_enum)]
    activation: Option<Activation>,
    /// Memory for pages that wait to be stored; the guest slows down when it is full [default: a quarter of guest
    /// RAM, from 128M to 1G]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    buffer: Option<u64>,
    #[command(flatten)]
    retention: RetentionArgs,
}

#[derive(clap::Args)]
pub struct RecordingArgs {
    /// The new run's directory
    #[arg(short, long, value_name = "RUN")]
    output: PathBuf,
    /// How to record
    #[arg(long, value_enum, default_value = "exact")]
    mode: Mode,
    /// What runs the guest in fast mode
    #[arg(long, value_enum, default_value = "auto")]
    accel: Accel,
    #[command(flatten)]
    checkpointing: CheckpointingArgs,
    #[command(flatten)]
    guest: GuestArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

fn interval(text: &str) -> Result<Interval, String> {
    match text {
        "auto" => Ok(Interval::Auto),
        "never" => Ok(Interval::Never),
        time => units::duration(time).map(Interval::Every),
    }
}

/// Standard input, unless reading the terminal from the background would stop this process.
pub fn standard_input() -> Option<File> {
    let stdin = std::io::stdin();
    let readable = !stdin.is_terminal() || rustix::termios::tcgetpgrp(&stdin) == Ok(rustix::process::getpgrp());
    stdin.as_fd().try_clone_to_owned().ok().filter(|_| readable).map(Into::into)
}

impl CheckpointingArgs {
    pub fn any_given(&self) -> bool {
        let Self { interval, roi, tracker, activation, buffer, retention } = self;
        let keeps_all = retention.resolve() == simuboost_engine::Retention::default();
        interval.is_some() || *roi || tracker.is_some() || activation.is_some() || buffer.is_some() || !keeps_all
    }

    pub fn apply(self, options: &mut RecordOptions) -> Result<(), Error> {
        options.interval = self.interval.unwrap_or(options.interval);
        options.region = self.roi;
        options.buffer_bytes = self.buffer;
        options.retention = self.retention.resolve();
        options.tracker = match self.tracker.unwrap_or(Tracker::Auto) {
            Tracker::Auto => None,
            Tracker::Log => Some(TrackerKind::Log),
            Tracker::Cow => Some(TrackerKind::Cow),
            Tracker::Kvm => Some(TrackerKind::Kvm),
            Tracker::Compare => Some(TrackerKind::Compare),
        };
        options.activation = match self.activation {
            Some(_) if options.tracker != Some(TrackerKind::Kvm) => {
                return Err(usage("--activation is for --tracker kvm"));
            }
            Some(Activation::Late) => simuboost_engine::Activation::Late,
            Some(Activation::Early) | None => simuboost_engine::Activation::Early,
        };
        Ok(())
    }
}

impl RecordingArgs {
    pub fn resolve(self, qemu: Option<PathBuf>, hosts: Option<HostArgs>) -> Result<RecordOptions, Error> {
        let Workload { guest, machine, duration, mut uplinks } = self.guest.resolve()?;
        let mut options = RecordOptions::new(guest, machine, self.output);
        options.qemu = qemu;
        options.duration = duration;
        options.input = standard_input();
        options.network = self.network.resolve(hosts, None)?;
        if let GuestSource::Group(group) = &options.guest {
            let named = |name: &Option<String>| name.clone().unwrap_or_else(|| group.networks[0].name.clone());
            uplinks.retain(|(name, _)| options.network.uplinks.iter().all(|(given, _)| named(given) != named(name)));
            options.network.uplinks.append(&mut uplinks);
        }
        options.mode = match self.mode {
            Mode::Exact if self.accel != Accel::Auto => return Err(usage("--accel is for --mode fast")),
            Mode::Exact => simuboost_engine::Mode::Exact,
            Mode::Fast => simuboost_engine::Mode::Fast(self.accel.accelerator()),
        };
        self.checkpointing.apply(&mut options).map(|()| options)
    }
}
