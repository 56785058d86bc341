//! `simuboost setup`: installs a QEMU and the parts of guests for this user.

use crate::Status;
use crate::show::{self, Output};
use simuboost_engine::Arch;
use simuboost_setup::{DEFAULT_MIRROR, Options, Source, install};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// For guests of this architecture: x86_64, aarch64 or riscv64 [default: this host's]
    #[arg(long)]
    arch: Option<Arch>,
    /// The mirror of Debian to download from
    #[arg(long, value_name = "URL", default_value = DEFAULT_MIRROR)]
    mirror: String,
    /// Also save the downloads in this file, for a machine without a network
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Install from such a file instead of downloading
    #[arg(long, value_name = "FILE", conflicts_with_all = ["mirror", "save"])]
    from: Option<PathBuf>,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let source = args.from.map_or(Source::Mirror(args.mirror), Source::Saved);
    let mut options = Options::new(args.arch.unwrap_or_else(Arch::host), source);
    options.save = args.save;
    let directory = install(&options, &show::say)?.display().to_string();
    output.print(&serde_json::json!({"directory": directory}), || {
        format!("Installed in {directory}. `simuboost doctor` shows what this machine can do.\n")
    })?;
    Ok(Status::Done)
}
