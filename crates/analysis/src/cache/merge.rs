//! Settles each interval's undecided accesses on the true contents of the caches.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::geometry::{Geometry, Hierarchy, Level};
use super::journal::{Counts, Reader, Record};
use super::sets::{Outcome, Sets, line_tag};
use crate::results::{CacheLevel, CacheResult};
use crate::{Changes, Error, GuestImage, Merge, Place, changes};

pub struct Settler {
    hierarchy: Hierarchy,
    levels: [Sets; Level::ALL.len()],
    total: Counts,
}

impl Settler {
    pub fn new(hierarchy: &Hierarchy) -> Settler {
        let levels = Level::ALL.map(|level| Sets::new(hierarchy.levels[level as usize]));
        Settler { hierarchy: hierarchy.clone(), levels, total: Counts::default() }
    }

    /// Puts the lines into the LLC that were written where no window saw it.
    fn apply_changes(&mut self, path: &Path) -> Result<(), Error> {
        let llc = &mut self.levels[Level::Llc as usize];
        let shift = self.hierarchy.line_shift;
        Changes::read(path, |first, last| {
            (first >> shift..=last >> shift).for_each(|line| _ = llc.access(line_tag(line)))
        })
    }
}

impl Merge for Settler {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let mut journal = Reader::open(interval)?;
        let mut counts = Counts::default();
        if self.hierarchy.carry {
            self.apply_changes(&interval.dir.join(changes::BEFORE_WINDOW))?;
        }
        loop {
            match journal.take(|level| self.hierarchy.levels[level as usize].ways)? {
                Record::Undecided(first, tag) => {
                    for level in std::iter::successors(Some(first), |level| level.below()) {
                        if self.levels[level as usize].access(tag) == Outcome::Hit {
                            break;
                        }
                        counts.misses[level as usize] += 1;
                    }
                }
                Record::Known(level, tags) => {
                    let sets = &mut self.levels[level as usize];
                    sets.ways(sets.set_of(tags[0]))[..tags.len()].copy_from_slice(tags);
                }
                Record::Warmed => counts = Counts::default(),
                Record::End(mut decided) => {
                    if decided.cold_starts > 0 && self.hierarchy.carry {
                        let (unknown, missed) =
                            (&mut decided.unknown[Level::Llc as usize], counts.misses[Level::Llc as usize]);
                        decided.carried_hits = std::mem::replace(unknown, missed).saturating_sub(missed);
                        self.apply_changes(&interval.dir.join(changes::AFTER_WINDOW))?;
                    }
                    counts.add(decided);
                    self.total.add(counts);
                    return Ok(json!(figures(&counts, &self.hierarchy)));
                }
            }
        }
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let mut results = figures(&self.total, &self.hierarchy);
        let line = 1_u64 << self.hierarchy.line_shift;
        let CacheResult { l1i, l1d, l2, llc, itlb, dtlb, .. } = &mut results;
        for (level, own) in Level::ALL.into_iter().zip([l1i, l1d, l2, llc, itlb, dtlb]) {
            let Geometry { sets, ways, policy } = self.hierarchy.levels[level as usize];
            let entries = (sets * ways) as u64;
            own.entries = level.is_tlb().then_some(entries);
            own.size = (!level.is_tlb()).then_some(entries * line);
            own.ways = Some(ways as u64);
            own.policy = Some(policy.name().to_owned());
        }
        let starts_cold =
            self.total.cold_starts > 0 || Level::ALL.iter().any(|&level| self.hierarchy.starts_cold(level));
        results.line = Some(line);
        results.exact = Some(!starts_cold);
        Ok(json!(results))
    }
}

fn figures(counts: &Counts, hierarchy: &Hierarchy) -> CacheResult {
    let misses = |level: Level| counts.misses[level as usize];
    let started_cold = counts.cold_starts > 0;
    let own = |level: Level| CacheLevel {
        accesses: match level {
            Level::L1i | Level::Itlb => counts.fetches,
            Level::L1d | Level::Dtlb => counts.data_accesses,
            Level::L2 => misses(Level::L1i).saturating_add(misses(Level::L1d)),
            Level::Llc => misses(Level::L2),
        },
        misses: misses(level),
        unknown: started_cold.then_some(counts.unknown[level as usize]),
        carried_hits: (started_cold && level == Level::Llc && hierarchy.carry).then_some(counts.carried_hits),
        ..CacheLevel::default()
    };
    let [l1i, l1d, l2, llc, itlb, dtlb] = Level::ALL.map(own);
    let invalidations = (counts.shared > 0).then_some(counts.invalidations);
    CacheResult { l1i, l1d, l2, llc, itlb, dtlb, invalidations, line: None, exact: None }
}
