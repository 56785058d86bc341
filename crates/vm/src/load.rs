//! Loads a checkpoint into a QEMU that has just been spawned: first its RAM, then its firmware, then its devices.

use crate::Vm;
use rustix::fs::{FallocateFlags, fallocate};
use simuboost_memory::{Abilities, MemoryFile, Replica, RestoreKind, Resumed, Tracker, Tracking, Watch};
use simuboost_qemu::{Accelerator, Qemu, translate};
use simuboost_run::{Context, Cut, DEVICES, Result, Run, Unusable, on};
use simuboost_store::{Checkpoint, CheckpointId, PAGE_SIZE, Plane, Store};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// The way to restore RAM that the user wants, or else the best that works on this host.
pub fn choose_restore(wanted: Option<RestoreKind>, context: &Context) -> Result<RestoreKind> {
    let abilities = Abilities::probe();
    if let (None, Err(reason)) = (wanted, &abilities.lazy) {
        context.note(format!("loading all of RAM first, because lazy restore is not available: {reason}"));
    }
    Ok(abilities.restore(wanted)?)
}

/// The device state of a checkpoint of `run`, translated for `accelerator`.
pub fn devices_for(run: &Run, start: &Checkpoint, accelerator: Accelerator) -> Result<Vec<u8>> {
    let machine = &run.description.machine;
    Ok(translate(start.attachment(DEVICES)?, machine.arch, machine.accelerator, accelerator)?)
}

/// A checkpoint from which a guest goes on in RAM of its own.
pub struct RestorePoint {
    /// The checkpoint.
    pub checkpoint: Checkpoint,
    /// The one after it, or else the same. The pages that differ in it are fetched first, since the guest is likely to touch them.
    pub next: Checkpoint,
    /// How RAM is filled.
    pub kind: RestoreKind,
}

impl RestorePoint {
    /// Opens checkpoint `id`.
    pub fn open(store: &Store, id: CheckpointId, kind: RestoreKind) -> Result<Self> {
        let checkpoint = store.checkpoint(id)?;
        let next = store.checkpoint(CheckpointId(id.0.saturating_add(1))).unwrap_or_else(|_| checkpoint.clone());
        Ok(Self { checkpoint, next, kind })
    }
}

impl Vm {
    /// Loads a checkpoint into the empty `ram` that QEMU was spawned on, and leaves the guest paused.
    ///
    /// `tracking` is asked, once QEMU is ready, whether and how to track the pages that the guest writes from now on.
    pub fn load(
        &mut self,
        ram: Arc<MemoryFile>,
        point: &RestorePoint,
        devices: &[u8],
        tracking: impl FnOnce(&Qemu) -> Result<Option<Tracking>>,
    ) -> Result<Option<Box<dyn Tracker>>> {
        let ram = Resumed::new(ram, point.checkpoint.clone(), point.next.clone(), point.kind)?;
        let ram = self.restored_ram.insert(ram);
        let remote = self.qemu.ready()?;
        let tracker = match tracking(&self.qemu)? {
            Some(tracking) => Some(ram.track(tracking, remote)?),
            None => ram.serve(remote).map(|()| None)?,
        };
        self.load_firmware(&point.checkpoint)?;
        self.qemu.load_devices(devices)?;
        Ok(tracker)
    }

    /// Loads `start` into a worker's RAM, which QEMU was spawned on, and leaves the guest paused. Only the pages that
    /// differ from the worker's last checkpoint are replaced. The result serves that RAM, and compares it with `end`.
    pub fn load_replica<'a>(
        &mut self,
        replica: &'a mut Replica,
        start: &Checkpoint,
        end: &Checkpoint,
        devices: &[u8],
    ) -> Result<Watch<'a>> {
        replica.roll_to(start)?;
        let ram = replica.watch(self.qemu.ready()?, start, end)?;
        self.load_firmware(start)?;
        self.qemu.load_devices(devices)?;
        Ok(ram)
    }

    /// Lets a replay that has verified against `start` run on to `end`, with the job in `dir`. Its last job must be
    /// [finished](simuboost_qemu::Library::finish_job), and its log extended.
    pub fn continue_replay(&mut self, start: &Checkpoint, end: &Checkpoint, dir: &Path) -> Result<()> {
        self.disk.move_to(start, end);
        self.qemu.library.start_job(dir)?;
        if self.qemu.resume_after_shutdown()? { Ok(()) } else { Err(simuboost_qemu::Error::Gone.into()) }
    }

    /// The size of the BIOS, the option ROMs and video RAM together, once QEMU is ready.
    pub fn firmware_bytes(&self) -> Result<u64> {
        Ok(self.qemu.firmware.metadata().map_err(on("measure", "QEMU's firmware"))?.len())
    }

    fn load_firmware(&self, start: &Checkpoint) -> Result<()> {
        let bytes = self.firmware_bytes()?;
        let whole_plane = start.layout().firmware_pages * PAGE_SIZE as u64;
        let recorded = Cut::of(start.manifest())?.firmware_bytes.unwrap_or(whole_plane);
        if bytes != recorded {
            return Err(Unusable::FirmwareSize { recorded, found: bytes }.into());
        }
        let file = &self.qemu.firmware;
        fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, bytes)
            .map_err(on("clear", "QEMU's firmware"))?;
        let pages = start.occupied(Plane::Firmware)?;
        start.read_pages(Plane::Firmware, &pages, |page, content| {
            file.write_all_at(content, page.0 * PAGE_SIZE as u64)
        })?;
        Ok(())
    }
}
