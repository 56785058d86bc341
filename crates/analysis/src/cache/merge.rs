//! Settles each interval's undecided accesses on the true contents of the caches.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::geometry::{Geometry, Hierarchy, Level};
use super::journal::{Counts, Origin, Reader, Record, Role, Share};
use super::sets::{Outcome, Sets, Tag, line_of, line_tag};
use super::traffic::{Direction, TrafficWriter};
use crate::attribution::{Attribution, IntervalSites};
use crate::results::{CacheLevel, CacheResult, CacheShare};
use crate::{Changes, Curve, CurvePoint, Error, GuestImage, Merge, Place, changes};

pub struct Settler {
    hierarchy: Hierarchy,
    levels: [Sets; Level::ALL.len()],
    dirty: FxHashSet<Tag>,
    /// Of the intervals before the current one.
    total: Counts,
    /// What has been settled of the current slice.
    settled: Counts,
    /// Each point counts the misses of each level.
    curve: Curve,
    traffic: Option<TrafficWriter>,
    attribution: Option<Attribution>,
}

impl Settler {
    pub fn new(hierarchy: &Hierarchy, place: &Place) -> Result<Settler, Error> {
        let columns = Level::ALL.map(Level::name);
        Ok(Settler {
            hierarchy: hierarchy.clone(),
            levels: Level::ALL.map(|level| Sets::new(hierarchy.levels[level as usize])),
            dirty: FxHashSet::default(),
            total: Counts::default(),
            settled: Counts::default(),
            curve: Curve::default(),
            traffic: hierarchy.traffic.map(|format| TrafficWriter::create(format, place)).transpose()?,
            attribution: hierarchy.attribution.as_ref().map(|request| Attribution::new(request, place, &columns)),
        })
    }

    /// Puts the lines into the LLC that were written where no window saw it.
    fn apply_changes(&mut self, path: &Path) -> Result<(), Error> {
        let llc = &mut self.levels[Level::Llc as usize];
        let shift = self.hierarchy.line_shift;
        Changes::read(path, |first, last| {
            (first >> shift..=last >> shift).for_each(|line| _ = llc.access(line_tag(line)))
        })
    }

    fn settle(&mut self, first: Level, tag: Tag, origin: Origin, sites: Option<&IntervalSites>) -> Result<(), Error> {
        for level in std::iter::successors(Some(first), |level| level.below()) {
            if self.levels[level as usize].access(tag) == Outcome::Hit {
                break;
            }
            if let Some(share) = origin.role.share() {
                self.settled.shares[share].misses[level as usize] += 1;
                if let Some((attribution, sites)) = self.attribution.as_mut().zip(sites) {
                    attribution.count(sites.locate(origin.site)?, level as u8);
                }
            }
            if level == Level::Llc {
                self.trace(Direction::Read, tag, origin)?;
                self.levels[level as usize].victim().map_or(Ok(()), |victim| self.write_back(victim, origin))?;
            }
        }
        Ok(())
    }

    /// Writes a line that leaves the caches to memory, if it is dirty.
    fn write_back(&mut self, tag: Tag, origin: Origin) -> Result<(), Error> {
        if !self.dirty.remove(&tag) || origin.role == Role::WarmUp {
            return Ok(());
        }
        self.settled.writebacks += 1;
        self.trace(Direction::Write, tag, origin)
    }

    fn trace(&mut self, direction: Direction, tag: Tag, origin: Origin) -> Result<(), Error> {
        let Some(traffic) = self.traffic.as_mut().filter(|_| origin.role != Role::WarmUp) else { return Ok(()) };
        let instruction = self.total.instructions().saturating_add(origin.instruction);
        traffic.put(direction, line_of(tag) << self.hierarchy.line_shift, instruction)
    }

    /// Adds a slice to the curve, and returns its figures.
    fn end_slice(&mut self, mut counts: Counts) -> Counts {
        counts.add(std::mem::take(&mut self.settled));
        let misses = Level::ALL.map(|level| counts.misses(level));
        self.curve.push(CurvePoint { instructions: counts.instructions(), counts: misses.into() });
        counts
    }
}

impl Merge for Settler {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let mut journal = Reader::open(interval)?;
        let sites = self.attribution.as_mut().map(|attribution| attribution.absorb(interval)).transpose()?;
        let mut counts = Counts::default();
        let mut settled_llc_misses = 0;
        if self.hierarchy.carry {
            self.apply_changes(&interval.dir.join(changes::BEFORE_WINDOW))?;
        }
        loop {
            let record = journal.take(|level| self.hierarchy.levels[level as usize].ways)?;
            match record {
                Record::Undecided(level, tag, origin) => self.settle(level, tag, origin, sites.as_ref())?,
                Record::Known(level, tags) => {
                    let sets = &mut self.levels[level as usize];
                    sets.ways(sets.set_of(tags[0]))[..tags.len()].copy_from_slice(tags);
                }
                Record::State(tag, true) => _ = self.dirty.insert(tag),
                Record::State(tag, false) => _ = self.dirty.remove(&tag),
                Record::Evicted(tag) => self.settled.writebacks += u64::from(self.dirty.remove(&tag)),
                Record::Flushed(tag, origin) => {
                    for level in [Level::L1d, Level::L2, Level::Llc] {
                        self.levels[level as usize].invalidate(tag);
                    }
                    self.write_back(tag, origin)?;
                }
                Record::Slice(decided) | Record::End(decided) => {
                    settled_llc_misses += self.settled.misses(Level::Llc);
                    counts.add(self.end_slice(decided));
                    if matches!(record, Record::End(_)) {
                        break;
                    }
                }
            }
        }
        if counts.cold_starts > 0 && self.hierarchy.carry {
            let unknown = std::mem::replace(&mut counts.unknown[Level::Llc as usize], settled_llc_misses);
            counts.carried_hits = unknown.saturating_sub(settled_llc_misses);
            self.apply_changes(&interval.dir.join(changes::AFTER_WINDOW))?;
        }
        self.total.add(counts);
        Ok(json!(figures(&counts, &self.hierarchy)))
    }

    fn curve(&self) -> Option<Curve> {
        Some(self.curve.clone())
    }

    fn finish(self: Box<Self>, guest: &Arc<dyn GuestImage>) -> Result<Value, Error> {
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
        results.traffic = self.traffic.map(TrafficWriter::finish).transpose()?;
        if let Some(attribution) = self.attribution {
            results.breakdown = attribution.finish(guest)?;
        }
        Ok(json!(results))
    }
}

fn share_of(level: Level, share: &Share) -> CacheShare {
    let misses = |level: Level| share.misses[level as usize];
    let accesses = match level {
        Level::L1i | Level::Itlb => share.fetches,
        Level::L1d | Level::Dtlb => share.data_accesses,
        Level::L2 => misses(Level::L1i).saturating_add(misses(Level::L1d)),
        Level::Llc => misses(Level::L2),
    };
    CacheShare { accesses, misses: misses(level) }
}

fn figures(counts: &Counts, hierarchy: &Hierarchy) -> CacheResult {
    let started_cold = counts.cold_starts > 0;
    let own = |level: Level| {
        let [user, kernel] = counts.shares.map(|share| share_of(level, &share));
        CacheLevel {
            accesses: user.accesses.saturating_add(kernel.accesses),
            misses: counts.misses(level),
            user: Some(user),
            kernel: Some(kernel),
            writebacks: (level == Level::Llc).then_some(counts.writebacks),
            unknown: started_cold.then_some(counts.unknown[level as usize]),
            carried_hits: (started_cold && level == Level::Llc && hierarchy.carry).then_some(counts.carried_hits),
            ..CacheLevel::default()
        }
    };
    let [l1i, l1d, l2, llc, itlb, dtlb] = Level::ALL.map(own);
    let invalidations = (counts.shared > 0).then_some(counts.invalidations);
    let [prefetches, flushes] = [counts.prefetches, counts.flushes].map(|count| hierarchy.hints.then_some(count));
    CacheResult { l1i, l1d, l2, llc, itlb, dtlb, invalidations, prefetches, flushes, ..CacheResult::default() }
}
