//! The `simuboost` command line: one file for each verb, and no logic.
#![forbid(unsafe_code)]

mod args;
mod commands;
mod show;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use show::Output;
use std::process::ExitCode;

/// Exact parallel full-system simulation on stock QEMU.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  simuboost run --analysis cache -o sort.run -- sort /etc/passwd\n\n\
                  Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but the guest's command failed."
)]
struct Cli {
    /// Print one JSON document; progress and the guest's output go to standard error
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    verbose: show::log::Verbose,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Record a guest and simulate it at the same time
    Run(commands::run::Args),
    /// Record a guest, to simulate later
    Record(commands::record::Args),
    /// Simulate a run's intervals under analyses
    Simulate(commands::simulate::Args),
    /// Run a guest from a checkpoint, or step through a run with gdb
    Restore(commands::restore::Args),
    /// Steer a recording from another terminal
    Control(commands::control::Args),
    /// Show a run's checkpoints
    List(commands::list::Args),
    /// Check every file that a run needs
    Verify(commands::verify::Args),
    /// Rebuild what can be rebuilt of a damaged run, and keep every checkpoint that is intact
    Repair(commands::repair::Args),
    /// Remove a run's old checkpoints, and free their space
    Prune(commands::prune::Args),
    /// Write a checkpoint's RAM or disk to a file, or fetch its guest's files
    Export(commands::export::Args),
    /// List what changed between two checkpoints
    Diff(commands::diff::Args),
    /// Read the trace of a run
    Trace(commands::trace::Args),
    /// Print what a run's processes did: their lives, system calls and files
    Events(commands::events::Args),
    /// Find text or bytes in RAM and on disk, over all checkpoints
    Search(commands::search::Args),
    /// Put the results of two runs side by side
    Compare(commands::compare::Args),
    /// Choose a run's simulation points, and write a weighted ChampSim trace of each
    Simpoints(commands::simpoints::Args),
    /// Write the header for plugins and an example into a directory, and build the example
    Plugin(commands::plugin::Args),
    /// Write a run's results as one HTML page
    Report(commands::report::Args),
    /// Predict the best interval length, the workers worth using and the speedup
    Plan(commands::plan::Args),
    /// Say what this machine can do, and how to fix what it cannot
    Doctor(commands::doctor::Args),
    /// Install a QEMU, a kernel and busybox for this user, without root
    Setup(commands::setup::Args),
    /// Copy a run between directories and S3 stores, sending only what is missing
    Copy(commands::copy::Args),
    /// Write man pages, and completions for bash, zsh and fish
    Manual(commands::manual::Args),
    /// Simulate intervals on a cluster node; the jobs of `--on slurm` run this
    #[command(hide = true)]
    Node(commands::node::Args),
}

/// The exit status.
#[derive(Clone, Copy)]
enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    GuestFailed = 3,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    raise_limit_of_open_files();
    let outcome = show::log::start(&cli.verbose).and_then(|()| run(cli.verb, output));
    let mut status = outcome.unwrap_or_else(|error| report_failure(&error, output));
    if let Err(error) = show::check_guest_output() {
        show::say(&error.to_string());
        status = Status::Failed;
    }
    show::flush_messages();
    ExitCode::from(status as u8)
}

/// Each worker takes about twenty, so the usual soft limit of 1,024 would not do for a large machine.
fn raise_limit_of_open_files() {
    let limit = getrlimit(Resource::Nofile);
    // If this fails and the limit then binds, the error names it.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn run(verb: Verb, output: Output) -> anyhow::Result<Status> {
    match verb {
        Verb::Run(args) => commands::run::run(args, output),
        Verb::Record(args) => commands::record::run(args, output),
        Verb::Simulate(args) => commands::simulate::run(args, output),
        Verb::Restore(args) => commands::restore::run(args, output),
        Verb::Control(args) => commands::control::run(&args, output),
        Verb::List(args) => commands::list::run(args, output),
        Verb::Verify(args) => commands::verify::run(args, output),
        Verb::Repair(args) => commands::repair::run(args, output),
        Verb::Prune(args) => commands::prune::run(&args, output),
        Verb::Export(args) => commands::export::run(args, output),
        Verb::Diff(args) => commands::diff::run(&args, output),
        Verb::Trace(args) => commands::trace::run(&args, output),
        Verb::Events(args) => commands::events::run(args, output),
        Verb::Search(args) => commands::search::run(&args, output),
        Verb::Compare(args) => commands::compare::run(&args, output),
        Verb::Simpoints(args) => commands::simpoints::run(args, output),
        Verb::Plugin(args) => commands::plugin::run(&args, output),
        Verb::Report(args) => commands::report::run(args, output),
        Verb::Plan(args) => commands::plan::run(&args, output),
        Verb::Doctor(args) => commands::doctor::run(&args, output),
        Verb::Setup(args) => commands::setup::run(args, output),
        Verb::Copy(args) => commands::copy::run(args, output),
        Verb::Manual(args) => commands::manual::run(&args, Cli::command(), output),
        Verb::Node(args) => commands::node::run(args, output),
    }
}

fn report_failure(error: &anyhow::Error, output: Output) -> Status {
    show::say(&error.to_string());
    // If this cannot be written either, the message and the exit status still tell of the failure.
    let _ = output.print(&serde_json::json!({"error": error.to_string()}), String::new);
    match error.downcast_ref() {
        Some(simuboost_engine::Error::Usage(_)) => Status::Usage,
        _ => Status::Failed,
    }
}
