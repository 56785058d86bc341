use crate::Status;
use crate::args::{HostArgs, QemuArg, RecordingArgs, StoreArg, usage};
use crate::show::{Output, Progress, tables};
use simuboost_cluster::{Location, Upload};
use simuboost_engine::{Context, Error, Event, RecordOptions, Run};
use std::sync::Arc;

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
    let progress = Progress::start(output, Some(&options))?;
    let upload = start_upload(&mut options, args.store.store, false, &progress.context)?;
    let run = simuboost_engine::record(options, &progress.context)?;
    let uploaded = finish_upload(upload, &run, &progress.context)?;
    drop(progress);
    let listing = run.list()?;
    output.print(&listing, || format!("\n{}{uploaded}", tables::recording(&listing)))?;
    Ok(super::recording_status(&listing))
}

/// For `--store`, for an `-o` in S3, or to make the run's own directory a store.
pub(super) fn start_upload(
    options: &mut RecordOptions,
    store: Option<Location>,
    as_store: bool,
    context: &Context,
) -> Result<Option<Arc<Upload>>, Error> {
    let output = Location::parse(options.output.as_os_str()).map_err(usage)?;
    let to = match (store, &output) {
        (Some(_), Location::S3 { .. }) => return Err(usage("with --store, -o must be a directory")),
        (Some(store), _) => store,
        (None, Location::Directory(_)) if !as_store => return Ok(None),
        (None, _) => output.clone(),
    };
    let (upload, dir) = Upload::behind(&output, &to, context)?;
    options.output = dir;
    Ok(Some(Arc::new(upload)))
}

/// Gives a line for the user.
pub(super) fn finish_upload(upload: Option<Arc<Upload>>, run: &Run, context: &Context) -> Result<String, Error> {
    let Some(upload) = upload else { return Ok(String::new()) };
    context.report(Event::Preparing("uploading the rest"));
    Ok(super::copy::summary(&upload.finish(run.dir())?, &upload.location))
}
