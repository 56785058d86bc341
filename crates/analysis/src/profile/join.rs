//! The merge: follows address spaces from interval to interval, then names the code and adds it up.
//!
//! Names come from the guest's state at the end, so the logs are read twice: first for the code that ran, then for
//! the counts. That keeps in memory a count for each function rather than for each instruction of each process.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use simuboost_symbols::{Evidence, Executed, FunctionId, Medium, Symbols};

use super::export;
use super::log::reader::Log;
use super::tally::{Process, Profile};
use crate::event::{Instruction, PAGE_SHIFT};
use crate::results::PrivilegeSplit;
use crate::{Arch, Error, GuestImage, Merge, Place};

pub(super) struct Joiner {
    place: Place,
    top: usize,
    arch: Arch,
    evidence: Evidence,
    /// Each interval, with the process of each of its address spaces.
    intervals: Vec<(Place, Vec<usize>)>,
    /// The root page of each process, in order of first appearance.
    roots: Vec<Option<u64>>,
    latest: FxHashMap<Option<u64>, usize>,
    rewritten: FxHashSet<u64>,
}

fn executed(instruction: &Instruction) -> Executed<'_> {
    Executed { pc: instruction.pc, paddr: instruction.paddr, bytes: instruction.bytes() }
}

impl Joiner {
    pub fn new(place: Place, top: usize) -> Self {
        Self {
            place,
            top,
            arch: Arch::default(),
            evidence: Evidence::default(),
            intervals: Vec::new(),
            roots: Vec::new(),
            latest: FxHashMap::default(),
            rewritten: FxHashSet::default(),
        }
    }
}

impl Merge for Joiner {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let log = Log::read(interval)?;
        self.arch = log.arch;
        log.instructions.iter().for_each(|instruction| self.evidence.add(executed(instruction)));
        let (mut processes, mut counts) = (Vec::new(), [0u64; 2]);
        for space in &log.spaces {
            let rewritten_earlier = space.root.is_some_and(|root| self.rewritten.remove(&root));
            if space.renewed || rewritten_earlier || !self.latest.contains_key(&space.root) {
                self.latest.insert(space.root, self.roots.len());
                self.roots.push(space.root);
            }
            processes.push(self.latest[&space.root]);
            for &(stretch, runs) in &space.counts {
                let instructions = &log.instructions[log.stretches[stretch].clone()];
                let count = &mut counts[usize::from(instructions.first().is_some_and(Instruction::is_kernel))];
                *count = count.saturating_add(runs * instructions.len() as u64);
            }
        }
        self.rewritten.extend(log.rewritten);
        self.intervals.push((interval.clone(), processes));
        let [user, kernel] = counts;
        Ok(json!(PrivilegeSplit { instructions: user.saturating_add(kernel), user, kernel }))
    }

    fn finish(self: Box<Self>, guest: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let (for_ram, for_disk) = (guest.clone(), guest.clone());
        let ram = Medium::new(guest.ram_size(), move |offset, buffer| for_ram.read_ram(offset, buffer));
        let disk = Medium::new(guest.disk_size(), move |offset, buffer| for_disk.read_disk(offset, buffer));
        let disk = disk.with_lower_layer(guest.lower_layer().map_err(Error::io(&self.place.dir))?);
        let mut symbols = Symbols::find(self.arch, self.evidence, &ram, &disk).map_err(Error::io(&self.place.dir))?;

        let mut counts = vec![FxHashMap::<FunctionId, u64>::default(); self.roots.len()];
        for (interval, processes) in &self.intervals {
            let log = Log::read(interval)?;
            let functions: Vec<_> =
                log.instructions.iter().map(|instruction| symbols.locate(executed(instruction))).collect();
            for (space, &process) in log.spaces.iter().zip(processes) {
                for &(stretch, runs) in &space.counts {
                    for same in functions[log.stretches[stretch].clone()].chunk_by(PartialEq::eq) {
                        let count = counts[process].entry(same[0]).or_default();
                        *count = count.saturating_add(runs * same.len() as u64);
                    }
                }
            }
        }
        let processes = self.roots.iter().zip(counts).map(|(root, counts)| Process {
            root: root.map(|page| page << PAGE_SHIFT),
            counts: counts.into_iter().map(|(id, count)| (id.0, count)).collect(),
        });
        let profile = Profile::new(symbols.functions(), processes.collect());

        let mut results = profile.result(self.top);
        results.kernel_symbols = symbols.knows_kernel();
        results.files = export::write(&profile, &self.place)?;
        Ok(json!(results))
    }
}
