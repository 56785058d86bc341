use crate::Status;
use crate::args::{AnalysisArgs, QemuArg, ReplayArgs, RunArg};
use crate::show::{Output, Progress, tables};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// Also replay every interval and compare it with the next checkpoint
    #[arg(long)]
    replay: bool,
    /// Pass on the --qemu-arg arguments that the run holds
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    how: ReplayArgs,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let run = args.run.open()?;
    let problems = run.verify()?;
    let mut replayed = None;
    if args.replay && problems.is_empty() {
        let mut options = args.how.resolve(AnalysisArgs::default(), args.qemu.qemu)?;
        (options.keep, options.trust) = (false, args.trust);
        replayed = Some(simuboost_engine::simulate(&run, &options, &Progress::start(output, None)?.context)?);
    }
    let ok = problems.is_empty() && replayed.as_ref().is_none_or(|replayed| replayed.complete);
    let intervals = replayed.as_ref().map(|replayed| &replayed.intervals);
    output.print(&json!({"ok": ok, "problems": problems, "intervals": intervals}), || {
        let mut text: String = problems
            .iter()
            .map(|found| match found.checkpoints.as_slice() {
                [] => format!("{}: {}\n", found.file, found.problem),
                [only] => format!("{}: {} (affects checkpoint {only})\n", found.file, found.problem),
                all @ [first, .., last] => {
                    format!(
                        "{}: {} (affects {} checkpoints, from {first} to {last})\n",
                        found.file,
                        found.problem,
                        all.len()
                    )
                }
            })
            .collect();
        text += if problems.is_empty() { "Every file of the run is intact.\n" } else { "The run is damaged.\n" };
        text + &replayed.as_ref().map(tables::simulation).unwrap_or_default()
    })?;
    Ok(if ok { Status::Done } else { Status::Failed })
}
