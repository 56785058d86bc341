//! The part of a run between two checkpoints.

use crate::CheckpointId;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

/// The execution from one checkpoint to a later one: one interval, or several in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    /// The checkpoint where it starts.
    pub start: CheckpointId,
    /// The checkpoint where it ends.
    pub end: CheckpointId,
}

impl Span {
    /// The interval that ends at `end`. None ends at checkpoint 0.
    pub fn ending_at(end: CheckpointId) -> Option<Self> {
        Some(Self { start: CheckpointId(end.0.checked_sub(1)?), end })
    }

    /// How many intervals it covers.
    pub fn intervals(self) -> u32 {
        self.end.0.saturating_sub(self.start.0)
    }

    /// The checkpoint at the end of each of its intervals.
    pub fn interval_ends(self) -> impl Iterator<Item = CheckpointId> {
        (self.start.0..self.end.0).map(|start| CheckpointId(start + 1))
    }
}

/// The position among a run's checkpoints at which its intervals start.
///
/// A prune keeps old checkpoints that have a name, and removes those around them. A run can so hold 3, 19 and 20, where
/// checkpoint 3 starts no interval. Any other gap is damage, and is not passed over.
pub fn unbroken_start(ids: &[CheckpointId], is_named: impl Fn(usize) -> bool) -> usize {
    let named = (0..ids.len().saturating_sub(1)).take_while(|&position| is_named(position));
    let before_gaps = named.filter(|&position| ids[position].0.checked_add(1) != Some(ids[position + 1].0));
    before_gaps.last().map_or(0, |position| position + 1)
}

impl From<Range<u32>> for Span {
    fn from(range: Range<u32>) -> Self {
        Self { start: CheckpointId(range.start), end: CheckpointId(range.end) }
    }
}

impl From<Span> for Range<u32> {
    fn from(span: Span) -> Self {
        span.start.0..span.end.0
    }
}

/// "interval 3" or "intervals 3..5".
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.intervals() {
            1 => write!(f, "interval {}", self.start),
            _ => write!(f, "intervals {}..{}", self.start, self.end),
        }
    }
}
