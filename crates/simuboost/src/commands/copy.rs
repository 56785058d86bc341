//! `simuboost copy`: sends what another location lacks of a run.

use crate::Status;
use crate::args::{RunArg, location};
use crate::show::{Output, Progress};
use indicatif::HumanBytes;
use simuboost_cluster::{Copied, Location};
use simuboost_engine::Event;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    from: RunArg,
    /// A directory or s3://BUCKET/NAME that is new, empty, or holds an earlier copy
    #[arg(value_parser = location())]
    to: Location,
    /// Let a run that you did not record name a base image on this host
    #[arg(long)]
    trust: bool,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let source = args.from.source(args.trust)?;
    let progress = Progress::start(output, None)?;
    progress.context.report(Event::Preparing("copying"));
    let copied = source.copy_to(&args.to, &progress.context)?;
    drop(progress);
    output.print(&copied, || summary(&copied, &args.to))?;
    Ok(Status::Done)
}

pub(super) fn summary(copied: &Copied, to: &Location) -> String {
    let Copied { files, bytes, checkpoints, .. } = *copied;
    format!("{to} has {checkpoints} checkpoints; sent {files} files, {}.\n", HumanBytes(bytes))
}
