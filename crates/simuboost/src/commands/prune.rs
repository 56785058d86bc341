//! `simuboost prune`: removes old checkpoints.

mod retention;

pub use retention::RetentionArgs;

use crate::Status;
use crate::args::usage;
use crate::show::{Output, tables};
use indicatif::HumanBytes;
use simuboost_engine::{Pruned, Retention};

#[derive(clap::Args)]
pub struct Args {
    /// The run's directory
    run: std::path::PathBuf,
    #[command(flatten)]
    retention: RetentionArgs,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let retention = args.retention.resolve();
    if retention.keeps_all() {
        return Err(usage("say what to keep, with --keep-last, --keep-within or --max-size").into());
    }
    let pruned = simuboost_engine::prune(&args.run, &retention, args.dry_run)?;
    output.print(&pruned, || summary(&pruned, &retention))?;
    Ok(Status::Done)
}

fn summary(pruned: &Pruned, retention: &Retention) -> String {
    let removed = tables::numbers(&pruned.removed);
    let kept = tables::numbers(&pruned.kept);
    let before = HumanBytes(pruned.bytes_before);
    let after = HumanBytes(pruned.bytes_after);
    let mut text = if pruned.dry_run {
        format!("Would remove {removed} and keep {kept}, in about {after} instead of {before}.\n")
    } else {
        format!("Removed {removed} and kept {kept}, in {after} instead of {before}.\n")
    };
    if !pruned.kept_for_name.is_empty() {
        let named = tables::numbers(&pruned.kept_for_name);
        text += &format!("A name keeps {named}; --prune-named removes named checkpoints too.\n");
    }
    if let Some(id) = pruned.in_use {
        text += &format!("Checkpoint {id} is in use, so it stays, with all after it.\n");
    } else if pruned.kept.len() == 1 && retention.max_bytes.is_some_and(|max| pruned.bytes_after > max) {
        text += "The newest checkpoint always stays, though it alone is larger than --max-size.\n";
    }
    text
}
