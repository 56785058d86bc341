//! `simuboost record`: records a guest, to simulate later.

use super::outputs::Outputs;
use super::upload::RunUpload;
use crate::Status;
use crate::args::{HostArgs, QemuArg, RecordingArgs, StoreArg};
use crate::show::{Output, Progress, tables};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    recording: RecordingArgs,
    #[command(flatten)]
    hosts: HostArgs,
    #[command(flatten)]
    store: StoreArg,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let mut options = args.recording.resolve(args.qemu.qemu, Some(args.hosts))?;
    let named = options.output.clone();
    let progress = Progress::start(output, Some(&options))?;
    let upload = RunUpload::behind(&mut options, args.store.destination(), &progress.context)?;
    let run = simuboost_engine::record(options, &progress.context)?;
    let outputs = Outputs::of(&run, &named);
    let uploaded = upload.finish(&run, &progress.context)?;
    drop(progress);
    let listing = run.list()?;
    let document = outputs.add_to(serde_json::json!(listing));
    output.print(&document, || format!("\n{}{}{uploaded}", tables::recording(&listing), outputs.text()))?;
    Ok(super::recording_status(&listing))
}
