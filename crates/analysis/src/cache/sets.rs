//! The contents of one set-associative cache or TLB.

use std::hint::select_unpredictable;

use super::geometry::{Geometry, Policy};
use crate::event::PAGE_SHIFT;

/// A cache line or a translation. Zero is an empty way, so that new sets are untouched zero pages.
pub type Tag = u64;

/// The low bits of a tag, which choose its set.
const INDEX_BITS: u32 = 36;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;
/// Set in every tag, above all its other bits.
pub const VALID: Tag = 1 << 60;

/// A way whose line was flushed, or taken by another vCPU. Unlike an empty one, it is known to hold nothing.
const INVALIDATED: Tag = 1;

/// The tag of the line with this number.
#[inline]
pub fn line_tag(line: u64) -> Tag {
    line & (VALID - 1) | VALID
}

/// The number of a line, from its tag.
#[inline]
pub fn line_of(tag: Tag) -> u64 {
    tag & !VALID
}

/// The tag of a translation. Naming both pages keeps address spaces apart without knowing which one is current.
#[inline]
pub fn translation_tag(vaddr: u64, paddr: u64) -> Tag {
    line_tag(vaddr >> PAGE_SHIFT & INDEX_MASK | (paddr >> PAGE_SHIFT) << INDEX_BITS)
}

/// What an access found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Hit,
    /// A miss that took an empty way.
    Filled,
    /// A miss in a full set.
    Replaced,
}

/// Under LRU and FIFO a set is ordered from newest to oldest. Under every policy, empty ways come after lines.
pub struct Sets {
    geometry: Geometry,
    /// `sets - 1` if that works as a mask.
    mask: Option<usize>,
    tags: Vec<Tag>,
    /// For pseudo-LRU, each set's tree: bit n is node n, and points away from the latest access.
    trees: Vec<u64>,
    random: u64,
    /// Whether any line ever was.
    invalidated: bool,
    /// What the latest miss of [`Sets::access`] has replaced.
    replaced: Tag,
}

impl Sets {
    pub fn new(geometry: Geometry) -> Sets {
        Sets {
            geometry,
            mask: geometry.sets.is_power_of_two().then_some(geometry.sets - 1),
            tags: vec![0; geometry.sets * geometry.ways],
            trees: vec![0; if geometry.policy == Policy::Plru { geometry.sets } else { 0 }],
            random: 1,
            invalidated: false,
            replaced: 0,
        }
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    #[inline]
    pub fn set_of(&self, tag: Tag) -> usize {
        let index = (tag & INDEX_MASK) as usize;
        self.mask.map_or_else(|| index % self.geometry.sets, |mask| index & mask)
    }

    #[inline]
    pub fn ways(&mut self, set: usize) -> &mut [Tag] {
        &mut self.tags[set * self.geometry.ways..][..self.geometry.ways]
    }

    #[inline(always)]
    pub fn access(&mut self, tag: Tag) -> Outcome {
        let set = self.set_of(tag);
        if self.geometry.policy != Policy::Lru {
            return self.access_without_lru(set, tag);
        }
        if self.tags[set * self.geometry.ways] == tag {
            return Outcome::Hit;
        }
        let mut displaced = tag;
        for way in self.ways(set) {
            std::mem::swap(way, &mut displaced);
            if displaced == tag {
                return Outcome::Hit;
            }
        }
        self.replaced = displaced;
        if displaced == 0 { Outcome::Filled } else { Outcome::Replaced }
    }

    /// The line that the latest miss of [`Sets::access`] has evicted, if it has evicted one.
    #[inline]
    pub fn victim(&self) -> Option<Tag> {
        Some(self.replaced).filter(|tag| tag & VALID != 0)
    }

    /// Makes accesses that each have a time, and reports those that are no hits.
    #[inline(always)]
    pub fn access_all(&mut self, accesses: &[(Tag, u32)], mut report: impl FnMut(Tag, u32, Outcome)) {
        match (self.geometry, self.mask) {
            (Geometry { ways: 4, policy: Policy::Lru, .. }, Some(mask)) => self.shift_all::<4>(mask, accesses, report),
            (Geometry { ways: 8, policy: Policy::Lru, .. }, Some(mask)) => self.shift_all::<8>(mask, accesses, report),
            _ => accesses.iter().for_each(|&(tag, time)| match self.access(tag) {
                Outcome::Hit => {}
                outcome => report(tag, time, outcome),
            }),
        }
    }

    /// For a small set, going through all ways costs less than one wrong guess at where the tag is.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the mask leaves only low bits")]
    fn shift_all<const WAYS: usize>(
        &mut self,
        mask: usize,
        all: &[(Tag, u32)],
        mut report: impl FnMut(Tag, u32, Outcome),
    ) {
        let sets = self.tags.as_chunks_mut::<WAYS>().0;
        for &(tag, time) in all {
            let (mut displaced, mut found) = (tag, false);
            for way in &mut sets[tag as usize & mask] {
                let held = *way;
                *way = select_unpredictable(found, held, displaced);
                (displaced, found) = (held, found | (held == tag));
            }
            if !found {
                report(tag, time, if displaced == 0 { Outcome::Filled } else { Outcome::Replaced });
            }
        }
    }

    /// Removes a line, so that its way is the next to be replaced. Says whether it was there.
    #[inline]
    pub fn invalidate(&mut self, tag: Tag) -> bool {
        let is_lru = self.geometry.policy == Policy::Lru;
        let ways = self.ways(self.set_of(tag));
        let Some(way) = ways.iter().position(|&held| held == tag) else { return false };
        ways[way] = INVALIDATED;
        if is_lru {
            ways[way..].rotate_left(1);
        }
        self.invalidated = true;
        true
    }

    #[inline(never)]
    fn access_without_lru(&mut self, set: usize, tag: Tag) -> Outcome {
        let Geometry { ways, policy, .. } = self.geometry;
        let (way, outcome) = match self.ways(set).iter().enumerate().find(|&(_, &held)| held == tag || held == 0) {
            Some((way, 0)) => (way, Outcome::Filled),
            Some((way, _)) => (way, Outcome::Hit),
            None => (self.choose_way(set), Outcome::Replaced),
        };
        self.replaced = std::mem::replace(&mut self.ways(set)[way], tag);
        if policy == Policy::Fifo && outcome != Outcome::Hit {
            self.ways(set)[..=way].rotate_right(1);
        } else if policy == Policy::Plru {
            let mut node = ways + way;
            while node > 1 {
                self.trees[set] = self.trees[set] & !(1 << (node / 2)) | u64::from(node % 2 == 0) << (node / 2);
                node /= 2;
            }
        }
        outcome
    }

    fn choose_way(&mut self, set: usize) -> usize {
        if self.invalidated
            && let Some(way) = self.ways(set).iter().position(|&held| held == INVALIDATED)
        {
            return way;
        }
        let ways = self.geometry.ways;
        match self.geometry.policy {
            Policy::Lru | Policy::Fifo => ways - 1,
            Policy::Plru => {
                let mut node = 1;
                while node < ways {
                    node = 2 * node + usize::from(self.trees[set] >> node & 1 == 1);
                }
                node - ways
            }
            Policy::Random => {
                self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (self.random >> 33) as usize % ways
            }
        }
    }
}
