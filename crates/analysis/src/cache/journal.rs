//! The file in which an interval tells the merge what it could not decide, and what it knew.
//!
//! Each record starts with a word whose low four bits give its kind. The kinds 0 to 5 are an undecided access to that
//! level. Above the kind is the tag, or for known ways the level and their number. Further words follow for some kinds.

use super::geometry::Level;
use super::sets::{Tag, line_of, line_tag};
use crate::attribution::Site;
use crate::words::{WordReader, WordWriter};
use crate::{Error, Place};

const EXTENSION: &str = "journal";
const KIND_BITS: u32 = 4;
const KNOWN: u64 = 6;
const DIRTY: u64 = 7;
const CLEAN: u64 = 8;
const EVICTED: u64 = 9;
const FLUSHED: u64 = 10;
const SLICE: u64 = 11;
const END: u64 = 12;

/// The figures of user or of kernel code. Only first levels count accesses; those of the others are the misses above.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub fetches: u64,
    pub data_accesses: u64,
    pub misses: [u64; Level::ALL.len()],
}

/// The figures of a stretch of the run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Of user code, then of kernel code.
    pub shares: [Share; 2],
    pub writebacks: u64,
    pub prefetches: u64,
    pub flushes: u64,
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
        let Counts {
            shares,
            writebacks,
            prefetches,
            flushes,
            cold_starts,
            unknown,
            carried_hits,
            shared,
            invalidations,
        } = self;
        let shares = shares
            .iter_mut()
            .flat_map(|Share { fetches, data_accesses, misses }| [fetches, data_accesses].into_iter().chain(misses));
        [writebacks, prefetches, flushes, cold_starts, carried_hits, shared, invalidations]
            .into_iter()
            .chain(shares)
            .chain(unknown)
    }

    pub fn add(&mut self, mut other: Counts) {
        self.figures().zip(other.figures()).for_each(|(sum, part)| *sum = sum.saturating_add(*part));
    }

    pub fn instructions(&self) -> u64 {
        self.shares[0].fetches.saturating_add(self.shares[1].fetches)
    }

    pub fn misses(&self, level: Level) -> u64 {
        self.shares[0].misses[level as usize].saturating_add(self.shares[1].misses[level as usize])
    }
}

/// What an access counts for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its misses count for user code.
    User,
    /// They count for kernel code.
    Kernel,
    /// A prefetch or a flush. It has no misses, but its traffic counts.
    Hint,
    /// Nothing of it counts.
    WarmUp,
}

impl Role {
    const ALL: [Role; 4] = [Role::User, Role::Kernel, Role::Hint, Role::WarmUp];

    /// The position in [`Counts::shares`], if its misses count.
    pub fn share(self) -> Option<usize> {
        matches!(self, Role::User | Role::Kernel).then_some(self as usize)
    }
}

/// Where an access comes from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub role: Role,
    /// Its instruction, if misses are attributed.
    pub site: Site,
    /// The number of that in the interval, if the traffic is traced.
    pub instruction: u64,
}

pub enum Record<'a> {
    /// An access that certainly reached this level, with an outcome that depends on earlier intervals.
    Undecided(Level, Tag, Origin),
    /// The most recent lines of one set, newest first. Never empty.
    Known(Level, &'a [Tag]),
    /// A line, and whether it is dirty now.
    State(Tag, bool),
    /// A line has left the LLC, and only the merge knows whether it was dirty.
    Evicted(Tag),
    /// A line is flushed.
    Flushed(Tag, Origin),
    /// What the interval was sure of since the last slice.
    Slice(Counts),
    /// The same for its last slice.
    End(Counts),
}

pub struct Writer(WordWriter);

impl Writer {
    pub fn create(place: &Place) -> Result<Writer, Error> {
        WordWriter::create(place.file(EXTENSION)).map(Writer)
    }

    pub fn put(&mut self, record: Record) {
        let (kind, operand) = match record {
            Record::Undecided(level, tag, _) => (level as u64, line_of(tag)),
            Record::Known(level, tags) => (KNOWN, (tags.len() as u64) << KIND_BITS | level as u64),
            Record::State(tag, is_dirty) => (if is_dirty { DIRTY } else { CLEAN }, line_of(tag)),
            Record::Evicted(tag) => (EVICTED, line_of(tag)),
            Record::Flushed(tag, _) => (FLUSHED, line_of(tag)),
            Record::Slice(_) => (SLICE, 0),
            Record::End(_) => (END, 0),
        };
        self.0.put(operand << KIND_BITS | kind);
        match record {
            Record::Undecided(_, _, origin) | Record::Flushed(_, origin) => {
                let words = [origin.role as u64, origin.instruction].into_iter().chain(origin.site.to_words());
                words.for_each(|word| self.0.put(word));
            }
            Record::Known(_, tags) => tags.iter().for_each(|&tag| self.0.put(line_of(tag))),
            Record::Slice(mut counts) | Record::End(mut counts) => {
                counts.figures().for_each(|figure| self.0.put(*figure))
            }
            Record::State(..) | Record::Evicted(_) => {}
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
        let tag = line_tag(word >> KIND_BITS);
        Ok(match word % (1 << KIND_BITS) {
            KNOWN => self.known(word >> KIND_BITS, ways)?,
            kind @ (DIRTY | CLEAN) => Record::State(tag, kind == DIRTY),
            EVICTED => Record::Evicted(tag),
            FLUSHED => Record::Flushed(tag, self.origin()?),
            SLICE => Record::Slice(self.counts()?),
            END => Record::End(self.counts()?),
            level => Record::Undecided(self.words.one_of(&Level::ALL, level)?, tag, self.origin()?),
        })
    }

    fn known(&mut self, operand: u64, ways: impl Fn(Level) -> usize) -> Result<Record<'_>, Error> {
        let level = self.words.one_of(&Level::ALL, operand % (1 << KIND_BITS))?;
        let count = operand >> KIND_BITS;
        if !(1..=ways(level) as u64).contains(&count) {
            return Err(self.words.damaged("a set does not fit the cache"));
        }
        self.tags.clear();
        for _ in 0..count {
            self.tags.push(line_tag(self.words.take()?));
        }
        Ok(Record::Known(level, &self.tags))
    }

    fn origin(&mut self) -> Result<Origin, Error> {
        let role = self.words.take()?;
        Ok(Origin {
            role: self.words.one_of(&Role::ALL, role)?,
            instruction: self.words.take()?,
            site: Site::of_words([self.words.take()?, self.words.take()?]),
        })
    }

    fn counts(&mut self) -> Result<Counts, Error> {
        let mut counts = Counts::default();
        for figure in counts.figures() {
            *figure = self.words.take()?;
        }
        Ok(counts)
    }
}
