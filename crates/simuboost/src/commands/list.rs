use crate::Status;
use crate::show::{Output, tables};
use simuboost_engine::Run;

#[derive(clap::Args)]
pub struct Args {
    /// The run's directory
    run: std::path::PathBuf,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let listing = Run::open(&args.run)?.list()?;
    output.print(&listing, || {
        [tables::checkpoints, tables::savings, tables::recording].map(|table| table(&listing)).join("\n")
    })?;
    Ok(Status::Done)
}
