//! Settles each interval's undecided accesses on the true contents of the caches.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::geometry::{Geometry, Hierarchy, Level};
use super::journal::{Counts, Reader, Record};
use super::sets::{Outcome, Sets, line_tag};
use crate::{Changes, Error, GuestImage, Merge, Place};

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
}

impl Merge for Settler {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let mut journal = Reader::open(interval)?;
        let mut counts = Counts::default();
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
                        let (llc, shift) = (&mut self.levels[Level::Llc as usize], self.hierarchy.line_shift);
                        let write = |first, last| {
                            (first >> shift..=last >> shift).for_each(|line| _ = llc.access(line_tag(line)))
                        };
                        Changes::read(&interval.dir, write)?;
                    }
                    counts.add(decided);
                    self.total.add(counts);
                    return Ok(figures(&counts, self.hierarchy.carry));
                }
            }
        }
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        let mut results = figures(&self.total, self.hierarchy.carry);
        let line = 1usize << self.hierarchy.line_shift;
        for (level, &Geometry { sets, ways, policy }) in Level::ALL.iter().zip(&self.hierarchy.levels) {
            let own = &mut results[level.name()];
            let (capacity, unit) = if level.is_tlb() { ("entries", 1) } else { ("size", line) };
            own[capacity] = json!(sets * ways * unit);
            own["ways"] = json!(ways);
            own["policy"] = json!(policy.name());
        }
        results["line"] = json!(line);
        let starts_cold =
            self.total.cold_starts > 0 || Level::ALL.iter().any(|&level| self.hierarchy.starts_cold(level));
        results["exact"] = json!(!starts_cold);
        Ok(results)
    }
}

fn figures(counts: &Counts, carry: bool) -> Value {
    let misses = |level: Level| counts.misses[level as usize];
    let own = |level: Level| {
        let accesses = match level {
            Level::L1i | Level::Itlb => counts.fetches,
            Level::L1d | Level::Dtlb => counts.data_accesses,
            Level::L2 => misses(Level::L1i).saturating_add(misses(Level::L1d)),
            Level::Llc => misses(Level::L2),
        };
        let mut own = json!({"accesses": accesses, "misses": misses(level)});
        if counts.cold_starts > 0 {
            own["unknown"] = counts.unknown[level as usize].into();
        }
        if counts.cold_starts > 0 && level == Level::Llc && carry {
            own["carried_hits"] = counts.carried_hits.into();
        }
        (level.name().to_owned(), own)
    };
    let invalidations = (counts.shared > 0).then(|| ("invalidations".to_owned(), counts.invalidations.into()));
    Map::from_iter(Level::ALL.map(own).into_iter().chain(invalidations)).into()
}
