use crate::Status;
use crate::args::{QemuArg, RecordingArgs};
use crate::show::{Output, Progress, tables};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    recording: RecordingArgs,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let options = args.recording.resolve(args.qemu.qemu)?;
    let progress = Progress::start(output, Some(&options))?;
    let listing = simuboost_engine::record(options, &progress.context)?.list()?;
    drop(progress);
    output.print(&listing, || format!("\n{}", tables::recording(&listing)))?;
    Ok(super::recording_status(&listing))
}
