//! Finds stored pages that share a stretch of bytes with a new one, at another offset.
//!
//! A database's cache, its journal and its file hold the same blocks, but only the file has them on page boundaries.
//! The index is only a hint: a wrong or forgotten answer costs space, never content.

use crate::entry::{Location, Place};
use crate::record::Parent;
use crate::{PAGE_SIZE, Page};

const SLOT_BITS: u32 = 18;
/// Copies are found if their offset is a multiple of this.
const STEP: usize = 4;
const WINDOW: usize = 32;
/// One window in 2^RARITY is an anchor.
const RARITY: u32 = 6;
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

/// A window of a page, chosen by its content alone, so that every copy chooses it too.
pub(crate) struct Anchor {
    hash: u64,
    offset: i16,
}

pub(crate) fn anchors(page: &Page) -> Vec<Anchor> {
    let mut anchors = Vec::with_capacity(32);
    for offset in (0..=PAGE_SIZE - WINDOW).step_by(STEP) {
        let words = page[offset..offset + WINDOW].as_chunks().0;
        let word = |number: usize| u64::from_le_bytes(words[number]);
        if word(0).wrapping_add(word(2).rotate_left(29)).wrapping_mul(MIXER) >> (64 - RARITY) == 1 {
            let hash = (0..4).fold(0_u64, |hash, number| (hash.rotate_left(31) ^ word(number)).wrapping_mul(MIXER));
            anchors.push(Anchor { hash, offset: i16::try_from(offset).expect("pages are small") });
        }
    }
    anchors
}

#[derive(Clone, Copy, Default)]
struct Slot {
    location: Location,
    tag: u32,
    offset: i16,
}

impl Anchor {
    fn slot(&self) -> usize {
        (self.hash >> (64 - SLOT_BITS)) as usize
    }

    #[expect(clippy::cast_possible_truncation, reason = "the bits below those of the slot")]
    fn tag(&self) -> u32 {
        (self.hash >> (32 - SLOT_BITS)) as u32
    }
}

/// Where each anchor was last seen.
pub(crate) struct SimilarityIndex {
    slots: Vec<Slot>,
}

impl SimilarityIndex {
    pub fn new() -> Self {
        SimilarityIndex { slots: vec![Slot::default(); 1 << SLOT_BITS] }
    }

    pub fn insert(&mut self, anchors: &[Anchor], location: Location) {
        for anchor in anchors {
            self.slots[anchor.slot()] = Slot { location, tag: anchor.tag(), offset: anchor.offset };
        }
    }

    /// Pages on which several anchors agree, the most promising first.
    pub fn candidates(&self, anchors: &[Anchor]) -> Vec<Parent> {
        let vote = |anchor: &Anchor| {
            let slot = self.slots[anchor.slot()];
            let known = slot.tag == anchor.tag() && slot.location.place() != Place::Zero;
            known.then_some(Parent { location: slot.location, shift: slot.offset - anchor.offset })
        };
        let mut votes: Vec<_> = anchors.iter().filter_map(vote).collect();
        votes.sort_unstable();
        let mut groups: Vec<_> = votes.chunk_by(|a, b| a == b).filter(|group| group.len() >= 2).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        groups.into_iter().map(|group| group[0]).collect()
    }

    /// Forgets the locations that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(Location) -> bool) {
        for slot in self.slots.iter_mut().filter(|slot| !keep(slot.location)) {
            *slot = Slot::default();
        }
    }
}
