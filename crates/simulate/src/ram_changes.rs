//! Notes the lines of RAM that the guest wrote outside a sampled window, which a real cache would hold.

use crate::interval::Interval;
use simuboost_analysis::Changes;
use simuboost_memory::Watch;
use simuboost_qemu::Machine;
use simuboost_run::Result;
use simuboost_store::{Checkpoint, PAGE_SIZE, PageIndex, Plane};
use std::path::Path;

/// The changes from checkpoint `since` to the start of `interval`, and from there to the RAM of a guest that has
/// skipped to its window.
pub(crate) fn before_window(
    machine: &Machine,
    since: &Checkpoint,
    interval: &Interval,
    ram: &Watch<'_>,
    dir: &Path,
) -> Result<()> {
    let mut changes = Changes::create_earlier(dir)?;
    between_checkpoints(machine, since, &interval.start, &mut changes)?;
    let mut old = [0; PAGE_SIZE];
    let mut new = [0; PAGE_SIZE];
    for page in ram.pages_in_use()? {
        ram.read(page, &mut new)?;
        if let Some(address) = address_of(machine, page)
            && !interval.start.matches(Plane::Ram, page, &new)?
        {
            interval.start.read_page(Plane::Ram, page, &mut old)?;
            let from_disk =
                interval.end.is_from_base(Plane::Ram, page)? && interval.end.matches(Plane::Ram, page, &new)?;
            changes.page(address, [&old, &new], from_disk)?;
        }
    }
    Ok(changes.finish()?)
}

/// The changes in all of the window's interval, which the next window finds.
pub(crate) fn after_window(machine: &Machine, interval: &Interval, dir: &Path) -> Result<()> {
    let mut changes = Changes::create(dir)?;
    between_checkpoints(machine, &interval.start, &interval.end, &mut changes)?;
    Ok(changes.finish()?)
}

fn between_checkpoints(machine: &Machine, start: &Checkpoint, end: &Checkpoint, changes: &mut Changes) -> Result<()> {
    let mut old = [0; PAGE_SIZE];
    let mut new = [0; PAGE_SIZE];
    for page in start.diff(end, Plane::Ram)? {
        let Some(address) = address_of(machine, page) else { continue };
        let from_disk = end.is_from_base(Plane::Ram, page)?;
        if !from_disk {
            start.read_page(Plane::Ram, page, &mut old)?;
            end.read_page(Plane::Ram, page, &mut new)?;
        }
        changes.page(address, [&old, &new], from_disk)?;
    }
    Ok(())
}

fn address_of(machine: &Machine, page: PageIndex) -> Option<u64> {
    machine.arch.ram(machine.memory_bytes).physical(page.0 * PAGE_SIZE as u64)
}
