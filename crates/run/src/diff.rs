//! What changed between two checkpoints.

use super::processor::{Processor, ram_regions};
use super::{DEVICES, Run};
use crate::Result;
use serde::Serialize;
use simuboost_store::{CheckpointId, PAGE_SIZE, PageIndex, Plane};
use std::ops::Range;

/// Neighbouring pages that all differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stretch {
    /// Where it starts in the raw export.
    pub offset: u64,
    /// For RAM, where it starts in the guest's physical memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    /// Its length.
    pub bytes: u64,
}

/// The differences in RAM, firmware or disk.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// Pages or blocks of 4 KiB whose content differs.
    pub pages: usize,
    /// Ascending.
    pub ranges: Vec<Stretch>,
}

/// A general register with two values.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RegisterChange {
    /// The vCPU, from 0.
    pub cpu: usize,
    /// As gdb calls it.
    pub name: String,
    /// Hexadecimal, because many JSON readers round 64-bit numbers.
    pub from: String,
    /// Likewise.
    pub to: String,
}

/// All that differs between two checkpoints, but for the state of devices.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The first checkpoint.
    pub from: CheckpointId,
    /// The second.
    pub to: CheckpointId,
    /// Instructions between the two.
    pub instructions: u64,
    /// In RAM.
    pub ram: Changes,
    /// In the ROM blocks.
    pub firmware: Changes,
    /// On the disk.
    pub disk: Changes,
    /// In the general registers, unless they are saved in a form that is not known.
    pub registers: Option<Vec<RegisterChange>>,
}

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
    /// Compares page maps, so it takes time in proportion to what differs, and needs no base image.
    pub fn diff(&self, from: CheckpointId, to: CheckpointId) -> Result<Difference> {
        self.require_one_machine()?;
        [from, to].into_iter().try_for_each(|id| self.require(id))?;
        let (old, new) = (self.index.checkpoint(from)?, self.index.checkpoint(to)?);
        let machine = &self.description.machine;
        let changes = |plane| -> Result<Changes> {
            let pages = old.diff(&new, plane)?;
            let whole =
                |range: Range<u64>| Stretch { offset: range.start, address: None, bytes: range.end - range.start };
            Ok(Changes { pages: pages.len(), ranges: ranges(&pages).map(whole).collect() })
        };
        let (mut ram, regions) = (changes(Plane::Ram)?, ram_regions(machine));
        let placed = |stretch: Stretch| {
            regions.iter().filter_map(move |region| {
                let offset = stretch.offset.max(region.offset);
                let end = (stretch.offset + stretch.bytes).min(region.offset + region.bytes);
                let address = Some(region.address + (offset - region.offset));
                (offset < end).then(|| Stretch { offset, address, bytes: end - offset })
            })
        };
        ram.ranges = ram.ranges.into_iter().flat_map(placed).collect();

        let [before, after] = [old.attachment(DEVICES)?, new.attachment(DEVICES)?]
            .map(|devices| Processor::all(machine.arch, &devices).ok());
        let registers = before.zip(after).map(|(before, after)| register_changes(before, after));
        let instructions = self.cut(from)?.instructions.0.abs_diff(self.cut(to)?.instructions.0);
        let (firmware, disk) = (changes(Plane::Firmware)?, changes(Plane::Disk)?);
        Ok(Difference { from, to, instructions, ram, firmware, disk, registers })
    }
}
