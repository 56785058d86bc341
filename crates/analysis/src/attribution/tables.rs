//! The merge's half of an attribution: it adds up the intervals' sites by instruction and by process, and in the end by
//! function and by line.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use simuboost_symbols::{Evidence, Function, SourceLine, SourceLines, UNKNOWN};

use super::counter::EXTENSION;
use super::{
    Code, KnownProcess, ProcessId, Processes, Request, Site, callgrind, check_choice, executed, find_symbols, take_runs,
};
use crate::event::Instruction;
use crate::packed::{FrameReader, Malformed, Stream};
use crate::results::{Breakdown, By, Row};
use crate::{Arch, Error, GuestImage, Place};

/// The most kinds of miss that an analysis has.
const MOST_COLUMNS: usize = 6;

/// What some code has caused.
#[derive(Clone, Copy, Default)]
pub(super) struct Costs {
    pub instructions: u64,
    pub misses: [u64; MOST_COLUMNS],
}

impl Costs {
    fn of_misses(column: usize, count: u64) -> Self {
        let mut costs = Self::default();
        costs.misses[column] = count;
        costs
    }

    pub fn add(&mut self, other: &Self) {
        self.instructions = self.instructions.saturating_add(other.instructions);
        self.misses.iter_mut().zip(other.misses).for_each(|(sum, part)| *sum = sum.saturating_add(part));
    }
}

/// The costs of each line of each function. Where lines are not known or wanted, a function has one entry.
pub(super) type ByLine<'a> = BTreeMap<(&'a Function, Option<SourceLine>), Costs>;

/// A site in terms that outlast its interval.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    process: ProcessId,
    /// The position in [`Attribution::code`].
    instruction: usize,
}

/// Translates the sites of one interval.
pub(crate) struct IntervalSites {
    place: Place,
    code: Code,
    /// For each of its instructions, the position in [`Attribution::code`].
    positions: Vec<usize>,
    /// By owner.
    processes: Vec<ProcessId>,
}

impl IntervalSites {
    pub fn locate(&self, site: Site) -> Result<Located, Error> {
        self.try_locate(site).map_err(|malformed| malformed.of(&self.place.file(EXTENSION)))
    }

    fn try_locate(&self, site: Site) -> Result<Located, Malformed> {
        let process = *self.processes.get(site.owner as usize).ok_or(Malformed)?;
        Ok(Located { process, instruction: self.positions[self.code.position(site.spot)?] })
    }
}

pub(crate) struct Attribution {
    request: Request,
    place: Place,
    /// The name of each kind of miss.
    columns: Vec<&'static str>,
    arch: Arch,
    evidence: Evidence,
    processes: Processes,
    /// By process: its costs, and whether the user has chosen it.
    by_process: Vec<(Costs, bool)>,
    /// Each instruction that ran, at its lowest virtual address. Processes that share it share the entry, so this grows
    /// with the guest's code and not with the number of processes.
    code: Vec<(Instruction, Costs)>,
    /// The positions in `code`, by physical address, encoding and privilege.
    positions: FxHashMap<(u64, [u8; 15], bool), usize>,
}

impl Attribution {
    pub fn new(request: &Request, place: &Place, columns: &[&'static str]) -> Self {
        Self {
            request: request.clone(),
            place: place.clone(),
            columns: columns.into(),
            arch: Arch::default(),
            evidence: Evidence::default(),
            processes: Processes::default(),
            by_process: Vec::new(),
            code: Vec::new(),
            positions: FxHashMap::default(),
        }
    }

    /// Adds what the next interval has counted itself.
    pub fn absorb(&mut self, interval: &Place) -> Result<IntervalSites, Error> {
        let (code, owners) = Code::read(interval)?;
        self.arch = code.arch;
        let processes = self.processes.absorb(owners).iter().map(|identity| identity.process).collect();
        for process in &self.processes.all[self.by_process.len()..] {
            let is_chosen = self.request.process.as_ref().is_none_or(|choice| process.is_chosen(choice));
            self.by_process.push((Costs::default(), is_chosen));
        }
        let positions = code.instructions.iter().map(|instruction| self.position_of(instruction)).collect();
        let sites = IntervalSites { place: interval.clone(), code, positions, processes };
        FrameReader::open(interval.file(EXTENSION))?.parse(|stream| self.take_counts(stream, &sites))?;
        Ok(sites)
    }

    fn position_of(&mut self, instruction: &Instruction) -> usize {
        self.evidence.add(executed(instruction));
        let key = (instruction.paddr, instruction.encoding, instruction.is_kernel());
        let position = *self.positions.entry(key).or_insert(self.code.len());
        match self.code.get_mut(position) {
            Some((known, _)) => known.pc = known.pc.min(instruction.pc),
            None => self.code.push((*instruction, Costs::default())),
        }
        position
    }

    fn take_counts(&mut self, stream: &mut Stream, sites: &IntervalSites) -> Result<(), Malformed> {
        take_runs(stream, &sites.code, sites.processes.len(), |owner, instructions, runs| {
            for &instruction in &sites.positions[instructions] {
                let costs = Costs { instructions: runs, ..Costs::default() };
                self.add(Located { process: sites.processes[owner], instruction }, &costs);
            }
        })?;
        while !stream.is_spent() {
            let located = sites.try_locate(Site::of_words([stream.take()?, stream.take()?]))?;
            self.add(located, &Costs::of_misses(stream.take_index(self.columns.len())?, stream.take()?));
        }
        Ok(())
    }

    /// Counts a miss that the merge has settled.
    pub fn count(&mut self, located: Located, column: u8) {
        self.add(located, &Costs::of_misses(column.into(), 1));
    }

    fn add(&mut self, located: Located, costs: &Costs) {
        let (of_process, is_chosen) = &mut self.by_process[located.process];
        if *is_chosen {
            of_process.add(costs);
            self.code[located.instruction].1.add(costs);
        }
    }

    /// Names the code, writes the file for Callgrind's tools, and returns the lists.
    pub fn finish(mut self, guest: &Arc<dyn GuestImage>) -> Result<Breakdown, Error> {
        if let Some(choice) = &self.request.process {
            check_choice(&self.processes.all, choice, &self.place.key)?;
        }
        let (mut symbols, disk) = find_symbols(self.arch, std::mem::take(&mut self.evidence), guest, &self.place)?;
        let mut lines = (self.request.by == By::Line).then(|| SourceLines::new(disk));
        if let Some((lines, path)) = lines.as_mut().zip(self.request.vmlinux.as_ref()) {
            lines.add_kernel(path, &symbols).map_err(Error::io(path))?;
        }
        let mut by_id = FxHashMap::<_, Costs>::default();
        for (instruction, costs) in self.code.iter().filter(|(_, costs)| costs.instructions > 0) {
            let line = lines.as_mut().and_then(|lines| lines.find(&mut symbols, executed(instruction)));
            by_id.entry((symbols.locate(executed(instruction)), line)).or_default().add(costs);
        }
        let by_line: ByLine =
            by_id.into_iter().map(|((id, line), costs)| ((&symbols.functions()[id.0], line), costs)).collect();

        let mut by_function = BTreeMap::<&Function, Costs>::new();
        by_line.iter().for_each(|((function, _), costs)| by_function.entry(function).or_default().add(costs));
        let functions = by_function.iter().map(|(function, costs)| self.row_of_function(function, costs));
        let lines = by_line.iter().filter_map(|((function, line), costs)| {
            let SourceLine { file, line } = line.clone()?;
            Some(Row { file: Some(file.to_string()), line: Some(line), ..self.row_of_function(function, costs) })
        });
        let processes =
            self.processes.all.iter().zip(&self.by_process).filter(|(_, (costs, _))| costs.instructions > 0);
        Ok(Breakdown {
            by: Some(self.request.by),
            function_count: Some(by_function.len() as u64),
            functions: self.largest(functions),
            lines: self.largest(lines),
            processes: self.largest(processes.filter_map(|(process, (costs, _))| self.row_of_process(process, costs))),
            file: Some(callgrind::write(&self.place, &self.columns, &by_line)?),
        })
    }

    fn row(&self, name: &str, object: &str, costs: &Costs) -> Row {
        let misses = self.columns.iter().zip(costs.misses).map(|(&column, count)| (column.into(), count.into()));
        Row {
            name: name.into(),
            object: object.into(),
            instructions: costs.instructions,
            misses: misses.collect(),
            ..Row::default()
        }
    }

    fn row_of_function(&self, function: &Function, costs: &Costs) -> Row {
        Row { kernel: Some(function.kernel), ..self.row(&function.name, &function.object, costs) }
    }

    fn row_of_process(&self, process: &KnownProcess, costs: &Costs) -> Option<Row> {
        match process {
            KnownProcess::Linux(own) => {
                Some(Row { pid: Some(own.key.pid), ..self.row(&own.name, &own.program, costs) })
            }
            KnownProcess::AddressSpace(root) => Some(self.row(&format!("{root:#x}"), UNKNOWN, costs)),
            KnownProcess::All => None,
        }
    }

    /// Those with the most misses of all kinds. Equals stay in their order.
    fn largest(&self, rows: impl Iterator<Item = Row>) -> Vec<Row> {
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_cached_key(|row| Reverse((row.all_misses(), row.instructions)));
        rows.truncate(self.request.top);
        rows
    }
}
