//! Compares a stopped guest with the checkpoint that it should have reached.

use simuboost_memory::Watch;
use simuboost_model::RegisterChange;
use simuboost_qemu::{Arch, Registers};
use simuboost_run::{Context, DEVICES, Mismatch, Result, on};
use simuboost_store::{Checkpoint, PAGE_SIZE, PageIndex, Plane};
use simuboost_vm::ServedDisk;

/// The blocks in which a disk that started as in `start` differs from `end`, ascending.
pub(crate) fn disk_differences(disk: &ServedDisk, start: &Checkpoint, end: &Checkpoint) -> Result<Vec<PageIndex>> {
    let frozen = disk.disk.freeze();
    let written = frozen.blocks();
    let mut wrong = start.diff(end, Plane::Disk)?;
    wrong.retain(|block| written.binary_search(block).is_err());
    let mut content = [0; PAGE_SIZE];
    for block in written {
        frozen.read(block, &mut content).map_err(on("read", "the guest's disk"))?;
        if !end.matches(Plane::Disk, block, &content)? {
            wrong.push(block);
        }
    }
    wrong.sort_unstable();
    Ok(wrong)
}

pub(crate) fn compare_disk(disk: &ServedDisk, start: &Checkpoint, end: &Checkpoint) -> Result<()> {
    disk.settle();
    disk.check()?;
    let wrong = disk_differences(disk, start, end)?;
    let Some(&first) = wrong.first() else { return Ok(()) };
    Err(Mismatch::Disk { checkpoint: end.manifest().id, blocks: wrong.len(), first }.into())
}

pub(crate) fn compare_ram(ram: &mut Watch<'_>, end: &Checkpoint) -> Result<()> {
    let wrong = ram.differences()?;
    let Some(&first) = wrong.first() else { return Ok(()) };
    Err(Mismatch::Ram { checkpoint: end.manifest().id, pages: wrong.len(), first }.into())
}

/// `devices` is the guest's saved device state.
pub(crate) fn compare_registers(arch: Arch, devices: &[u8], end: &Checkpoint, context: &Context) -> Result<()> {
    let recorded = Registers::of_each_cpu(arch, &end.attachment(DEVICES)?)?;
    let replayed = Registers::of_each_cpu(arch, devices)?;
    let Some((recorded, replayed)) = recorded.zip(replayed) else {
        context.note("registers are not verified, because this QEMU saves them in a form that is not known");
        return Ok(());
    };
    let mut differences = Vec::new();
    for (cpu, (recorded, replayed)) in recorded.iter().zip(&replayed).enumerate() {
        differences.extend(recorded.differences(replayed).map(|[recorded, replayed]| RegisterChange {
            cpu,
            name: recorded.name.clone(),
            from: recorded.hexadecimal(),
            to: replayed.hexadecimal(),
        }));
    }
    if differences.is_empty() {
        return Ok(());
    }
    Err(Mismatch::Registers { checkpoint: end.manifest().id, differences }.into())
}
