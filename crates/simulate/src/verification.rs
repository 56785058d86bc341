//! Compares a stopped guest with the checkpoint that it should have reached.

use simuboost_memory::Watch;
use simuboost_model::RegisterChange;
use simuboost_qemu::{Arch, Registers};
use simuboost_run::{AtCut, Context, DEVICES, FlushedBlocks, Mismatch, Result, on};
use simuboost_store::{Checkpoint, PAGE_SIZE, PageIndex, Plane, Store};
use simuboost_vm::ServedDisk;

/// Says of a block whether a guest that has reached a checkpoint must have that checkpoint's content there. It need not
/// have the host's files, which it only reads, nor what was `flushed` after the cut.
pub(crate) fn compared_blocks(disk: &ServedDisk, flushed: &FlushedBlocks) -> impl Fn(PageIndex) -> bool {
    |block| !disk.disk.is_read_only(block.0 * PAGE_SIZE as u64) && !flushed.0.contains_key(&block)
}

/// The compared blocks in which a disk that started as in `start` differs from `end`, ascending.
pub(crate) fn disk_differences(
    disk: &ServedDisk,
    start: &Checkpoint,
    end: &Checkpoint,
    is_compared: &impl Fn(PageIndex) -> bool,
) -> Result<Vec<PageIndex>> {
    let frozen = disk.disk.freeze();
    let written = frozen.blocks();
    let mut wrong = start.diff(end, Plane::Disk)?;
    wrong.retain(|&block| is_compared(block) && written.binary_search(&block).is_err());
    let mut content = [0; PAGE_SIZE];
    for block in written.into_iter().filter(|&block| is_compared(block)) {
        frozen.read(block, &mut content).map_err(on("read", "the guest's disk"))?;
        if !end.matches(Plane::Disk, block, &content)? {
            wrong.push(block);
        }
    }
    wrong.sort_unstable();
    Ok(wrong)
}

/// The flushed blocks that do not hold what they held at the cut. `previous` is the checkpoint before that cut.
fn differences_before_flush(
    disk: &ServedDisk,
    flushed: &FlushedBlocks,
    previous: &Checkpoint,
) -> Result<Vec<PageIndex>> {
    let mut wrong = Vec::new();
    let mut content = [0; PAGE_SIZE];
    for (&block, &at_cut) in &flushed.0 {
        let offset = block.0.min(previous.layout().disk_pages) * PAGE_SIZE as u64;
        disk.disk.read_at(offset, &mut content).map_err(on("read", "the guest's disk"))?;
        let is_right = match at_cut {
            AtCut::Unchanged => previous.matches(Plane::Disk, block, &content)?,
            AtCut::Written(_) => AtCut::written(&content) == at_cut,
        };
        if !is_right {
            wrong.push(block);
        }
    }
    Ok(wrong)
}

pub(crate) fn compare_disk(disk: &ServedDisk, store: &Store, start: &Checkpoint, end: &Checkpoint) -> Result<()> {
    disk.settle();
    disk.check()?;
    let checkpoint = end.manifest().id;
    let flushed = FlushedBlocks::of(end)?;
    let mut wrong = disk_differences(disk, start, end, &compared_blocks(disk, &flushed))?;
    if !flushed.0.is_empty() {
        wrong.extend(differences_before_flush(disk, &flushed, &store.checkpoint(checkpoint.saturating_sub(1))?)?);
    }
    let Some(&first) = wrong.iter().min() else { return Ok(()) };
    Err(Mismatch::Disk { checkpoint, blocks: wrong.len(), first }.into())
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
