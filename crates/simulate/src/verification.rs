//! Compares a stopped guest with the checkpoint that it should have reached.

use simuboost_memory::Watch;
use simuboost_run::{Mismatch, Result, on};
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
