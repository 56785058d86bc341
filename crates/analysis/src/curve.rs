//! The course of some figures over a run's instructions, for charts.

use serde::{Deserialize, Serialize};

/// A curve has at most so many points, however long the run is.
const MOST_POINTS: usize = 400;
/// An interval's first slices have so many instructions.
const SHORTEST_SLICE: u64 = 100_000;

/// Consecutive stretches of about equal length, each with its own counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Curve {
    /// In order.
    pub points: Vec<CurvePoint>,
    /// A point takes in further slices until it has so many instructions.
    #[serde(skip)]
    width: u64,
}

/// One stretch of a [`Curve`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CurvePoint {
    /// Its length.
    pub instructions: u64,
    /// What happened in it. Each analysis says what it counts here.
    pub counts: Vec<u64>,
}

impl Curve {
    /// Appends a slice of the run.
    pub(crate) fn push(&mut self, slice: CurvePoint) {
        match self.points.last_mut() {
            Some(last) if last.instructions < self.width || slice.instructions < SHORTEST_SLICE / 2 => {
                last.instructions = last.instructions.saturating_add(slice.instructions);
                last.counts.iter_mut().zip(slice.counts).for_each(|(sum, part)| *sum = sum.saturating_add(part));
            }
            _ => self.points.push(slice),
        }
        if self.points.len() > MOST_POINTS {
            let points = std::mem::take(&mut self.points);
            let total = points.iter().fold(0_u64, |sum, point| sum.saturating_add(point.instructions));
            self.width = total / (MOST_POINTS as u64 / 2);
            points.into_iter().for_each(|point| self.push(point));
        }
    }
}

/// Tells an observer when to end a slice. Slices grow with the interval, so that a long one has not many more.
#[derive(Default)]
pub(crate) struct Slicer {
    start: u64,
}

impl Slicer {
    /// Whether a slice ends after so many instructions of the interval.
    pub fn ends_at(&mut self, instructions: u64) -> bool {
        let is_due = instructions - self.start >= SHORTEST_SLICE.max(instructions / MOST_POINTS as u64);
        if is_due {
            self.start = instructions;
        }
        is_due
    }
}

#[test]
fn a_long_run_has_few_points_and_loses_no_count() {
    let mut curve = Curve::default();
    (0..50_000).for_each(|_| curve.push(CurvePoint { instructions: SHORTEST_SLICE, counts: vec![3] }));
    assert!((MOST_POINTS / 4..=MOST_POINTS).contains(&curve.points.len()), "{}", curve.points.len());
    assert_eq!(curve.points.iter().map(|point| point.counts[0]).sum::<u64>(), 150_000);
}
