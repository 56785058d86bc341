//! Follows what the first levels could not call a hit, counts what is certain, and leaves the rest to the merge.

use super::dirty::DirtyLines;
use super::geometry::{Hierarchy, Level, Policy};
use super::journal::{Counts, Origin, Record, Role, Writer};
use super::sets::{Outcome, Sets, Tag};
use crate::attribution::{Site, SiteCounter};
use crate::event::Access;
use crate::note::take_before;
use crate::{Error, Place, Setting};

/// The instruction that an access is made for.
#[derive(Clone, Copy)]
pub struct Cause {
    pub role: Role,
    /// Its number in the batch.
    pub instruction: u32,
}

/// The caches of one interval, and all that it has found out.
pub struct Caches {
    pub hierarchy: Hierarchy,
    /// For each level under LRU, the ways that this interval knows; an empty way is an unknown one.
    pub levels: [Sets; Level::ALL.len()],
    pub stands_alone: bool,
    /// Since the last slice.
    pub counts: Counts,
    pub journal: Writer,
    pub sites: Option<SiteCounter>,
    /// The instructions of the interval before the current batch.
    pub before_batch: u64,
    dirty: DirtyLines,
}

impl Caches {
    pub fn new(hierarchy: &Hierarchy, place: &Place, setting: Setting) -> Result<Self, Error> {
        Ok(Self {
            hierarchy: hierarchy.clone(),
            levels: Level::ALL.map(|level| Sets::new(hierarchy.levels[level as usize])),
            stands_alone: setting.stands_alone,
            counts: Counts::default(),
            journal: Writer::create(place)?,
            sites: hierarchy.attribution.as_ref().map(|request| SiteCounter::new(request, place, setting)),
            before_batch: 0,
            dirty: DirtyLines::new(),
        })
    }

    /// Takes the accesses before instruction `end` off `unmarked`, and marks their lines as dirty. That matters only to
    /// the LLC, so it can wait until something reaches that.
    pub fn mark_stores(&mut self, unmarked: &mut &[Access], end: u32) {
        let accesses = take_before(unmarked, end, |access| access.instruction);
        self.dirty.store(accesses, &self.hierarchy, &self.levels[Level::Llc as usize]);
    }

    /// Follows an access down from the first level, where it has had this outcome.
    #[inline]
    pub fn descend(
        &mut self,
        mut level: Level,
        tag: Tag,
        mut outcome: Outcome,
        cause: Cause,
        unmarked: &mut &[Access],
    ) {
        while outcome != Outcome::Hit {
            if outcome == Outcome::Filled {
                let is_counted = cause.role.share().is_some();
                self.counts.unknown[level as usize] += u64::from(self.stands_alone && is_counted);
                if self.merge_knows_better(level) {
                    return self.leave_to_merge(level, tag, cause, unmarked);
                }
            }
            self.count_miss(level, cause);
            if level == Level::Llc {
                return self.evict(cause, unmarked);
            }
            let Some(below) = level.below() else { return };
            level = below;
            let is_never_known = !self.stands_alone && self.hierarchy.levels[level as usize].policy != Policy::Lru;
            if is_never_known || self.hierarchy.is_traced(level) {
                return self.leave_to_merge(level, tag, cause, unmarked);
            }
            outcome = self.levels[level as usize].access(tag);
        }
    }

    /// Whether the merge can tell what an unknown way of a level holds. For an interval that stands alone, it can at most
    /// tell what the LLC held some time ago.
    fn merge_knows_better(&self, level: Level) -> bool {
        if self.stands_alone { level == Level::Llc && self.hierarchy.carry } else { !self.hierarchy.starts_cold(level) }
    }

    /// Otherwise the interval starts with clean lines, and counts its own write-backs.
    fn merge_knows_dirty_lines(&self) -> bool {
        !self.stands_alone || self.hierarchy.traffic.is_some()
    }

    #[inline]
    fn count_miss(&mut self, level: Level, cause: Cause) {
        let Some(share) = cause.role.share() else { return };
        self.counts.shares[share].misses[level as usize] += 1;
        if let Some(sites) = &mut self.sites {
            sites.count(sites.site(cause.instruction), level as u8);
        }
    }

    /// The LLC has just missed.
    fn evict(&mut self, cause: Cause, unmarked: &mut &[Access]) {
        let Some(victim) = self.levels[Level::Llc as usize].victim() else { return };
        self.mark_stores(unmarked, cause.instruction);
        match self.dirty.evict(victim, &self.levels[Level::Llc as usize]) {
            None if self.merge_knows_dirty_lines() => self.journal.put(Record::Evicted(victim)),
            was_dirty => self.counts.writebacks += u64::from(was_dirty == Some(true)),
        }
    }

    /// Removes a line from the L1D, the L2 and the LLC.
    pub fn flush(&mut self, tag: Tag, cause: Cause, unmarked: &mut &[Access]) {
        self.mark_stores(unmarked, cause.instruction);
        for level in [Level::L1d, Level::L2, Level::Llc] {
            if self.stands_alone || self.hierarchy.starts_cold(level) {
                self.levels[level as usize].invalidate(tag);
            } else {
                self.hand_over(level, self.levels[level as usize].set_of(tag));
            }
        }
        if self.merge_knows_dirty_lines() {
            self.hand_over_dirty_lines(self.levels[Level::Llc as usize].set_of(tag));
            self.journal.put(Record::Flushed(tag, self.origin(cause)));
        } else {
            self.counts.writebacks += u64::from(self.dirty.evict(tag, &self.levels[Level::Llc as usize]) == Some(true));
        }
    }

    fn origin(&self, Cause { role, instruction }: Cause) -> Origin {
        let sites = self.sites.as_ref().filter(|_| role.share().is_some());
        Origin {
            role,
            site: sites.map_or_else(Site::default, |sites| sites.site(instruction)),
            instruction: self.hierarchy.traffic.map_or(0, |_| self.before_batch + u64::from(instruction)),
        }
    }

    #[inline(never)]
    fn leave_to_merge(&mut self, level: Level, tag: Tag, cause: Cause, unmarked: &mut &[Access]) {
        for below in std::iter::successors(level.below(), |level| level.below()) {
            self.hand_over(below, self.levels[below as usize].set_of(tag));
        }
        if !level.is_tlb() && self.merge_knows_dirty_lines() {
            self.mark_stores(unmarked, cause.instruction);
            self.hand_over_dirty_lines(self.levels[Level::Llc as usize].set_of(tag));
        }
        self.journal.put(Record::Undecided(level, tag, self.origin(cause)));
    }

    /// Tells the merge what is known of a set, and forgets it.
    fn hand_over(&mut self, level: Level, set: usize) {
        let ways = self.levels[level as usize].ways(set);
        let known = ways.iter().take_while(|&&tag| tag != 0).count();
        // The merge saw a lone line arrive as an undecided access, unless that line has been replaced since.
        if known > 1 || known == ways.len() {
            self.journal.put(Record::Known(level, &ways[..known]));
        }
        ways[..known].fill(0);
    }

    fn hand_over_dirty_lines(&mut self, set: usize) {
        self.dirty.hand_over(set, |tag, is_dirty| self.journal.put(Record::State(tag, is_dirty)));
    }

    /// Tells the merge all that the next interval may build on.
    pub fn hand_over_all(&mut self) -> Result<(), Error> {
        for level in Level::ALL {
            let geometry = self.levels[level as usize].geometry();
            for set in 0..geometry.sets {
                if geometry.policy == Policy::Lru && self.merge_knows_better(level) {
                    self.hand_over(level, set);
                }
                if level == Level::Llc && self.merge_knows_dirty_lines() {
                    self.hand_over_dirty_lines(set);
                }
                self.journal.spill()?;
            }
        }
        Ok(())
    }
}
