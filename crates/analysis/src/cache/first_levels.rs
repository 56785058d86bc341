//! Runs a batch through the first-level caches and the TLBs, which see every instruction and access.
//!
//! They are independent of each other, so each side gets a tight loop of its own. What they cannot call a hit is kept,
//! to be followed down in the order of its time.

use super::geometry::{Hierarchy, Level};
use super::sets::{Outcome, Sets, Tag, line_tag, translation_tag};
use super::sieve::{CAPACITY, Sieve};
use crate::event::{Access, Block, Step};

/// Ends a list of fetches.
const NO_FETCH: Fetch = Fetch { line: 0, position: u16::MAX };

/// A block's first use of a line.
#[derive(Clone, Copy)]
struct Fetch {
    line: Tag,
    /// The instruction's position in its block.
    position: u16,
}

/// What running a block asks of the instruction side. Two of these share a line of the host's cache.
#[repr(align(32))]
struct Code {
    translation: Tag,
    /// The second is the same as the first if it has only one.
    lines: [Tag; 2],
    second_position: u16,
    kernel: bool,
    /// Where its other lines start in [`FirstLevels::further_fetches`]. Few blocks have any, and the rest have 0 here.
    further: u32,
}

/// An access that a first level could not call a hit.
#[derive(Clone, Copy)]
pub struct NoHit {
    /// Twice the instruction's number in the batch, plus one for data.
    time: u32,
    pub level: Level,
    pub tag: Tag,
    pub outcome: Outcome,
}

impl NoHit {
    /// The number of its instruction in the batch.
    pub fn instruction(&self) -> u32 {
        self.time / 2
    }
}

pub struct FirstLevels {
    /// Before the L1I, the L1D, the ITLB and the DTLB.
    sieves: Box<[Sieve; 4]>,
    code: Vec<Code>,
    further_fetches: Vec<Fetch>,
    /// The accesses that were no hits in the L1I, in order.
    fetches: Vec<NoHit>,
    /// The same for the L1D.
    data: Vec<NoHit>,
    /// The same for both TLBs, which have nothing below them.
    translations: Vec<NoHit>,
}

impl FirstLevels {
    pub fn new(hierarchy: &Hierarchy) -> Self {
        let sieve = |level: Level| Sieve::new(hierarchy.levels[level as usize]);
        Self {
            sieves: Box::new([Level::L1i, Level::L1d, Level::Itlb, Level::Dtlb].map(sieve)),
            code: Vec::new(),
            further_fetches: vec![NO_FETCH],
            fetches: Vec::new(),
            data: Vec::new(),
            translations: Vec::new(),
        }
    }

    /// Works out the lines of the next block.
    pub fn announce(&mut self, block: &Block, hierarchy: &Hierarchy) {
        let first = self.further_fetches.len();
        for (instruction, position) in block.instructions.iter().zip(0..) {
            let (low, high) = hierarchy.lines(instruction.paddr, instruction.len);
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
        self.code.push(Code {
            translation: translation_tag(start.pc, start.paddr),
            lines: [line, second.line],
            second_position: second.position,
            kernel: block.is_kernel(),
            further,
        });
    }

    #[inline]
    pub fn is_kernel(&self, step: &Step) -> bool {
        self.code[step.block.index()].kernel
    }

    /// For when the levels have been exchanged for another vCPU's.
    pub fn forget(&mut self) {
        self.sieves.iter_mut().for_each(Sieve::forget);
    }

    /// For when a line has been put into the L1D or taken out of it.
    pub fn forget_data_set_of(&mut self, tag: Tag) {
        let [_, data, ..] = &mut *self.sieves;
        data.forget_set_of(tag);
    }

    /// Fetches steps that start with the batch's instruction `first`, and returns the number of the one after them.
    #[inline(never)]
    pub fn fetch(&mut self, levels: &mut [Sets; Level::ALL.len()], steps: &[Step], first: u32) -> u32 {
        let ([l1i, _, _, _, itlb, _], [lines, _, pages, _]) = (levels, &mut *self.sieves);
        let (mut instruction, mut kept_lines, mut kept_pages) = (first, 0, 0);
        let blocks = &self.code[..];
        for chunk in steps.chunks(CAPACITY / 2) {
            for step in chunk {
                let code = &blocks[step.block.index()];
                let start = instruction;
                instruction += step.executed;
                if !pages.is_latest(code.translation) {
                    pages.offer(&mut kept_pages, code.translation, 2 * start);
                }
                if lines.is_latest(code.lines[0]) & lines.is_latest(code.lines[1]) & (code.further == 0) {
                    continue;
                }
                lines.offer(&mut kept_lines, code.lines[0], 2 * start);
                let second = u32::from(code.second_position);
                lines.offer(&mut kept_lines, code.lines[usize::from(second < step.executed)], 2 * (start + second));
                if code.further != 0 {
                    let further = &self.further_fetches[code.further as usize..];
                    for fetch in further.iter().take_while(|fetch| u32::from(fetch.position) < step.executed) {
                        lines.offer(&mut kept_lines, fetch.line, 2 * (start + u32::from(fetch.position)));
                        look_up(l1i, Level::L1i, lines.take(&mut kept_lines), &mut self.fetches);
                    }
                }
            }
            look_up(itlb, Level::Itlb, pages.take(&mut kept_pages), &mut self.translations);
            look_up(l1i, Level::L1i, lines.take(&mut kept_lines), &mut self.fetches);
        }
        instruction
    }

    /// Returns how many of the accesses went to memory rather than to a device.
    #[inline(never)]
    pub fn load_and_store(
        &mut self,
        levels: &mut [Sets; Level::ALL.len()],
        accesses: &[Access],
        hierarchy: &Hierarchy,
    ) -> u64 {
        let ([_, l1d, _, _, _, dtlb], [_, lines, _, pages]) = (levels, &mut *self.sieves);
        let (shift, mut to_devices, mut kept_lines, mut kept_pages) = (hierarchy.line_shift, 0, 0, 0);
        for chunk in accesses.chunks(CAPACITY / 2) {
            for data in chunk {
                if data.io {
                    to_devices += 1;
                    continue;
                }
                let (time, first) = (2 * data.instruction + 1, data.paddr >> shift);
                pages.offer(&mut kept_pages, translation_tag(data.vaddr, data.paddr), time);
                lines.offer(&mut kept_lines, line_tag(first), time);
                if data.paddr.wrapping_add(data.size.into()).wrapping_sub(1) >> shift != first {
                    let last = hierarchy.lines(data.paddr, data.size).1;
                    for line in first + 1..last {
                        lines.offer(&mut kept_lines, line_tag(line), time);
                        look_up(l1d, Level::L1d, lines.take(&mut kept_lines), &mut self.data);
                    }
                    lines.offer(&mut kept_lines, line_tag(last), time);
                }
            }
            look_up(dtlb, Level::Dtlb, pages.take(&mut kept_pages), &mut self.translations);
            look_up(l1d, Level::L1d, lines.take(&mut kept_lines), &mut self.data);
        }
        accesses.len() as u64 - to_devices
    }

    /// Hands over the no-hits of the instructions before `end`, up to which the data side has run. The L2 sees those of
    /// both first levels in the order of their times.
    #[inline]
    pub fn drain(&mut self, end: u32, mut visit: impl FnMut(NoHit)) {
        let mut data = self.data.drain(..).peekable();
        let fetched = self.fetches.partition_point(|fetch| fetch.instruction() < end);
        for fetch in self.fetches.drain(..fetched) {
            std::iter::from_fn(|| data.next_if(|access| access.time < fetch.time)).for_each(&mut visit);
            visit(fetch);
        }
        data.chain(self.translations.drain(..)).for_each(visit);
    }
}

#[inline(never)]
fn look_up(sets: &mut Sets, level: Level, accesses: &[(Tag, u32)], no_hits: &mut Vec<NoHit>) {
    sets.access_all(accesses, |tag, time, outcome| no_hits.push(NoHit { time, level, tag, outcome }));
}
