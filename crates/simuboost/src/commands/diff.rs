//! `simuboost diff`: lists what changed between two checkpoints.

use crate::Status;
use crate::show::{Output, tables};
use indicatif::HumanBytes;
use simuboost_engine::{Difference, Run};

#[derive(clap::Args)]
pub struct Args {
    /// The run's directory
    run: std::path::PathBuf,
    /// The first checkpoint's number or name
    from: String,
    /// The second
    to: String,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<Status> {
    let run = Run::open(&args.run)?;
    let difference = run.diff(run.resolve(&args.from)?, run.resolve(&args.to)?)?;
    output.print(&difference, || text(&difference))?;
    Ok(Status::Done)
}

fn text(difference: &Difference) -> String {
    let Difference { from, to, instructions, ram, firmware, disk, registers, .. } = difference;
    let mut text = String::new();
    for (name, changes) in [("ram", ram), ("firmware", firmware), ("disk", disk)] {
        for range in &changes.ranges {
            let start = range.address.unwrap_or(range.offset);
            text += &format!("{name:<9} {start:#012x}..{:#012x}  {}\n", start + range.bytes, HumanBytes(range.bytes));
        }
    }
    if registers.is_none() {
        text += "The registers were not compared, because this QEMU saves them in an unknown form.\n";
    }
    for register in registers.iter().flatten() {
        text +=
            &format!("{:<9} {} {} -> {}\n", format!("cpu{}", register.cpu), register.name, register.from, register.to);
    }
    text + &format!(
        "Checkpoints {from} and {to} are {} apart, and differ in {} pages of RAM and {} disk blocks.\n",
        if from == to { "0 instructions".into() } else { tables::instructions(*instructions) },
        ram.pages,
        disk.pages
    )
}
