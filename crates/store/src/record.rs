//! A record: one page, either whole or as its difference from another page.

use crate::entry::Location;
use crate::{PAGE_SIZE, Page};

/// The most deltas between a page and whole content.
pub(crate) const MAX_DEPTH: usize = 8;

const WORDS: usize = PAGE_SIZE / 8;
const MASK_BYTES: usize = WORDS / 8;

pub(crate) enum Record<'a> {
    Whole(&'a Page),
    Delta { parent: Location, changes: &'a [u8] },
}

impl Record<'_> {
    pub fn parse(bytes: &[u8]) -> Option<Record<'_>> {
        if let Ok(page) = bytes.try_into() {
            return Some(Record::Whole(page));
        }
        let (parent, changes) = bytes.split_first_chunk()?;
        Some(Record::Delta { parent: Location(u64::from_le_bytes(*parent)), changes })
    }
}

/// Writes `page` to `out` as a delta from `old`, if that promises to be smaller than the whole page.
pub(crate) fn encode_delta(parent: Location, old: &Page, page: &Page, out: &mut Vec<u8>) -> bool {
    let (old, new) = (old.as_chunks::<8>().0, page.as_chunks::<8>().0);
    let changed = old.iter().zip(new).filter(|(old, new)| old != new).count();
    let used = new.iter().filter(|word| **word != [0; 8]).count();
    if changed * 4 > used * 3 {
        return false;
    }
    out.clear();
    out.extend(parent.0.to_le_bytes());
    out.extend([0; MASK_BYTES]);
    for word in (0..WORDS).filter(|&word| old[word] != new[word]) {
        out[8 + word / 8] |= 1 << (word % 8);
        out.extend(new[word]);
    }
    true
}

/// Turns the parent's content in `page` into the delta's.
pub(crate) fn apply_delta(changes: &[u8], page: &mut Page) -> Option<()> {
    let (mask, words) = changes.split_at_checked(MASK_BYTES)?;
    let mut words = words.as_chunks::<8>().0.iter();
    for (mask, group) in mask.as_chunks().0.iter().zip(page.as_chunks_mut().0.chunks_mut(64)) {
        let mut mask = u64::from_le_bytes(*mask);
        while mask != 0 {
            group[mask.trailing_zeros() as usize] = *words.next()?;
            mask &= mask - 1;
        }
    }
    Some(())
}
