//! Which lines are dirty, as far as one interval knows.
//!
//! A store makes its line dirty, and a dirty line is written back when it leaves the LLC or is flushed. The interval
//! knows the state of a line once it has stored to it or evicted it. An undecided access may evict any line of its set
//! in the LLC, so the interval then hands over what it knows of those lines, and forgets it.

use rustc_hash::FxHashMap;

use super::geometry::Hierarchy;
use super::sets::{Sets, Tag, line_tag};
use crate::event::Access;

const RECENT_LINES: usize = 1024;

pub struct DirtyLines {
    /// Whether each known line is dirty.
    known: FxHashMap<Tag, bool>,
    /// The known lines of each set of the LLC.
    by_set: FxHashMap<usize, Vec<Tag>>,
    /// Some of the dirty ones, so that most stores need no look-up.
    recent: Box<[Tag; RECENT_LINES]>,
}

#[inline(always)]
fn slot(tag: Tag) -> usize {
    usize::try_from(tag % RECENT_LINES as u64).unwrap_or_default()
}

impl DirtyLines {
    pub fn new() -> Self {
        Self { known: FxHashMap::default(), by_set: FxHashMap::default(), recent: Box::new([0; RECENT_LINES]) }
    }

    /// Marks the lines of the stores among `accesses`.
    #[inline(never)]
    pub fn store(&mut self, accesses: &[Access], hierarchy: &Hierarchy, llc: &Sets) {
        let shift = hierarchy.line_shift;
        for access in accesses {
            let first = access.paddr >> shift;
            let last = access.paddr.wrapping_add(access.size.into()).wrapping_sub(1) >> shift;
            if access.store & (self.recent[slot(first)] != line_tag(last)) {
                self.store_slowly(access, hierarchy, llc);
            }
        }
    }

    #[inline(never)]
    fn store_slowly(&mut self, access: &Access, hierarchy: &Hierarchy, llc: &Sets) {
        let (first, last) = hierarchy.lines(access.paddr, access.size);
        for tag in (first..=last).filter(|_| !access.io).map(line_tag) {
            self.set(tag, true, llc);
            self.recent[slot(tag)] = tag;
        }
    }

    /// Notes that a line leaves the caches, and says whether it was dirty, if that is known.
    pub fn evict(&mut self, tag: Tag, llc: &Sets) -> Option<bool> {
        self.recent[slot(tag)] = 0;
        self.set(tag, false, llc)
    }

    fn set(&mut self, tag: Tag, is_dirty: bool, llc: &Sets) -> Option<bool> {
        let before = self.known.insert(tag, is_dirty);
        if before.is_none() {
            self.by_set.entry(llc.set_of(tag)).or_default().push(tag);
        }
        before
    }

    /// Gives `visit` each known line of a set and whether it is dirty, and forgets them.
    pub fn hand_over(&mut self, set: usize, mut visit: impl FnMut(Tag, bool)) {
        for tag in self.by_set.remove(&set).into_iter().flatten() {
            self.recent[slot(tag)] = 0;
            visit(tag, self.known.remove(&tag) == Some(true));
        }
    }
}
