//! Simulates one interval without knowing the caches' initial contents.

use super::cores::Cores;
use super::geometry::{Hierarchy, Level, Policy};
use super::journal::{Counts, Record, Writer};
use super::sets::{Outcome, Sets, Tag, line_tag, translation_tag};
use super::sieve::{CAPACITY, Sieve};
use crate::event::{Access, Batch, Block, BlockId, PAGE_SIZE, Step};
use crate::{Error, Observer, Place, Setting};

/// Ends a list of fetches.
const NO_FETCH: Fetch = Fetch { line: 0, position: u32::MAX };

/// A block's first use of a line.
#[derive(Clone, Copy)]
struct Fetch {
    line: Tag,
    /// The instruction's position in its block.
    position: u32,
}

/// What running a block asks of the instruction side. Two of these share a line of the host's cache.
#[repr(align(32))]
struct Code {
    translation: Tag,
    /// The second is the same as the first if it has only one.
    lines: [Tag; 2],
    second_position: u32,
    /// Where its other lines start in [`Simulator::further_fetches`]. Few blocks have any, and the rest have 0 here.
    further: u32,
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

/// Those of one batch, each in order.
#[derive(Default)]
struct NoHits {
    instructions: Vec<NoHit>,
    data: Vec<NoHit>,
    /// Of both TLBs, which have nothing below them.
    translations: Vec<NoHit>,
}

impl NoHits {
    /// The L2 sees those of both first levels in the order of their times.
    fn drain(&mut self, mut visit: impl FnMut(NoHit)) {
        let mut data = self.data.drain(..).peekable();
        for fetch in self.instructions.drain(..) {
            std::iter::from_fn(|| data.next_if(|access| access.time < fetch.time)).for_each(&mut visit);
            visit(fetch);
        }
        data.chain(self.translations.drain(..)).for_each(visit);
    }
}

pub struct Simulator {
    hierarchy: Hierarchy,
    /// For each level under LRU, the ways that this interval knows; an empty way is an unknown one.
    levels: [Sets; Level::ALL.len()],
    /// Before the L1I, the L1D, the ITLB and the DTLB.
    sieves: Box<[Sieve; 4]>,
    stands_alone: bool,
    /// With several vCPUs, `levels` are those of the one that is running.
    cores: Option<Cores>,
    code: Vec<Code>,
    further_fetches: Vec<Fetch>,
    no_hits: NoHits,
    counts: Counts,
    journal: Writer,
}

impl Simulator {
    pub fn new(hierarchy: &Hierarchy, place: &Place, setting: Setting) -> Result<Simulator, Error> {
        Ok(Simulator {
            hierarchy: hierarchy.clone(),
            levels: Level::ALL.map(|level| Sets::new(hierarchy.levels[level as usize])),
            sieves: Box::new(
                [Level::L1i, Level::L1d, Level::Itlb, Level::Dtlb]
                    .map(|level| Sieve::new(hierarchy.levels[level as usize])),
            ),
            stands_alone: setting.stands_alone,
            cores: (setting.cpus > 1).then(|| Cores::new(hierarchy, setting.cpus)),
            code: Vec::new(),
            further_fetches: vec![NO_FETCH],
            no_hits: NoHits::default(),
            counts: Counts::default(),
            journal: Writer::create(place)?,
        })
    }

    fn simulate(&mut self, batch: &Batch) {
        if let Some(cores) = &mut self.cores {
            if cores.switch_to(batch.cpu, &mut self.levels) {
                self.sieves.iter_mut().for_each(Sieve::forget);
            }
            self.counts.invalidations += cores.invalidate(&self.hierarchy, batch.accesses);
        }
        self.fetch(batch.steps);
        self.load_and_store(batch.accesses);
        let mut no_hits = std::mem::take(&mut self.no_hits);
        if self.stands_alone {
            no_hits.drain(|no_hit| self.descend_alone(no_hit));
        } else {
            no_hits.drain(|no_hit| self.descend(no_hit));
        }
        self.no_hits = no_hits;
    }

    // The first levels are independent, so each side gets a tight loop of its own.
    #[inline(never)]
    fn fetch(&mut self, steps: &[Step]) {
        let ([l1i, _, _, _, itlb, _], [lines, _, pages, _]) = (&mut self.levels, &mut *self.sieves);
        let (mut instruction, mut kept_lines, mut kept_pages) = (0, 0, 0);
        let blocks = &self.code[..];
        for chunk in steps.chunks(CAPACITY / 2) {
            for step in chunk {
                let code = &blocks[step.block.index()];
                let start = instruction;
                instruction += step.executed;
                if !pages.is_latest(code.translation) {
                    pages.offer(&mut kept_pages, code.translation, 0);
                }
                if lines.is_latest(code.lines[0]) & lines.is_latest(code.lines[1]) & (code.further == 0) {
                    continue;
                }
                lines.offer(&mut kept_lines, code.lines[0], 2 * start);
                let line = code.lines[usize::from(code.second_position < step.executed)];
                lines.offer(&mut kept_lines, line, start.wrapping_add(code.second_position).wrapping_mul(2));
                if code.further != 0 {
                    let further = &self.further_fetches[code.further as usize..];
                    for fetch in further.iter().take_while(|fetch| fetch.position < step.executed) {
                        lines.offer(&mut kept_lines, fetch.line, 2 * (start + fetch.position));
                        look_up(l1i, Level::L1i, lines.take(&mut kept_lines), &mut self.no_hits.instructions);
                    }
                }
            }
            look_up(itlb, Level::Itlb, pages.take(&mut kept_pages), &mut self.no_hits.translations);
            look_up(l1i, Level::L1i, lines.take(&mut kept_lines), &mut self.no_hits.instructions);
        }
        self.counts.fetches += u64::from(instruction);
    }

    #[inline(never)]
    fn load_and_store(&mut self, accesses: &[Access]) {
        let ([_, l1d, _, _, _, dtlb], [_, lines, _, pages]) = (&mut self.levels, &mut *self.sieves);
        let (shift, mut to_devices, mut kept_lines, mut kept_pages) = (self.hierarchy.line_shift, 0, 0, 0);
        for chunk in accesses.chunks(CAPACITY / 2) {
            for data in chunk {
                if data.io {
                    to_devices += 1;
                    continue;
                }
                let (time, first) = (2 * data.instruction + 1, data.paddr >> shift);
                pages.offer(&mut kept_pages, translation_tag(data.vaddr, data.paddr), 0);
                lines.offer(&mut kept_lines, line_tag(first), time);
                if data.paddr.wrapping_add(data.size.into()).wrapping_sub(1) >> shift != first {
                    lines.offer(&mut kept_lines, line_tag(self.hierarchy.lines(data.paddr, data.size).1), time);
                }
            }
            look_up(dtlb, Level::Dtlb, pages.take(&mut kept_pages), &mut self.no_hits.translations);
            look_up(l1d, Level::L1d, lines.take(&mut kept_lines), &mut self.no_hits.data);
        }
        self.counts.data_accesses += accesses.len() as u64 - to_devices;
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

#[inline(never)]
fn look_up(sets: &mut Sets, level: Level, accesses: &[(Tag, u32)], no_hits: &mut Vec<NoHit>) {
    sets.access_all(accesses, |tag, time, outcome| no_hits.push(NoHit { time, level, tag, outcome }));
}

impl Observer for Simulator {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        let first = self.further_fetches.len();
        for (instruction, position) in block.instructions.iter().zip(0..) {
            let (low, high) = self.hierarchy.lines(instruction.paddr, instruction.len);
            for line in [low, high].map(line_tag) {
                if self.further_fetches.last().is_none_or(|last| last.line != line) {
                    self.further_fetches.push(Fetch { line, position });
                }
            }
        }
        let mut fetches = self.further_fetches.drain(first..self.further_fetches.len().min(first + 2));
        let line = fetches.next().expect("a block has an instruction").line;
        let second = fetches.next().unwrap_or(Fetch { line, ..NO_FETCH });
        drop(fetches);
        let mut further = 0;
        if self.further_fetches.len() > first {
            further = u32::try_from(first).expect("the tables of 2^32 lines exceed any memory");
            self.further_fetches.push(NO_FETCH);
        }
        let start = block.instructions[0];
        let translation = translation_tag(start.pc, start.paddr);
        self.code.push(Code { translation, lines: [line, second.line], second_position: second.position, further });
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
