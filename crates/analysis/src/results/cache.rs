//! The results of `cache`.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Breakdown;
use crate::figures::{capacity, grouped, percent};

/// The part of a level's figures that user or kernel code has caused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheShare {
    /// The accesses that reached the level.
    pub accesses: u64,
    /// Those that it did not hold.
    pub misses: u64,
}

/// One cache or TLB. Only the results of a whole simulation have its geometry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheLevel {
    /// The accesses that reached it.
    pub accesses: u64,
    /// Those that it did not hold.
    pub misses: u64,
    /// Those of user code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<CacheShare>,
    /// Those of kernel code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<CacheShare>,
    /// For the LLC: the dirty lines that were written to memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writebacks: Option<u64>,
    /// After a cold start: the misses in sets that had not filled yet, which might have been hits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown: Option<u64>,
    /// After a cold start: the accesses to such sets that hit a line which an earlier interval left in the LLC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carried_hits: Option<u64>,
    /// A cache's capacity in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// A TLB's capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<u64>,
    /// The lines in each set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ways: Option<u64>,
    /// The replacement policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
}

/// The results of `cache`, for an interval or a whole simulation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheResult {
    /// The first-level instruction cache.
    pub l1i: CacheLevel,
    /// The first-level data cache.
    pub l1d: CacheLevel,
    /// The second level.
    pub l2: CacheLevel,
    /// The last level, which all vCPUs share.
    pub llc: CacheLevel,
    /// The instruction TLB.
    pub itlb: CacheLevel,
    /// The data TLB.
    pub dtlb: CacheLevel,
    /// With several vCPUs: the lines that one lost to another's store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalidations: Option<u64>,
    /// The prefetch instructions, which count as no access and no miss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefetches: Option<u64>,
    /// The instructions that flush a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flushes: Option<u64>,
    /// The trace of the traffic to memory, if one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<String>,
    /// For a whole simulation: the bytes in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// For a whole simulation: whether no cache started an interval cold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<bool>,
    /// Where the misses are.
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

impl CacheResult {
    /// Each level with its name, from the CPU outwards and then the TLBs.
    pub fn levels(&self) -> [(&'static str, &CacheLevel); 6] {
        let Self { l1i, l1d, l2, llc, itlb, dtlb, .. } = self;
        [("l1i", l1i), ("l1d", l1d), ("l2", l2), ("llc", llc), ("itlb", itlb), ("dtlb", dtlb)]
    }
}

/// Adds a count that only some machines have.
fn add_optional(sum: &mut Option<u64>, other: Option<u64>) {
    if let Some(other) = other {
        *sum = Some(sum.unwrap_or(0).saturating_add(other));
    }
}

fn add_share(sum: &mut Option<CacheShare>, other: Option<CacheShare>) {
    if let Some(CacheShare { accesses, misses }) = other {
        let sum = sum.get_or_insert_default();
        sum.accesses = sum.accesses.saturating_add(accesses);
        sum.misses = sum.misses.saturating_add(misses);
    }
}

// Both sums name every field, so that a new field does not compile until it has a rule.
impl AddAssign for CacheLevel {
    fn add_assign(&mut self, other: Self) {
        let Self {
            accesses,
            misses,
            user,
            kernel,
            writebacks,
            unknown,
            carried_hits,
            size: _,
            entries: _,
            ways: _,
            policy: _,
        } = other;
        self.accesses = self.accesses.saturating_add(accesses);
        self.misses = self.misses.saturating_add(misses);
        add_share(&mut self.user, user);
        add_share(&mut self.kernel, kernel);
        add_optional(&mut self.writebacks, writebacks);
        add_optional(&mut self.unknown, unknown);
        add_optional(&mut self.carried_hits, carried_hits);
    }
}

impl AddAssign for CacheResult {
    fn add_assign(&mut self, other: Self) {
        let Self {
            l1i,
            l1d,
            l2,
            llc,
            itlb,
            dtlb,
            invalidations,
            prefetches,
            flushes,
            traffic: _,
            line: _,
            exact,
            breakdown: _,
        } = other;
        self.l1i += l1i;
        self.l1d += l1d;
        self.l2 += l2;
        self.llc += llc;
        self.itlb += itlb;
        self.dtlb += dtlb;
        add_optional(&mut self.invalidations, invalidations);
        add_optional(&mut self.prefetches, prefetches);
        add_optional(&mut self.flushes, flushes);
        self.traffic = None;
        self.breakdown = Breakdown::default();
        self.exact = self.exact.zip(exact).map(|(first, second)| first && second);
    }
}

impl fmt::Display for CacheResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<26}{:>18}{:>16}{:>11}{:>9}{:>11}", "", "accesses", "misses", "miss rate", "MPKI", "in kernel")?;
        for (name, level) in self.levels() {
            let capacity = level.size.map_or_else(|| level.entries.unwrap_or(0).to_string(), capacity);
            let policy = level.policy.as_deref().unwrap_or_default();
            let shape = format!("{capacity:>5} {:>2}-way {policy}", level.ways.unwrap_or(0));
            let rate = percent(level.misses, level.accesses);
            let per_thousand = 10.0 * percent(level.misses, self.l1i.accesses);
            let accesses = grouped(level.accesses);
            let misses = grouped(level.misses);
            let kernel = percent(level.kernel.map_or(0, |share| share.misses), level.misses);
            writeln!(
                f,
                "{name:<5}{shape:<21}{accesses:>18}{misses:>16}{rate:>10.2}%{per_thousand:>9.2}{kernel:>10.1}%"
            )?;
        }
        if let Some(writebacks) = self.llc.writebacks {
            writeln!(f, "{} dirty lines were written back to memory", grouped(writebacks))?;
        }
        if let Some(invalidations) = self.invalidations {
            writeln!(f, "{} lines were taken from a vCPU by another's store", grouped(invalidations))?;
        }
        if let Some(unknown) = self.llc.unknown {
            let share = percent(unknown, self.llc.misses);
            writeln!(
                f,
                "approximate: the caches start cold, and {share:.1}% of the LLC's misses fell in unfilled sets"
            )?;
        } else if self.exact != Some(true) {
            writeln!(f, "approximate: a first-level cache or TLB without LRU starts cold in each interval")?;
        }
        self.breakdown.fmt(f)
    }
}
