//! Simulates one interval without knowing the caches' initial contents.

use super::cores::Cores;
use super::geometry::{Hierarchy, Level, Policy};
use super::journal::{Counts, Record, Writer};
use super::sets::{Outcome, Sets, Tag, line_tag, translation_tag};
use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::{Error, Observer, Place, Setting};

/// A block's first use of a line.
#[derive(Clone, Copy)]
struct Fetch {
    line: Tag,
    /// The instruction's position in its block.
    position: u32,
}

/// What running a block asks of the instruction side.
struct Code {
    translation: Tag,
    first_line: Tag,
    /// Few blocks have more than two, and following the pointer misses in the host's cache.
    second_line: Fetch,
    further_lines: Box<[Fetch]>,
}

/// An access that a first level could not call a hit.
#[derive(Clone, Copy)]
struct NoHit {
    /// Twice the instruction's number in the batch, plus one for data.
    time: u32,
    level: Level,
    tag: Tag,
    outcome: Outcome,
}

pub struct Simulator {
    hierarchy: Hierarchy,
    /// For each level under LRU, the ways that this interval knows; an empty way is an unknown one.
    levels: [Sets; Level::ALL.len()],
    stands_alone: bool,
    /// With several vCPUs, `levels` are those of the one that is running.
    cores: Option<Cores>,
    code: Vec<Code>,
    no_hits: Vec<NoHit>,
    counts: Counts,
    journal: Writer,
}

impl Simulator {
    pub fn new(hierarchy: &Hierarchy, place: &Place, setting: Setting) -> Result<Simulator, Error> {
        Ok(Simulator {
            hierarchy: hierarchy.clone(),
            levels: Level::ALL.map(|level| Sets::new(hierarchy.levels[level as usize])),
            stands_alone: setting.stands_alone,
            cores: (setting.cpus > 1).then(|| Cores::new(hierarchy, setting.cpus)),
            code: Vec::new(),
            no_hits: Vec::new(),
            counts: Counts::default(),
            journal: Writer::create(place)?,
        })
    }

    fn simulate(&mut self, batch: &Batch) {
        if let Some(cores) = &mut self.cores {
            cores.switch_to(batch.cpu, &mut self.levels);
            self.counts.invalidations += cores.invalidate(&self.hierarchy, batch.accesses);
        }
        self.first_levels(batch);
        let mut no_hits = std::mem::take(&mut self.no_hits);
        no_hits.sort_by_key(|no_hit| no_hit.time);
        if self.stands_alone {
            no_hits.drain(..).for_each(|no_hit| self.descend_alone(no_hit));
        } else {
            no_hits.drain(..).for_each(|no_hit| self.descend(no_hit));
        }
        self.no_hits = no_hits;
    }

    /// Runs a batch through the first levels. They are independent, so each side gets a tight loop of its own.
    fn first_levels(&mut self, batch: &Batch) {
        let [l1i, l1d, _, _, itlb, dtlb] = &mut self.levels;
        let no_hits = &mut self.no_hits;
        let mut access = |sets: &mut Sets, level, tag, time| {
            let outcome = sets.access(tag);
            if outcome != Outcome::Hit {
                no_hits.push(NoHit { time, level, tag, outcome });
            }
        };

        // Repeating a level's latest access changes nothing under any policy, so the loops may skip it or not.
        let (mut instruction, mut translation) = (0, 0);
        for step in batch.steps {
            let code = &self.code[step.block.index()];
            if code.translation != translation {
                translation = code.translation;
                access(itlb, Level::Itlb, translation, 2 * instruction);
            }
            access(l1i, Level::L1i, code.first_line, 2 * instruction);
            if code.second_line.position < step.executed {
                access(l1i, Level::L1i, code.second_line.line, 2 * (instruction + code.second_line.position));
                for fetch in code.further_lines.iter().take_while(|fetch| fetch.position < step.executed) {
                    access(l1i, Level::L1i, fetch.line, 2 * (instruction + fetch.position));
                }
            }
            instruction += step.executed;
        }
        self.counts.fetches += u64::from(instruction);

        let mut data_accesses = 0;
        for data in batch.accesses.iter().filter(|data| !data.io) {
            let time = 2 * data.instruction + 1;
            access(dtlb, Level::Dtlb, translation_tag(data.vaddr, data.paddr), time);
            let (first, last) = self.hierarchy.lines(data.paddr, data.size);
            access(l1d, Level::L1d, line_tag(first), time);
            if last != first {
                access(l1d, Level::L1d, line_tag(last), time);
            }
            data_accesses += 1;
        }
        self.counts.data_accesses += data_accesses;
    }

    /// Follows an access down from the first level that did not hit.
    fn descend(&mut self, NoHit { mut level, tag, mut outcome, .. }: NoHit) {
        while outcome != Outcome::Hit {
            if outcome == Outcome::Filled && !self.hierarchy.starts_cold(level) {
                return self.leave_to_merge(level, tag);
            }
            self.counts.misses[level as usize] += 1;
            let Some(below) = level.below() else { return };
            level = below;
            if self.hierarchy.levels[level as usize].policy != Policy::Lru {
                return self.leave_to_merge(level, tag);
            }
            outcome = self.levels[level as usize].access(tag);
        }
    }

    /// The same where the merge can at most tell what the LLC held some time ago.
    fn descend_alone(&mut self, NoHit { mut level, tag, mut outcome, .. }: NoHit) {
        while outcome != Outcome::Hit {
            self.counts.unknown[level as usize] += u64::from(outcome == Outcome::Filled);
            if (level, outcome) == (Level::Llc, Outcome::Filled) && self.hierarchy.carry {
                return self.leave_to_merge(level, tag);
            }
            self.counts.misses[level as usize] += 1;
            let Some(below) = level.below() else { return };
            level = below;
            outcome = self.levels[level as usize].access(tag);
        }
    }

    fn leave_to_merge(&mut self, level: Level, tag: Tag) {
        for below in std::iter::successors(level.below(), |level| level.below()) {
            self.hand_over(below, self.levels[below as usize].set_of(tag));
        }
        self.journal.put(Record::Undecided(level, tag));
    }

    /// Tells the merge what is known of a set, and forgets it.
    fn hand_over(&mut self, level: Level, set: usize) {
        let ways = self.levels[level as usize].ways(set);
        let known = ways.iter().take_while(|&&tag| tag != 0).count();
        // The merge saw a lone line arrive as an undecided access, unless that line has been replaced since.
        if known > 1 || known == ways.len() {
            self.journal.put(Record::Known(level, &ways[..known]));
        }
        ways[..known].fill(0);
    }
}

impl Observer for Simulator {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        let mut fetches = Vec::new();
        for (instruction, position) in block.instructions.iter().zip(0..) {
            let (first, last) = self.hierarchy.lines(instruction.paddr, instruction.len);
            fetches.extend([first, last].map(|line| Fetch { line: line_tag(line), position }));
        }
        fetches.dedup_by_key(|fetch| fetch.line);
        let start = block.instructions[0];
        let translation = translation_tag(start.pc, start.paddr);
        let second_line = fetches.get(1).copied().unwrap_or(Fetch { line: 0, position: u32::MAX });
        let further_lines = fetches.get(2..).unwrap_or_default().into();
        self.code.push(Code { translation, first_line: fetches[0].line, second_line, further_lines });
    }

    fn warm(&mut self, batch: &Batch) {
        let counts = self.counts;
        self.simulate(batch);
        self.counts = counts;
        self.journal.put(Record::Warmed);
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.simulate(batch);
        self.journal.spill()
    }

    fn finish(mut self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        (self.counts.cold_starts, self.counts.shared) = (self.stands_alone.into(), self.cores.is_some().into());
        for level in Level::ALL {
            let geometry = self.levels[level as usize].geometry();
            let is_handed_over = if self.stands_alone {
                level == Level::Llc && self.hierarchy.carry
            } else {
                geometry.policy == Policy::Lru
            };
            for set in (0..geometry.sets).filter(|_| is_handed_over) {
                self.hand_over(level, set);
                self.journal.spill()?;
            }
        }
        self.journal.put(Record::End(self.counts));
        self.journal.finish()
    }
}
