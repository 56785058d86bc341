//! Reads the landmarks of an interval from its two checkpoints.

use super::hints::Hints;
use crate::interval::{Interval, guest_ending};
use simuboost_arch::RamLayout;
use simuboost_landmark::{Limits, Plan, Snapshot};
use simuboost_linux::PhysicalMemory;
use simuboost_qemu::{Accelerator, Machine};
use simuboost_run::{DEVICES, Result, core_registers_of};
use simuboost_store::{Checkpoint, PAGE_SIZE, Page, PageIndex, Plane};
use std::cell::RefCell;
use std::collections::HashMap;

/// The pages of each checkpoint that are kept at a time.
const CACHED_PAGES: usize = 4096;

pub(super) fn make(machine: &Machine, interval: &Interval, hints: &Hints) -> Result<Plan> {
    let layout = machine.arch.ram(machine.memory_bytes);
    let start = CheckpointRam::new(&interval.start, layout);
    let end = CheckpointRam::new(&interval.end, layout);
    let changed = interval.start.diff(&interval.end, Plane::Ram)?;
    let changed = changed.into_iter().filter_map(|page| layout.physical(page.0 * PAGE_SIZE as u64)).collect();
    let limits = hints.speed.limits(machine, interval.duration());
    let snapshots = [&start.snapshot(machine)?, &end.snapshot(machine)?];
    let mut plan = Plan::new(machine.arch, hints.layout.as_ref(), snapshots, changed, limits);
    if !plan.knows_threads() && machine.accelerator != Accelerator::Kvm && guest_ending(&interval.end_cut).is_none() {
        // Such a search often fails. TCG's count then ends it soon, and is the best estimate of the interval.
        let counted = interval.end_cut.instructions.0.saturating_sub(interval.start_cut.instructions.0);
        let most = counted.saturating_mul(2);
        plan.limits = Limits { expected: counted, patience: most, most };
    }
    start.check()?;
    end.check()?;
    Ok(plan)
}

/// A checkpoint's RAM, word by word.
struct CheckpointRam<'a> {
    checkpoint: &'a Checkpoint,
    layout: RamLayout,
    pages: RefCell<HashMap<u64, Box<Page>>>,
    /// The guest's pointers may lead anywhere, so a word that is missing is no error. One that cannot be read is.
    error: RefCell<Option<simuboost_store::Error>>,
}

impl<'a> CheckpointRam<'a> {
    fn new(checkpoint: &'a Checkpoint, layout: RamLayout) -> Self {
        Self { checkpoint, layout, pages: RefCell::default(), error: RefCell::default() }
    }

    fn snapshot(&self, machine: &Machine) -> Result<Snapshot<'_, Self>> {
        let frames = core_registers_of(machine.arch, &self.checkpoint.attachment(DEVICES)?)?;
        let mut cpus: Vec<_> = frames.iter().filter_map(|frame| (machine.arch.threads().registers)(frame)).collect();
        cpus.truncate(machine.cpus as usize);
        Ok(Snapshot { ram: self, cpus })
    }

    fn check(&self) -> Result<()> {
        self.error.take().map_or(Ok(()), |error| Err(error.into()))
    }
}

impl PhysicalMemory for CheckpointRam<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let offset = self.layout.offset(address)?;
        let number = offset / PAGE_SIZE as u64;
        let mut pages = self.pages.borrow_mut();
        if !pages.contains_key(&number) {
            if pages.len() == CACHED_PAGES {
                pages.clear();
            }
            let mut page = Box::new([0; PAGE_SIZE]);
            if let Err(error) = self.checkpoint.read_page(Plane::Ram, PageIndex(number), &mut page) {
                self.error.replace(Some(error));
            }
            pages.insert(number, page);
        }
        let within = usize::try_from(offset % PAGE_SIZE as u64).ok()?;
        pages[&number][within..].first_chunk().copied().map(u64::from_le_bytes)
    }
}
