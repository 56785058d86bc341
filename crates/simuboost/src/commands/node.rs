//! `simuboost node`: what a Slurm job runs. Users do not type it.

use crate::Status;
use crate::show::{Output, Progress};

#[derive(clap::Args)]
pub struct Args {
    /// The file with the key and the submitting host's addresses
    key_file: std::path::PathBuf,
    /// Replays at a time
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4096))]
    workers: u32,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    simuboost_cluster::serve(&args.key_file, args.workers, &Progress::start(output, None)?.context)?;
    output.print(&serde_json::json!({}), String::new)?;
    Ok(Status::Done)
}
