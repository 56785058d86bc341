use crate::Status;
use crate::args::RunArg;
use crate::show::Output;
use indicatif::HumanBytes;
use serde_json::json;
use simuboost_engine::{CheckpointId, Export};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("parts").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// The checkpoint's number
    checkpoint: u32,
    /// Write its RAM, without the PCI hole
    #[arg(long, value_name = "FILE", group = "parts")]
    ram: Option<PathBuf>,
    /// Write its disk as a raw image
    #[arg(long, value_name = "FILE", group = "parts")]
    disk: Option<PathBuf>,
    /// Write the pages and disk blocks that differ from the checkpoint before it, end to end
    #[arg(long, value_name = "FILE", group = "parts")]
    dirty: Option<PathBuf>,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let run = args.run.open()?;
    let (mut document, mut text) = (json!({"checkpoint": args.checkpoint}), String::new());
    for (name, what, path) in
        [("ram", Export::Ram, args.ram), ("disk", Export::Disk, args.disk), ("dirty", Export::Dirty, args.dirty)]
    {
        let Some(path) = path else { continue };
        let bytes = run.export(CheckpointId(args.checkpoint), what, &path)?;
        document[name] = json!({"path": path.to_string_lossy(), "bytes": bytes});
        // A pipe may be standard output itself.
        if path.is_file() {
            text += &format!("Wrote {} to {}\n", HumanBytes(bytes), path.display());
        }
    }
    output.print(&document, || text)?;
    Ok(Status::Done)
}
