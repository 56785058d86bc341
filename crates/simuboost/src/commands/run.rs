use super::record::{finish_upload, start_upload};
use crate::Status;
use crate::args::{AnalysisArgs, ClusterArgs, QemuArg, RecordingArgs, ReplayArgs, StoreArg};
use crate::show::{Output, Progress, tables};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    recording: RecordingArgs,
    #[command(flatten)]
    analyses: AnalysisArgs,
    #[command(flatten)]
    replay: ReplayArgs,
    #[command(flatten)]
    cluster: Box<ClusterArgs>,
    #[command(flatten)]
    store: StoreArg,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let (workers, as_store) = (args.replay.jobs, args.cluster.reads_store(false)?);
    let mut simulate = args.replay.resolve(args.analyses, args.qemu.qemu.clone())?;
    let mut record = args.recording.resolve(args.qemu.qemu, None)?;
    let progress = Progress::start(output, Some(&record))?;
    let upload = start_upload(&mut record, args.store.store, as_store, &progress.context)?;
    args.cluster.apply(&mut simulate, workers, None, upload.as_ref())?;
    let (run, simulation) = simuboost_engine::record_and_simulate(record, &simulate, &progress.context)?;
    let uploaded = finish_upload(upload, &run, &progress.context)?;
    drop(progress);
    let listing = run.list()?;
    let mut document = serde_json::json!(simulation);
    if let (Some(document), serde_json::Value::Object(recording)) =
        (document.as_object_mut(), serde_json::json!(listing))
    {
        document.extend(recording);
    }
    output.print(&document, || {
        format!("\n{}{uploaded}{}", tables::recording(&listing), tables::simulation(&simulation))
    })?;
    Ok(if simulation.complete {
        super::recording_status(&listing)
    } else {
        super::simulate::failure(&simulation, output)
    })
}
