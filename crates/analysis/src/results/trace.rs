//! The results of `trace`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::figures::grouped;

/// What a trace holds, for an interval or a whole simulation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceResult {
    /// The sum of the next three.
    pub records: u64,
    /// The instructions that the filters kept.
    pub instructions: u64,
    /// The loads that they kept.
    pub loads: u64,
    /// The stores that they kept.
    pub stores: u64,
    /// Instructions that ran, kept or not.
    pub executed: u64,
    /// Whether accesses come with their values.
    pub values: bool,
    /// For an interval: the number of its first instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first: Option<u64>,
    /// For an interval: the size of its piece of the trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// For a whole simulation: the file that lists the pieces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
}

impl fmt::Display for TraceResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = if self.values { "with" } else { "without" };
        writeln!(f, "{} records, {values} data values", grouped(self.records))?;
        let [instructions, loads, stores] = [self.instructions, self.loads, self.stores].map(grouped);
        writeln!(f, "{instructions} instructions, {loads} loads, {stores} stores")?;
        writeln!(f, "read them with `simuboost trace RUN`")
    }
}
