//! The results of `cache`.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::figures::{grouped, percent};

/// One cache or TLB. Only the results of a whole simulation have its geometry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheLevel {
    /// The accesses that reached it.
    pub accesses: u64,
    /// Those that it did not hold.
    pub misses: u64,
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
    /// For a whole simulation: the bytes in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// For a whole simulation: whether no cache started an interval cold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<bool>,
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

// Both sums name every field, so that a new field does not compile until it has a rule.
impl AddAssign for CacheLevel {
    fn add_assign(&mut self, other: Self) {
        let Self { accesses, misses, unknown, carried_hits, size: _, entries: _, ways: _, policy: _ } = other;
        self.accesses = self.accesses.saturating_add(accesses);
        self.misses = self.misses.saturating_add(misses);
        add_optional(&mut self.unknown, unknown);
        add_optional(&mut self.carried_hits, carried_hits);
    }
}

impl AddAssign for CacheResult {
    fn add_assign(&mut self, other: Self) {
        let Self { l1i, l1d, l2, llc, itlb, dtlb, invalidations, line: _, exact } = other;
        self.l1i += l1i;
        self.l1d += l1d;
        self.l2 += l2;
        self.llc += llc;
        self.itlb += itlb;
        self.dtlb += dtlb;
        add_optional(&mut self.invalidations, invalidations);
        self.exact = self.exact.zip(exact).map(|(first, second)| first && second);
    }
}

impl fmt::Display for CacheResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<26}{:>18}{:>16}{:>11}{:>9}", "", "accesses", "misses", "miss rate", "MPKI")?;
        for (name, level) in self.levels() {
            let capacity = match level.size {
                None => level.entries.unwrap_or(0).to_string(),
                Some(size) if size % (1 << 20) == 0 => format!("{}M", size >> 20),
                Some(size) if size % (1 << 10) == 0 => format!("{}K", size >> 10),
                Some(size) => size.to_string(),
            };
            let policy = level.policy.as_deref().unwrap_or_default();
            let shape = format!("{capacity:>5} {:>2}-way {policy}", level.ways.unwrap_or(0));
            let rate = percent(level.misses, level.accesses);
            let per_thousand = 10.0 * percent(level.misses, self.l1i.accesses);
            let accesses = grouped(level.accesses);
            let misses = grouped(level.misses);
            writeln!(f, "{name:<5}{shape:<21}{accesses:>18}{misses:>16}{rate:>10.2}%{per_thousand:>9.2}")?;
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
        Ok(())
    }
}
