//! The file in which an interval tells the merge which branches it could not judge, and what it knew in the end.
//!
//! Each record is a word for its kind, and then its fields in their order.

use super::gshare::{COUNTERS, STRONGLY_TAKEN, TARGETS};
use super::outcome::{Branch, BranchKind, Outcome};
use crate::attribution::Site;
use crate::words::{WordReader, WordWriter};
use crate::{Error, Place};

const EXTENSION: &str = "journal";

/// The figures of a stretch of the run. The arrays go by kind of branch.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub instructions: u64,
    pub executed: [u64; 2],
    pub mispredicted: [u64; 2],
}

pub enum Record {
    /// The address of the interval's first instruction, which settles the last branch of the interval before.
    Start(u64),
    /// A branch that met a state from earlier intervals, with the history before it if that was known.
    Undecided(Outcome, Option<u64>, Site),
    /// What the interval was sure of since the last slice.
    Slice(Counts),
    /// A counter's position, and its value at the end.
    Counter(usize, u8),
    /// The same for a target.
    Target(usize, u64),
    /// The history at the end.
    History(u64),
    /// The interval's last instruction is this branch.
    Unfinished(Branch, Site),
    /// The end, and whether the interval started cold.
    End(bool),
}

pub struct Writer(pub WordWriter);

impl Writer {
    pub fn create(place: &Place) -> Result<Self, Error> {
        WordWriter::create(place.file(EXTENSION)).map(Self)
    }

    pub fn put(&mut self, record: Record) {
        let words: &[u64] = match record {
            Record::Start(pc) => &[0, pc],
            Record::Undecided(Outcome { kind, pc, value }, history, site) => {
                let [owner, spot] = site.to_words();
                &[1, kind as u64, pc, value, history.map_or(0, |history| history + 1), owner, spot]
            }
            Record::Slice(Counts { instructions, executed, mispredicted }) => {
                &[2, instructions, executed[0], executed[1], mispredicted[0], mispredicted[1]]
            }
            Record::Counter(position, value) => &[3, position as u64, value.into()],
            Record::Target(position, target) => &[4, position as u64, target],
            Record::History(history) => &[5, history],
            Record::Unfinished(Branch { kind, pc, successors }, site) => {
                let [owner, spot] = site.to_words();
                &[6, kind as u64, pc, successors[0], successors[1], owner, spot]
            }
            Record::End(started_cold) => &[7, started_cold.into()],
        };
        words.iter().for_each(|&word| self.0.put(word));
    }
}

pub struct Reader(WordReader);

impl Reader {
    pub fn open(place: &Place) -> Result<Self, Error> {
        WordReader::open(place.file(EXTENSION)).map(Self)
    }

    fn pair(&mut self) -> Result<[u64; 2], Error> {
        Ok([self.0.take()?, self.0.take()?])
    }

    fn below<T: TryFrom<u64>>(&mut self, limit: usize) -> Result<T, Error> {
        let number = Some(self.0.take()?).filter(|&word| word < limit as u64).and_then(|word| word.try_into().ok());
        number.ok_or_else(|| self.0.damaged("a number does not fit the predictor"))
    }

    fn kind(&mut self) -> Result<BranchKind, Error> {
        self.below(BranchKind::ALL.len()).map(|position: usize| BranchKind::ALL[position])
    }

    pub fn take(&mut self) -> Result<Record, Error> {
        Ok(match self.below(8)? {
            0_u8 => Record::Start(self.0.take()?),
            1 => {
                let outcome = Outcome { kind: self.kind()?, pc: self.0.take()?, value: self.0.take()? };
                Record::Undecided(outcome, self.0.take()?.checked_sub(1), Site::of_words(self.pair()?))
            }
            2 => Record::Slice(Counts {
                instructions: self.0.take()?,
                executed: self.pair()?,
                mispredicted: self.pair()?,
            }),
            3 => Record::Counter(self.below(COUNTERS)?, self.below(usize::from(STRONGLY_TAKEN) + 1)?),
            4 => Record::Target(self.below(TARGETS)?, self.0.take()?),
            5 => Record::History(self.0.take()?),
            6 => {
                let branch = Branch { kind: self.kind()?, pc: self.0.take()?, successors: self.pair()? };
                Record::Unfinished(branch, Site::of_words(self.pair()?))
            }
            _ => Record::End(self.0.take()? != 0),
        })
    }
}
