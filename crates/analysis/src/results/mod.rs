//! What each built-in analysis finds, as types.
//!
//! Documents hold results as JSON under the analysis's key: its name, or `NAME-2` and so on for repeats. A merge builds
//! one of these types and turns it into that JSON, and every reader turns it back with [`AnalysisResult::parse`] or
//! [`get`]. Each type prints itself for a terminal, and those that have a sum over machines implement `AddAssign`.
//! `docs/analyses.md` explains the figures.

mod bbv;
mod branch;
mod breakdown;
mod cache;
mod count;
mod events;
mod profile;
mod reuse;
mod trace;
mod workingset;

pub use bbv::{BbvResult, SimulationPoint};
pub use branch::{BranchResult, Branches};
pub use breakdown::{Breakdown, By, Row};
pub use cache::{CacheLevel, CacheResult, CacheShare};
pub use count::{CountResult, Counts};
pub use events::{EventsResult, FileHistory, ProcessLife};
pub use profile::{FunctionCount, ObjectCount, PrivilegeSplit, ProcessCount, ProfileResult, ProgramCount};
pub use reuse::{ReusePoint, ReuseResult};
pub use trace::TraceResult;
pub use workingset::{ByUse, WorkingSetResult};

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The results of one analysis, for a whole simulation.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum AnalysisResult {
    /// Of `count`.
    Count(CountResult),
    /// Of `cache`.
    Cache(Box<CacheResult>),
    /// Of `workingset`.
    WorkingSet(Box<WorkingSetResult>),
    /// Of `trace`.
    Trace(TraceResult),
    /// Of `bbv`.
    Bbv(BbvResult),
    /// Of `profile`.
    Profile(ProfileResult),
    /// Of `branch`.
    Branch(Box<BranchResult>),
    /// Of `reuse`.
    Reuse(ReuseResult),
    /// Of `events`.
    Events(EventsResult),
}

/// The name of the analysis whose results are under `key`.
fn analysis_name(key: &str) -> &str {
    key.split_once('-').map_or(key, |(name, _)| name)
}

/// The results under `key`, if they have the shape of `T`.
pub fn get<'a, T: Deserialize<'a>>(results: &'a Map<String, Value>, key: &str) -> Option<T> {
    T::deserialize(results.get(key)?).ok()
}

impl AnalysisResult {
    /// Reads the results under `key`. Gives `None` for what no built-in analysis writes, such as a plugin's merge.
    pub fn parse(key: &str, figures: &Value) -> Option<Self> {
        let parsed = match analysis_name(key) {
            "count" => Deserialize::deserialize(figures).map(Self::Count),
            "cache" => Deserialize::deserialize(figures).map(Self::Cache),
            "workingset" => Deserialize::deserialize(figures).map(Self::WorkingSet),
            "trace" => Deserialize::deserialize(figures).map(Self::Trace),
            "bbv" => Deserialize::deserialize(figures).map(Self::Bbv),
            "profile" => Deserialize::deserialize(figures).map(Self::Profile),
            "branch" => Deserialize::deserialize(figures).map(Self::Branch),
            "reuse" => Deserialize::deserialize(figures).map(Self::Reuse),
            "events" => Deserialize::deserialize(figures).map(Self::Events),
            _ => return None,
        };
        parsed.ok()
    }

    /// The sum of this and another machine's results. The pages, blocks and functions of two machines have none.
    fn plus(mut self, other: Self) -> Option<Self> {
        match (&mut self, other) {
            (Self::Count(sum), Self::Count(other)) => *sum += other,
            (Self::Cache(sum), Self::Cache(other)) => **sum += *other,
            (Self::Branch(sum), Self::Branch(other)) => **sum += *other,
            _ => return None,
        }
        Some(self)
    }
}

impl fmt::Display for AnalysisResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(result) => result.fmt(f),
            Self::Cache(result) => result.fmt(f),
            Self::WorkingSet(result) => result.fmt(f),
            Self::Trace(result) => result.fmt(f),
            Self::Bbv(result) => result.fmt(f),
            Self::Profile(result) => result.fmt(f),
            Self::Branch(result) => result.fmt(f),
            Self::Reuse(result) => result.fmt(f),
            Self::Events(result) => result.fmt(f),
        }
    }
}

/// Whether the figures under `key` add up, over instructions and over machines.
pub(crate) fn adds_up(key: &str) -> bool {
    let empty = AnalysisResult::parse(key, &json!({}));
    empty.is_some_and(|empty| empty.clone().plus(empty).is_some())
}

/// The sum over machines that ran the same analyses. Analyses that have no sum are left out.
pub fn total(machines: &[&Map<String, Value>]) -> Map<String, Value> {
    let sum = |key: &String| {
        let mut parts = machines.iter().map(|results| AnalysisResult::parse(key, results.get(key)?));
        let first = parts.next()??;
        let sum = parts.try_fold(first, |sum, part| sum.plus(part?))?;
        Some((key.clone(), json!(sum)))
    };
    let keys = machines.first().into_iter().flat_map(|results| results.keys());
    keys.filter(|key| adds_up(key)).filter_map(sum).collect()
}

/// Merged results as text for a terminal. Keys that belong to no built-in analysis are left out.
pub fn summary(results: &Map<String, Value>) -> String {
    let mut text = String::new();
    for (key, figures) in results {
        let Some(result) = AnalysisResult::parse(key, figures) else { continue };
        let _ = writeln!(text, "{key}");
        for line in result.to_string().lines() {
            let _ = writeln!(text, "{}", format!("  {line}").trim_end());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_count_of_a_group_is_the_sum_over_its_machines() {
        let machine = |misses: u64, invalidations: Option<u64>| {
            let llc = CacheLevel { misses, unknown: Some(1), ways: Some(16), ..CacheLevel::default() };
            let cache = CacheResult { llc, invalidations, line: Some(64), ..CacheResult::default() };
            Map::from_iter([("cache-2".into(), json!(cache)), ("bbv".into(), json!(BbvResult::default()))])
        };
        // The first machine has one vCPU, and so no figure for invalidations.
        let total = total(&[&machine(1, None), &machine(20, Some(7675)), &machine(300, Some(7098))]);
        assert_eq!(total["cache-2"]["invalidations"], 14_773);
        assert_eq!(total["cache-2"]["llc"], json!({"accesses": 0, "misses": 321, "unknown": 3, "ways": 16}));
        assert_eq!(total["cache-2"]["line"], 64);
        assert!(!total.contains_key("bbv"));
    }
}
