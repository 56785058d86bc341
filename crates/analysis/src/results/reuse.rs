//! The results of `reuse`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::figures::{capacity, grouped};

/// What a fully associative cache of one size would miss under LRU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReusePoint {
    /// Its capacity in bytes.
    pub size: u64,
    /// The lines that it would have to fetch.
    pub misses: u64,
    /// Those over all accesses.
    pub miss_ratio: f64,
}

/// The results of `reuse`. An interval's have only the first two figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReuseResult {
    /// Loads and stores, once for each line that they touch.
    pub accesses: u64,
    /// First uses of a line, which miss at any size.
    pub cold_misses: u64,
    /// The bytes in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// Whether no interval started cold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<bool>,
    /// By rising size, up to the first at which only the cold misses are left.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<ReusePoint>,
}

impl fmt::Display for ReuseResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} data accesses, of which {} are first uses", grouped(self.accesses), grouped(self.cold_misses))?;
        writeln!(f, "{:>8}{:>18}{:>12}", "capacity", "misses", "miss ratio")?;
        for point in self.curve.iter().filter(|point| point.size.is_power_of_two()) {
            writeln!(f, "{:>8}{:>18}{:>11.3}%", capacity(point.size), grouped(point.misses), 100.0 * point.miss_ratio)?;
        }
        if self.exact == Some(false) {
            writeln!(f, "approximate: each interval starts cold")?;
        }
        Ok(())
    }
}
