//! `simuboost control`: sends one request to a recorder on this host.

use crate::Status;
use crate::show::Output;
use simuboost_engine::{Checkpointing, Request};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The directory that is being recorded into, on this host
    run: PathBuf,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say whether it takes checkpoints, and which is the newest; the default
    Status,
    /// Take a checkpoint now, and more at every interval
    Start,
    /// Take a checkpoint now, and then none; the guest runs on
    Stop,
    /// Take a checkpoint now, and wait until it is durable
    Checkpoint {
        /// A name by which other verbs find it
        name: Option<String>,
    },
    /// Take the last checkpoint
    End,
    /// Save the screen of a guest that has --vga
    Screenshot {
        /// The PPM image to write
        file: PathBuf,
    },
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let request = match &args.action {
        None | Some(Action::Status) => Request::Status,
        Some(Action::Start) => Request::Start,
        Some(Action::Stop) => Request::Stop,
        Some(Action::Checkpoint { name }) => Request::Checkpoint(name.clone()),
        Some(Action::End) => Request::End,
        Some(Action::Screenshot { .. }) => Request::Screenshot,
    };
    let status = simuboost_engine::control(&args.run, &request)?;
    if let Some(Action::Screenshot { file }) = &args.action {
        std::fs::write(file, &status.screen).map_err(|error| anyhow::anyhow!("cannot write {file:?}: {error}"))?;
    }
    output.print(&status, || {
        let doing = match status.checkpointing {
            Checkpointing::Waiting => "is waiting for the region of interest",
            Checkpointing::Started => "is taking checkpoints",
            Checkpointing::Stopped => "has stopped taking checkpoints",
            _ => "has ended the recording",
        };
        let newest =
            status.checkpoint.map(|id| format!("; after {:.1} s, the newest is checkpoint {id}", status.seconds));
        format!("Process {} {doing}{}.\n", status.pid, newest.unwrap_or_default())
    })?;
    Ok(Status::Done)
}
