//! `simuboost export`: writes a checkpoint's RAM or disk to a file, or fetches its guest's files.

use crate::Status;
use crate::args::{QemuArg, RunArg};
use crate::show::{Output, Progress, TerminalUse, tables};
use indicatif::HumanBytes;
use serde_json::json;
use simuboost_engine::{Export, GuestFile, GuestFiles};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiskFormat {
    /// The disk's bytes, as they are
    Raw,
    /// QEMU's format, with no backing file
    Qcow2,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("parts").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// The checkpoint's number or name, or last
    checkpoint: String,
    /// Write its RAM, without the PCI hole
    #[arg(long, value_name = "FILE", group = "parts")]
    ram: Option<PathBuf>,
    /// Write its RAM and general registers as an ELF core for gdb, with physical addresses
    #[arg(long, value_name = "FILE", group = "parts")]
    core: Option<PathBuf>,
    /// Give the core the virtual addresses of the running process and kernel instead
    #[arg(long, requires = "core")]
    paging: bool,
    /// Write its disk
    #[arg(long, value_name = "FILE", group = "parts")]
    disk: Option<PathBuf>,
    /// The format of --disk [default: qcow2 if FILE ends in .qcow2, else raw]
    #[arg(long, value_name = "FORMAT", value_enum, requires = "disk")]
    disk_format: Option<DiskFormat>,
    /// Write the pages and disk blocks that differ from the checkpoint before it, end to end
    #[arg(long, value_name = "FILE", group = "parts")]
    dirty: Option<PathBuf>,
    /// Write the files that the command had created or changed under its directory to DIR, or else those at PATHS
    #[arg(long, value_name = "DIR", group = "parts")]
    files: Option<PathBuf>,
    /// For --files: files and trees in the guest
    #[arg(requires = "files")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    qemu: QemuArg,
    /// Let a run that you did not record name files of this host
    #[arg(long)]
    trust: bool,
}

pub fn run(args: Args, output: Output) -> anyhow::Result<Status> {
    let source = args.run.source(args.trust)?;
    let run = &source.run;
    let checkpoint = run.resolve(&args.checkpoint)?;
    let named_qcow2 = args.disk.as_ref().and_then(|path| path.extension()).is_some_and(|ending| ending == "qcow2");
    let disk = match args.disk_format {
        Some(DiskFormat::Qcow2) => Export::Qcow2,
        None if named_qcow2 => Export::Qcow2,
        Some(DiskFormat::Raw) | None => Export::Disk,
    };
    let mut document = json!({"checkpoint": checkpoint});
    let mut text = String::new();
    for (name, what, path) in [
        ("ram", Export::Ram, args.ram),
        ("core", Export::Core { paging: args.paging }, args.core),
        ("disk", disk, args.disk),
        ("dirty", Export::Dirty, args.dirty),
    ] {
        let Some(path) = path else { continue };
        let bytes = run.export(checkpoint, what, &path)?;
        document[name] = json!({"path": path.to_string_lossy(), "bytes": bytes});
        // A pipe may be standard output itself.
        if path.is_file() {
            text += &format!("Wrote {} to {}\n", HumanBytes(bytes), path.display());
        }
    }
    if let Some(into) = &args.files {
        let progress = Progress::quiet(output, TerminalUse::Watching)?;
        let files = simuboost_engine::files_at(run, checkpoint, args.qemu.qemu.as_deref(), &progress.context)?;
        let saved = save(&files, &args.paths, into)?;
        text += &format!("Wrote {} to {}\n", tables::file_names(&saved), into.display());
        document["files"] = json!(saved);
    }
    output.print(&document, || text)?;
    Ok(Status::Done)
}

fn save(files: &GuestFiles, paths: &[PathBuf], into: &Path) -> anyhow::Result<Vec<GuestFile>> {
    std::fs::create_dir_all(into).map_err(|error| anyhow::anyhow!("cannot create {into:?}: {error}"))?;
    if paths.is_empty() {
        return Ok(files.save_changed(into)?);
    }
    Ok(paths.iter().map(|path| files.save(path, into)).collect::<Result<Vec<_>, _>>()?.concat())
}
