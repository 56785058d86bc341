//! A record: one page, either whole or as its difference from what other pages predict.

use crate::entry::Location;
use crate::{PAGE_SIZE, Page};

/// The most records and base blocks that reading one page may need. This bounds the depth of deltas.
pub(crate) const MAX_COST: usize = 8;

const WORDS: usize = PAGE_SIZE / 8;
const MASK_BYTES: usize = WORDS / 8;
const PARENT_BYTES: usize = 10;

/// A page that predicts another: its byte `n + shift` stands for the other's byte `n`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Parent {
    pub location: Location,
    pub shift: i16,
}

impl Parent {
    /// Copies the part of `content` that overlaps `page`.
    pub fn overlay(self, content: &Page, page: &mut Page) {
        let distance = usize::from(self.shift.unsigned_abs()).min(PAGE_SIZE);
        if self.shift >= 0 {
            page[..PAGE_SIZE - distance].copy_from_slice(&content[distance..]);
        } else {
            page[distance..].copy_from_slice(&content[..PAGE_SIZE - distance]);
        }
    }
}

pub(crate) enum Record<'a> {
    Whole(&'a Page),
    Delta(Delta<'a>),
}

/// A page of zeros, overlaid by each parent in turn, and then corrected word by word.
pub(crate) struct Delta<'a> {
    parents: &'a [[u8; PARENT_BYTES]],
    mask: &'a [u8; MASK_BYTES],
    words: &'a [u8],
}

impl Record<'_> {
    pub fn parse(bytes: &[u8]) -> Option<Record<'_>> {
        if let Ok(page) = bytes.try_into() {
            return Some(Record::Whole(page));
        }
        let (&count, rest) = bytes.split_first()?;
        let (parents, rest) = rest.split_at_checked(usize::from(count) * PARENT_BYTES)?;
        let (mask, words) = rest.split_first_chunk()?;
        Some(Record::Delta(Delta { parents: parents.as_chunks().0, mask, words }))
    }
}

impl Delta<'_> {
    pub fn parents(&self) -> impl Iterator<Item = Parent> {
        self.parents.iter().map(|&[location @ .., low, high]| Parent {
            location: Location(u64::from_le_bytes(location)),
            shift: i16::from_le_bytes([low, high]),
        })
    }

    /// Turns the parents' prediction in `page` into the content.
    pub fn correct(&self, page: &mut Page) -> Option<()> {
        let mut words = self.words.as_chunks::<8>().0.iter();
        for (mask, group) in self.mask.as_chunks().0.iter().zip(page.as_chunks_mut().0.chunks_mut(64)) {
            for position in set_bits(u64::from_le_bytes(*mask)) {
                group[position] = *words.next()?;
            }
        }
        Some(())
    }
}

fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        position
    })
}

/// The number of 8-byte words in which two pages differ.
pub(crate) fn distance(a: &Page, b: &Page) -> usize {
    a.as_chunks::<8>().0.iter().zip(b.as_chunks().0).map(|(a, b)| usize::from(a != b)).sum()
}

/// The delta from `prediction`, which `parents` make, to `page`. The two must have much in common.
pub(crate) fn encode_delta(parents: &[Parent], prediction: &Page, page: &Page) -> Vec<u8> {
    let mut record = Vec::with_capacity(PAGE_SIZE);
    record.push(u8::try_from(parents.len()).expect("each parent has a cost"));
    for parent in parents {
        record.extend(parent.location.0.to_le_bytes());
        record.extend(parent.shift.to_le_bytes());
    }
    let masks = record.len();
    record.extend([0; MASK_BYTES]);
    let groups = prediction.as_chunks::<8>().0.chunks(64).zip(page.as_chunks::<8>().0.chunks(64));
    for (number, (old, new)) in groups.enumerate() {
        let mask = old.iter().zip(new).rfold(0, |mask, (old, new)| mask << 1 | u64::from(old != new));
        record[masks + number * 8..][..8].copy_from_slice(&mask.to_le_bytes());
        set_bits(mask).for_each(|position| record.extend_from_slice(&new[position]));
    }
    assert!(record.len() < PAGE_SIZE, "a record of this length would read as a whole page");
    record
}
