//! A run as the starting point of a live or debugged guest.

use crate::served_disk::ServedDisk;
use simuboost_memory::{Abilities, MemoryFile, RestoreKind, Resumed};
use simuboost_qemu::Program;
use simuboost_run::{Context, Cut, Error, Result, Run, View, on};
use simuboost_store::{Checkpoint, CheckpointId, PAGE_SIZE, Plane, Store};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A run that this host has been found able to load.
pub struct Origin {
    /// One machine.
    pub run: Run,
    /// A QEMU that can load its checkpoints.
    pub program: Program,
    /// Its checkpoints.
    pub store: Store,
    /// Its kernel and initrd.
    pub boot_files: [Option<PathBuf>; 2],
    /// How RAM is restored.
    pub restore: RestoreKind,
}

impl Origin {
    /// Checks the run against this host.
    pub fn open(run: Run, qemu: Option<&Path>, restore: Option<RestoreKind>, context: &Context) -> Result<Self> {
        run.check_arguments(false)?;
        let program = Program::find(qemu, run.description.machine.arch)?;
        run.check_qemu(&program)?;
        let abilities = Abilities::probe();
        if let (None, Err(reason)) = (restore, &abilities.lazy) {
            context.note(format!("loading all of RAM first, because lazy restore is not available: {reason}"));
        }
        let restore = abilities.restore(restore)?;
        Ok(Self { store: run.store()?, boot_files: run.boot_files()?, run, program, restore })
    }

    /// Starts filling empty `ram`.
    pub fn fill(&self, ram: Arc<MemoryFile>, start: &Checkpoint) -> Result<Resumed> {
        let next = self.store.checkpoint(CheckpointId(start.manifest().id.0 + 1)).unwrap_or_else(|_| start.clone());
        Ok(Resumed::new(ram, start.clone(), next, self.restore)?)
    }
}

/// Puts a checkpoint's BIOS, option ROMs and video RAM into a QEMU that is ready.
pub fn load_firmware(start: &Checkpoint, file: &File) -> Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    let bytes = file.metadata().map_err(on("measure", "QEMU's firmware"))?.len();
    let recorded =
        Cut::of(start.manifest())?.firmware_bytes.unwrap_or(start.layout().firmware_pages * PAGE_SIZE as u64);
    if bytes != recorded {
        return Err(Error::Run(format!(
            "this QEMU's firmware takes {bytes} bytes, and the recording's took {recorded}; use the same BIOS files"
        )));
    }
    fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, bytes)
        .map_err(on("clear", "QEMU's firmware"))?;
    let pages = start.occupied(Plane::Firmware)?;
    Ok(start
        .read_pages(Plane::Firmware, &pages, |page, content| file.write_all_at(content, page.0 * PAGE_SIZE as u64))?)
}

/// Serves a checkpoint's disk. Writes go to a file in `scratch_dir`.
pub fn serve_disk(run: &Run, start: &Checkpoint, scratch_dir: &Path) -> Result<(ServedDisk, UnixStream)> {
    ServedDisk::start(Arc::new(View(start.clone()).into_disk(run.description.disk_bytes)), scratch_dir)
}
