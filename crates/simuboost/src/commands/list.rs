//! `simuboost list`: shows a run's checkpoints and totals.

use crate::Status;
use crate::args::RunArg;
use crate::show::{Output, tables};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let listing = args.run.source(false)?.run.list()?;
    output.print(&listing, || {
        [tables::checkpoints, tables::savings, tables::recording].map(|table| table(&listing)).join("\n")
    })?;
    Ok(Status::Done)
}
