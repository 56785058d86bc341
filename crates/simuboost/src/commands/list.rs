//! `simuboost list`: shows a run's checkpoints and totals.

use crate::Status;
use crate::args::{RunArg, usage};
use crate::show::{Output, tables};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// Show the files of the recording's host that the run holds, instead of its checkpoints
    #[arg(long)]
    host_files: bool,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let run = args.run.source(false)?.run;
    if args.host_files {
        if run.description.host_view.is_none() {
            return Err(
                usage("--host-files is for a command that saw the host; this run holds all of its root.img").into()
            );
        }
        let files = run.host_files()?;
        output.print(&serde_json::json!({"host_files": files}), || tables::host_files(&files))?;
        return Ok(Status::Done);
    }
    let listing = run.list()?;
    output.print(&listing, || {
        let text = [tables::checkpoints, tables::savings, tables::recording].map(|table| table(&listing)).join("\n");
        let has_view = run.description.host_view.is_some();
        text + if has_view { "It holds files of its host; `list --host-files` shows which.\n" } else { "" }
    })?;
    Ok(Status::Done)
}
