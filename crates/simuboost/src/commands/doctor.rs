//! `simuboost doctor`: says what this host can do, and how to fix what it cannot.

use crate::Status;
use crate::args::QemuArg;
use crate::show::Output;
use simuboost_engine::Arch;
use simuboost_engine::doctor::{Check, diagnose};

#[derive(clap::Args)]
pub struct Args {
    /// For guests of this architecture: x86_64, aarch64 or riscv64 [default: this host's]
    #[arg(long)]
    arch: Option<Arch>,
    #[command(flatten)]
    qemu: QemuArg,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let diagnosis = diagnose(args.qemu.qemu.as_deref(), args.arch.unwrap_or_else(Arch::host));
    output.print(&diagnosis, || {
        let line = |check: &Check| {
            let verdict = match (check.ok, check.required) {
                (true, _) => "ok",
                (false, true) => "MISSING",
                (false, false) => "absent",
            };
            format!("{verdict:<8} {:<14} {}\n", check.name, check.detail)
        };
        let verdict = if diagnosis.ok {
            format!(
                "This machine can record with the {} tracker and simulate on {} processors.",
                diagnosis.tracker, diagnosis.processors
            )
        } else {
            "Fix what is MISSING first.".into()
        };
        format!("{}\n{verdict}\n", diagnosis.checks.iter().map(line).collect::<String>())
    })?;
    Ok(if diagnosis.ok { Status::Done } else { Status::Failed })
}
