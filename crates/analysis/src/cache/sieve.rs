//! Drops the accesses that repeat the latest of their set, which change nothing under any policy.
//!
//! Most do, but in no order that the host can predict, so it takes no branch on them.

use super::geometry::Geometry;
use super::sets::Tag;

/// So that a byte indexes both tables.
const SLOTS: usize = 1 << u8::BITS;
/// The most accesses between two calls of [`Sieve::take`].
pub const CAPACITY: usize = SLOTS - 1;

pub struct Sieve {
    /// Chooses a slot. Sets may share one, but no set is in two.
    mask: u8,
    latest: [Tag; SLOTS],
    /// Each with its time.
    kept: [(Tag, u32); SLOTS],
}

impl Sieve {
    pub fn new(geometry: Geometry) -> Sieve {
        let mask = u8::try_from((1_usize << geometry.sets.trailing_zeros()) - 1).unwrap_or(u8::MAX);
        Sieve { mask, latest: [0; SLOTS], kept: [(0, 0); SLOTS] }
    }

    /// For when the sets have changed behind it.
    pub fn forget(&mut self) {
        self.latest.fill(0);
    }

    /// For when the set of this line has changed behind it.
    pub fn forget_set_of(&mut self, tag: Tag) {
        self.latest[usize::from(tag.to_le_bytes()[0] & self.mask)] = 0;
    }

    /// Whether an access would be dropped.
    #[inline(always)]
    pub fn is_latest(&self, tag: Tag) -> bool {
        self.latest[usize::from(tag.to_le_bytes()[0] & self.mask)] == tag
    }

    /// `count` is of those kept so far. The caller holds it, so that it can stay in a register.
    #[inline(always)]
    pub fn offer(&mut self, count: &mut u8, tag: Tag, time: u32) {
        let before = std::mem::replace(&mut self.latest[usize::from(tag.to_le_bytes()[0] & self.mask)], tag);
        self.kept[usize::from(*count)] = (tag, time);
        *count = count.wrapping_add(u8::from(before != tag));
    }

    /// Those that were kept, in order.
    #[inline(always)]
    pub fn take(&self, count: &mut u8) -> &[(Tag, u32)] {
        &self.kept[..usize::from(std::mem::take(count))]
    }
}
