//! The file in which an interval tells the merge what it could not decide, and what it knew.
//!
//! Each record starts with a word whose low three bits give its kind. 0 to 5: an undecided access to that level, with
//! its tag above. 6: known ways, with the level and their number above, then their tags. 7: the end, then the counts.
//! 15: all so far was warm-up.

use super::geometry::Level;
use super::sets::{Tag, VALID, line_tag};
use crate::words::{WordReader, WordWriter};
use crate::{Error, Place};

const EXTENSION: &str = "journal";
const KNOWN: u64 = 6;
const END: u64 = 7;
const WARMED: u64 = 15;

/// Figures for each level. Only first levels count accesses; those of the others are the misses above them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub fetches: u64,
    pub data_accesses: u64,
    pub misses: [u64; Level::ALL.len()],
    /// Intervals that stood alone, and so started cold.
    pub cold_starts: u64,
    /// Their misses in sets that were not full.
    pub unknown: [u64; Level::ALL.len()],
    /// The accesses to such sets that hit a line which an earlier interval left in the LLC.
    pub carried_hits: u64,
    /// Intervals with several vCPUs.
    pub shared: u64,
    /// Lines that one of those lost to another's store.
    pub invalidations: u64,
}

impl Counts {
    fn figures(&mut self) -> impl Iterator<Item = &mut u64> {
        let Counts { fetches, data_accesses, misses, cold_starts, unknown, carried_hits, shared, invalidations } = self;
        [fetches, data_accesses, cold_starts, carried_hits, shared, invalidations]
            .into_iter()
            .chain(misses)
            .chain(unknown)
    }

    pub fn add(&mut self, mut other: Counts) {
        self.figures().zip(other.figures()).for_each(|(sum, part)| *sum = sum.saturating_add(*part));
    }
}

pub enum Record<'a> {
    /// An access that certainly reached this level, with an outcome that depends on earlier intervals.
    Undecided(Level, Tag),
    /// The most recent lines of one set, newest first. Never empty.
    Known(Level, &'a [Tag]),
    /// The undecided accesses so far are not to be counted.
    Warmed,
    /// The accesses, and the misses that the interval was sure of.
    End(Counts),
}

pub struct Writer(WordWriter);

impl Writer {
    pub fn create(place: &Place) -> Result<Writer, Error> {
        WordWriter::create(place.file(EXTENSION)).map(Writer)
    }

    pub fn put(&mut self, record: Record) {
        match record {
            Record::Undecided(level, tag) => self.0.put((tag & !VALID) << 3 | level as u64),
            Record::Known(level, tags) => {
                self.0.put((tags.len() as u64) << 6 | (level as u64) << 3 | KNOWN);
                tags.iter().for_each(|tag| self.0.put(tag & !VALID));
            }
            Record::Warmed => self.0.put(WARMED),
            Record::End(mut counts) => {
                self.0.put(END);
                counts.figures().for_each(|figure| self.0.put(*figure));
            }
        }
    }

    pub fn spill(&mut self) -> Result<(), Error> {
        self.0.spill()
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.0.flush()
    }
}

pub struct Reader {
    words: WordReader,
    tags: Vec<Tag>,
}

impl Reader {
    pub fn open(place: &Place) -> Result<Reader, Error> {
        Ok(Reader { words: WordReader::open(place.file(EXTENSION))?, tags: Vec::new() })
    }

    /// The next record. `ways` gives each level's number of ways, which bounds a record's size.
    #[inline]
    pub fn take(&mut self, ways: impl Fn(Level) -> usize) -> Result<Record<'_>, Error> {
        let word = self.words.take()?;
        match word & 7 {
            KNOWN => {
                let count = word >> 6;
                let level = Level::ALL.get((word >> 3 & 7) as usize);
                let Some(&level) = level.filter(|&&level| (1..=ways(level) as u64).contains(&count)) else {
                    return Err(self.words.damaged("a set does not fit the cache"));
                };
                self.tags.clear();
                for _ in 0..count {
                    self.tags.push(line_tag(self.words.take()?));
                }
                Ok(Record::Known(level, &self.tags))
            }
            END if word == WARMED => Ok(Record::Warmed),
            END => {
                let mut counts = Counts::default();
                for figure in counts.figures() {
                    *figure = self.words.take()?;
                }
                Ok(Record::End(counts))
            }
            _ => Ok(Record::Undecided(Level::ALL[(word & 7) as usize], line_tag(word >> 3))),
        }
    }
}
