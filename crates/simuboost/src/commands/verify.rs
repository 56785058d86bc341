//! `simuboost verify`: checks a run's files, and optionally replays it.

use crate::Status;
use crate::args::{AnalysisArgs, QemuArg, ReplayArgs, RunArg};
use crate::show::{Output, Progress, tables};
use serde::Serialize;
use simuboost_engine::{IntervalReport, Problem};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// Also replay every interval and compare it with the next checkpoint, or in fast mode with its first pass
    #[arg(long)]
    replay: bool,
    /// Let a run that you did not record name files of this host, and pass on its --qemu-arg arguments
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    qemu: QemuArg,
    #[command(flatten)]
    how: ReplayArgs,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Verification<'a> {
    ok: bool,
    problems: &'a [Problem],
    /// With `--replay`.
    intervals: Option<&'a [IntervalReport]>,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let (run, problems) = match args.run.open().map(|run| run.with_trust(args.trust)) {
        Ok(run) => run.verify().map(|problems| (Some(run), problems))?,
        Err(error) => (None, vec![Problem::of_opening(&error).ok_or(error)?]),
    };
    let mut replayed = None;
    if let Some(run) = run.filter(|_| args.replay && problems.is_empty()) {
        if !run.is_exact() && run.machines().iter().any(|machine| machine.description.machine.cpus > 1) {
            return Err(crate::args::usage("fast mode with several vCPUs has no log for --replay").into());
        }
        let mut options = args.how.resolve(AnalysisArgs::default(), args.qemu.qemu)?;
        options.keep = false;
        options.trust = args.trust;
        replayed = Some(simuboost_engine::simulate(&run, &options, &Progress::start(output, None)?.context)?);
    }
    let ok = problems.is_empty() && replayed.as_ref().is_none_or(|replayed| replayed.complete);
    let intervals = replayed.as_ref().map(|replayed| &replayed.intervals[..]);
    output.print(&Verification { ok, problems: &problems, intervals }, || {
        tables::problems(&problems) + &replayed.as_ref().map(tables::simulation).unwrap_or_default()
    })?;
    Ok(if ok { Status::Done } else { Status::Failed })
}
