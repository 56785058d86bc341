//! What changed between two checkpoints.

use super::processor::{Processor, ram_regions};
use super::{DEVICES, Run};
use crate::Result;
use simuboost_model::{ChangedRange, Changes, Difference, RegisterChange, Span};
use simuboost_store::{CheckpointId, PAGE_SIZE, PageIndex, Plane};
use std::ops::Range;

/// The byte ranges of ascending pages.
pub(crate) fn ranges(pages: &[PageIndex]) -> impl Iterator<Item = Range<u64>> {
    let page = PAGE_SIZE as u64;
    pages.chunk_by(|a, b| a.0 + 1 == b.0).map(move |run| run[0].0 * page..(run[0].0 + run.len() as u64) * page)
}

fn register_changes(before: Vec<Processor>, after: Vec<Processor>) -> Vec<RegisterChange> {
    let mut changes = Vec::new();
    for (cpu, (before, after)) in before.into_iter().zip(after).enumerate() {
        for ((name, from), (_, to)) in before.registers.into_iter().zip(after.registers) {
            if from != to {
                changes.push(RegisterChange { cpu, name, from: format!("{from:#x}"), to: format!("{to:#x}") });
            }
        }
    }
    changes
}

impl Run {
    /// Leaves out the disk blocks that lie beyond the guest's own, where the host's files are fetched to.
    pub(crate) fn without_host_files(&self, plane: Plane, mut pages: Vec<PageIndex>) -> Vec<PageIndex> {
        if plane == Plane::Disk {
            pages.retain(|block| block.0 * (PAGE_SIZE as u64) < self.description.disk_bytes);
        }
        pages
    }

    /// Compares page maps, so it takes time in proportion to what differs, and needs no base image.
    pub fn diff(&self, from: CheckpointId, to: CheckpointId) -> Result<Difference> {
        self.require_one_machine()?;
        [from, to].into_iter().try_for_each(|id| self.require(id))?;
        let old = self.index.checkpoint(from)?;
        let new = self.index.checkpoint(to)?;
        let machine = &self.description.machine;
        let changes = |plane| -> Result<Changes> {
            let pages = self.without_host_files(plane, old.diff(&new, plane)?);
            let whole =
                |range: Range<u64>| ChangedRange { offset: range.start, address: None, bytes: range.end - range.start };
            Ok(Changes { pages: pages.len(), ranges: ranges(&pages).map(whole).collect() })
        };
        let mut ram = changes(Plane::Ram)?;
        let regions = ram_regions(machine);
        let placed = |changed: ChangedRange| {
            regions.iter().filter_map(move |region| {
                let offset = changed.offset.max(region.offset);
                let end = (changed.offset + changed.bytes).min(region.offset + region.bytes);
                let address = Some(region.address.0 + (offset - region.offset));
                (offset < end).then(|| ChangedRange { offset, address, bytes: end - offset })
            })
        };
        ram.ranges = ram.ranges.into_iter().flat_map(placed).collect();

        let [before, after] = [old.attachment(DEVICES)?, new.attachment(DEVICES)?]
            .map(|devices| Processor::all(machine.arch, &devices).ok());
        let registers = before.zip(after).map(|(before, after)| register_changes(before, after));
        let instructions = self.instructions(Span { start: from.min(to), end: from.max(to) })?.0;
        let firmware = changes(Plane::Firmware)?;
        let disk = changes(Plane::Disk)?;
        Ok(Difference { from, to, instructions, ram, firmware, disk, registers })
    }
}
