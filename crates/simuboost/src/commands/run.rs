//! `simuboost run`: records a guest and simulates it at the same time.

use super::outputs::Outputs;
use super::upload::RunUpload;
use crate::Status;
use crate::args::{AnalysisArgs, ClusterArgs, QemuArg, RecordingArgs, ReplayArgs, StoreArg};
use crate::show::{Output, Progress, tables};
use serde_json::Value;
use simuboost_engine::SimulateOptions;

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
    let workers = args.replay.jobs;
    let destination = args.cluster.destination(args.store)?;
    let mut simulate = args.replay.resolve(args.analyses, args.qemu.qemu.clone())?;
    let mut record = args.recording.resolve(args.qemu.qemu, None)?;
    simulate.jobs = workers.unwrap_or_else(|| SimulateOptions::default_jobs(record.machine.memory_bytes));
    let named = record.output.clone();
    let progress = Progress::start(output, Some(&record))?;
    let mut upload = RunUpload::behind(&mut record, destination, &progress.context)?;
    args.cluster.apply(&mut simulate, workers, None, upload.running.as_ref())?;
    let (run, simulation) = simuboost_engine::record_and_simulate(record, &simulate, &progress.context)?;
    if !simulation.complete {
        upload.keep_all_checkpoints();
    }
    let outputs = Outputs::of(&run, &named);
    let uploaded = upload.finish(&run, &progress.context)?;
    drop(progress);
    let listing = run.list()?;
    let mut document = serde_json::json!(simulation);
    join(&mut document, outputs.add_to(serde_json::json!(listing)));
    output.print(&document, || {
        format!("\n{}{}{uploaded}{}", tables::recording(&listing), outputs.text(), tables::simulation(&simulation))
    })?;
    Ok(if simulation.complete {
        super::recording_status(&listing)
    } else {
        super::simulate::failure(&simulation, output)
    })
}

/// Both documents describe each machine of a group, so those are joined too.
fn join(document: &mut Value, more: Value) {
    match (document, more) {
        (Value::Object(fields), Value::Object(more)) => {
            more.into_iter().for_each(|(name, value)| join(fields.entry(name).or_insert(Value::Null), value));
        }
        (Value::Array(items), Value::Array(more)) => {
            items.iter_mut().zip(more).for_each(|(item, more)| join(item, more))
        }
        (document, more) => *document = more,
    }
}
