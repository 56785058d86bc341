use crate::Status;
use crate::args::{AnalysisArgs, QemuArg, RecordingArgs, ReplayArgs};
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
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let simulate = args.replay.resolve(args.analyses, args.qemu.qemu.clone())?;
    let record = args.recording.resolve(args.qemu.qemu)?;
    let progress = Progress::start(output, Some(&record))?;
    let (run, simulation) = simuboost_engine::record_and_simulate(record, &simulate, &progress.context)?;
    drop(progress);
    let listing = run.list()?;
    let mut document = serde_json::json!(simulation);
    if let (Some(document), serde_json::Value::Object(recording)) =
        (document.as_object_mut(), serde_json::json!(listing))
    {
        document.extend(recording);
    }
    output.print(&document, || format!("\n{}{}", tables::recording(&listing), tables::simulation(&simulation)))?;
    Ok(if simulation.complete {
        super::recording_status(&listing)
    } else {
        super::simulate::failure(&simulation, output)
    })
}
