//! `simuboost repair`: rebuilds what can be rebuilt of a damaged run.

use crate::Status;
use crate::args::RunArg;
use crate::show::{Output, tables};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// Let a run that you did not record name files of this host
    #[arg(long)]
    trust: bool,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let run = args.run.open()?.with_trust(args.trust);
    let repair = run.repair()?;
    let problems = run.verify()?;
    let kept: Vec<_> = run.list()?.checkpoints.iter().map(|checkpoint| checkpoint.index).collect();
    let names = |packs: &[PathBuf]| packs.iter().map(|pack| pack.display().to_string()).collect::<Vec<_>>();
    let restored = names(&repair.restored);
    let salvaged = names(&repair.salvaged);
    let document = json!({
        "ok": problems.is_empty(), "restored": restored, "salvaged": salvaged, "lost": repair.lost, "kept": kept,
        "problems": problems,
    });
    output.print(&document, || {
        let restored = restored.iter().map(|pack| format!("{pack}: rebuilt exactly\n"));
        let salvaged = salvaged.iter().map(|pack| format!("{pack}: replaced by what was left of it\n"));
        let totals = format!("Lost {} and kept {}.\n", tables::numbers(&repair.lost), tables::numbers(&kept));
        restored.chain(salvaged).chain([totals, tables::problems(&problems)]).collect()
    })?;
    Ok(if problems.is_empty() { Status::Done } else { Status::Failed })
}
