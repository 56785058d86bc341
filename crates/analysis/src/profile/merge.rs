//! The merge: follows the processes from interval to interval, then names the code and adds it up.
//!
//! Names come from the guest's state at the end, so the logs are read twice: first for the code that ran and the size of
//! each process, then for the stacks. That keeps in memory a count for each chain of functions rather than of addresses.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use simuboost_symbols::{Evidence, Symbols};

use super::log::{EXTENSION, Node, ThreadState};
use super::stacks::{Names, Stacks};
use super::tally::{Group, Profile};
use super::{Request, export};
use crate::attribution::{Code, Identity, KnownProcess, Processes, check_choice, executed, find_symbols, take_runs};
use crate::packed::{FrameReader, Malformed, Stream};
use crate::results::PrivilegeSplit;
use crate::{Arch, Error, GuestImage, Merge, Place};

/// Among more processes than this, those with less than this part of the instructions share their stacks by program.
const MOST_SEPARATE: u64 = 100;

pub(super) struct Joiner {
    request: Request,
    place: Place,
    arch: Arch,
    evidence: Evidence,
    /// Each interval, with who each of its owners is.
    intervals: Vec<(Place, Vec<Identity>)>,
    processes: Processes,
    /// By process.
    sizes: Vec<PrivilegeSplit>,
}

fn for_each_chapter(interval: &Place, mut read: impl FnMut(&mut Stream) -> Result<(), Malformed>) -> Result<(), Error> {
    let mut file = FrameReader::open(interval.file(EXTENSION))?;
    while file.parse(|stream| if stream.is_spent() { Ok(false) } else { read(stream).map(|()| true) })? {}
    Ok(())
}

/// Reads a chapter up to its counts, and returns the owner of each node that has one.
fn take_owners(stream: &mut Stream, owners: usize) -> Result<Vec<usize>, Malformed> {
    let mut by_node = Vec::new();
    for _ in 0..stream.take()? {
        by_node.push(match Node::take(stream, owners, by_node.len())? {
            Node::InUser { owner, .. } | Node::InKernel { owner, .. } => owner as usize,
            Node::Base(base) => base.owner as usize,
            Node::Call { callers, .. } => by_node[callers as usize],
        });
    }
    for _ in 0..stream.take()? {
        stream.take()?;
        ThreadState::take(stream, by_node.len())?;
    }
    Ok(by_node)
}

impl Joiner {
    pub fn new(request: &Request, place: Place) -> Self {
        Self {
            request: request.clone(),
            place,
            arch: Arch::default(),
            evidence: Evidence::default(),
            intervals: Vec::new(),
            processes: Processes::default(),
            sizes: Vec::new(),
        }
    }

    /// The groups whose stacks are kept apart, and for each process its group, unless the user has chosen another.
    fn groups(&self) -> (Vec<Group>, Vec<Option<usize>>) {
        let total = self.sizes.iter().fold(0_u64, |sum, size| sum.saturating_add(size.instructions));
        let are_many = self.sizes.len() as u64 > MOST_SEPARATE && self.request.process.is_none();
        let mut groups = Vec::new();
        let mut by_program = FxHashMap::default();
        let mut group_of = |(id, process): (usize, &KnownProcess)| {
            if self.request.process.as_ref().is_some_and(|choice| !process.is_chosen(choice)) {
                return None;
            }
            let group = match process {
                KnownProcess::Linux(own) if are_many && self.sizes[id].instructions < total / MOST_SEPARATE => {
                    *by_program.entry(own.program.clone()).or_insert(groups.len())
                }
                _ => groups.len(),
            };
            groups.resize_with(groups.len().max(group + 1), Group::default);
            groups[group].processes.push(id);
            Some(group)
        };
        let by_process = self.processes.all.iter().enumerate().map(&mut group_of).collect();
        (groups, by_process)
    }

    /// The second pass.
    fn count_stacks(&self, symbols: &mut Symbols) -> Result<(Vec<Group>, Stacks), Error> {
        let (mut groups, by_process) = self.groups();
        let mut stacks = Stacks::default();
        for (interval, identities) in &self.intervals {
            let (code, _) = Code::read(interval)?;
            let functions: Vec<_> = code.instructions.iter().map(|it| symbols.locate(executed(it))).collect();
            let names = Names { code: &code, functions: &functions, identities };
            for_each_chapter(interval, |stream| {
                let contexts = stacks.take_chapter(stream, &names)?;
                take_runs(stream, &code, contexts.len(), |node, instructions, runs| {
                    let context = contexts[node];
                    let Some(&Some(group)) = by_process.get(context.process) else { return };
                    for same in functions[instructions].chunk_by(PartialEq::eq) {
                        let key = [context.entered_from, stacks.chains.extend(context.callers, same[0])];
                        let count = groups[group].counts.entry(key).or_default();
                        *count = count.saturating_add(runs * same.len() as u64);
                    }
                })
            })?;
        }
        Ok((groups, stacks))
    }
}

impl Merge for Joiner {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let (code, owners) = Code::read(interval)?;
        self.arch = code.arch;
        code.instructions.iter().for_each(|instruction| self.evidence.add(executed(instruction)));
        let identities = self.processes.absorb(owners);
        self.sizes.resize(self.processes.all.len(), PrivilegeSplit::default());
        let mut own = PrivilegeSplit::default();
        for_each_chapter(interval, |stream| {
            let owners = take_owners(stream, identities.len())?;
            take_runs(stream, &code, owners.len(), |node, instructions, runs| {
                let kernel = code.instructions[instructions.start].is_kernel();
                let count = runs * instructions.len() as u64;
                own.add(kernel, count);
                self.sizes[identities[owners[node]].process].add(kernel, count);
            })
        })?;
        self.intervals.push((interval.clone(), identities));
        Ok(json!(own))
    }

    fn finish(mut self: Box<Self>, guest: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        if let Some(choice) = &self.request.process {
            check_choice(&self.processes.all, choice, &self.place.key)?;
        }
        let (mut symbols, _) = find_symbols(self.arch, std::mem::take(&mut self.evidence), guest, &self.place)?;
        let (groups, stacks) = self.count_stacks(&mut symbols)?;
        let profile = Profile {
            functions: symbols.functions(),
            chains: &stacks.chains,
            processes: &self.processes.all,
            sizes: &self.sizes,
            groups,
            has_stacks: self.request.stacks,
        };
        let mut results = profile.result(self.request.top);
        results.kernel_symbols = symbols.knows_kernel();
        results.files = export::write(&profile, &self.place)?;
        Ok(json!(results))
    }
}
