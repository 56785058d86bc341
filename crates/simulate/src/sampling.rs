//! Which instructions an estimate looks at.

use serde::{Deserialize, Serialize};
use simuboost_analysis::Window;
use simuboost_run::{Error, Result, on};
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// How a run is estimated, rather than replayed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sampling {
    /// From each checkpoint, as many instructions as its interval had.
    Whole,
    /// Somewhere in each interval, a warm-up and then a measured window. In a shorter interval, both shrink to fit.
    Windows {
        /// Instructions that only fill the caches.
        warm: u64,
        /// Instructions that are analysed.
        measure: u64,
    },
    /// Only chosen stretches of the run, each standing for a share of all of it.
    SimPoints {
        /// Each stretch's number, counted from 0, and its weight.
        points: Vec<(u64, f64)>,
        /// The length of a stretch.
        measure: u64,
        /// Instructions before each that only fill the caches.
        warm: u64,
    },
}

/// A window, and how much it counts in the estimate.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Planned {
    pub window: Window,
    pub weight: f64,
}

/// The lines `VALUE CLUSTER` of one of SimPoint's files.
fn by_cluster<T: std::str::FromStr>(path: &Path) -> Result<BTreeMap<u64, T>> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(on("read", path))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::Usage(format!("{path:?} is larger than 1 MiB, so it is no file of SimPoint's")));
    }
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let parse = |(line, number): (&str, u32)| {
        let pair = line.trim().split_once(char::is_whitespace);
        pair.and_then(|(value, cluster)| Some((cluster.trim().parse().ok()?, value.parse().ok()?)))
            .ok_or_else(|| Error::Usage(format!("line {number} of {path:?} is not a number and a cluster")))
    };
    lines.map(parse).collect()
}

impl Sampling {
    /// Reads a `.simpoints` file and the `.weights` file beside it.
    pub fn read_simpoints(path: &Path, measure: u64, warm: u64) -> Result<Self> {
        let weights_path = path.with_extension("weights");
        let (stretches, weights) = (by_cluster::<u64>(path)?, by_cluster::<f64>(&weights_path)?);
        let weighted = |(cluster, stretch)| match weights.get(&cluster) {
            Some(&weight) if weight.is_finite() && weight > 0.0 => Ok((stretch, weight)),
            _ => Err(Error::Usage(format!("{weights_path:?} has no weight above zero for cluster {cluster}"))),
        };
        let mut points = stretches.into_iter().map(weighted).collect::<Result<Vec<_>>>()?;
        if points.is_empty() {
            return Err(Error::Usage(format!("{path:?} names no point")));
        }
        points.sort_by_key(|point| point.0);
        Ok(Self::SimPoints { points, measure, warm })
    }

    /// Refuses points that lie outside the instructions to be simulated.
    pub(crate) fn check(&self, counts: &Range<u64>) -> Result<()> {
        let Self::SimPoints { points, measure, warm } = self else { return Ok(()) };
        let outside = |&&(stretch, _): &&(u64, f64)| {
            let first = stretch.saturating_mul(*measure);
            first >= counts.end || first.saturating_sub(*warm) < counts.start
        };
        points.iter().find(outside).map_or(Ok(()), |(stretch, _)| {
            Err(Error::Usage(format!(
                "simulation point {stretch}, of {measure} instructions each, is outside instructions {counts:?} of the run"
            )))
        })
    }

    /// Another place for a window that the guest did not get through, because it ended after `reached` instructions.
    /// That is common in a last interval, since a recording under TCG also counts the time that vCPUs spin.
    pub(crate) fn move_before_end(&self, interval: u32, window: Window, reached: Option<u64>) -> Option<Window> {
        let room = reached?.saturating_sub(window.warm + window.measure);
        let can_move = matches!(self, Self::Windows { .. }) && window.skip > 0;
        can_move.then(|| Window { skip: scatter(interval, room), ..window })
    }

    /// The windows in the interval with this number and these instructions. Each skips from the interval's start.
    pub(crate) fn plan(&self, interval: u32, counts: &Range<u64>) -> Vec<Planned> {
        let length = counts.end.saturating_sub(counts.start);
        let only = |window| vec![Planned { window, weight: length as f64 }];
        match *self {
            _ if length == 0 => Vec::new(),
            Self::Whole => only(Window { skip: 0, warm: 0, measure: length }),
            Self::Windows { warm, measure } => {
                let wanted = u128::from(warm) + u128::from(measure);
                let fit =
                    |part| u64::try_from(u128::from(part) * wanted.min(length.into()) / wanted.max(1)).unwrap_or(part);
                let warm = fit(warm);
                let measure = fit(measure).max(1);
                only(Window { skip: scatter(interval, length.saturating_sub(warm + measure)), warm, measure })
            }
            Self::SimPoints { ref points, measure, warm } => {
                let planned = |&(stretch, weight): &(u64, f64)| {
                    let first = stretch.saturating_mul(measure);
                    let start = Some(first.saturating_sub(warm)).filter(|start| counts.contains(start))?;
                    Some(Planned {
                        window: Window { skip: start - counts.start, warm: first - start, measure },
                        weight,
                    })
                };
                points.iter().filter_map(planned).collect()
            }
        }
    }
}

/// A number up to `most`. Those of successive intervals are spread evenly, as multiples of the golden ratio are.
///
/// Checkpoints come at equal times, so they fall more often in code that runs slowly. Windows that started right at
/// them would give that code too much weight.
fn scatter(interval: u32, most: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let fraction = (u64::from(interval) + 1).wrapping_mul(GOLDEN_RATIO);
    u64::try_from((u128::from(fraction) * u128::from(most)) >> u64::BITS).unwrap_or(most)
}

#[test]
fn windows_are_spread_evenly_over_the_instructions_of_their_intervals() {
    let mut in_each_tenth = [0; 10];
    for interval in 0..1000 {
        let window = Sampling::Windows { warm: 30, measure: 10 }.plan(interval, &(500..1540))[0].window;
        in_each_tenth[usize::try_from(window.skip / 100).unwrap()] += 1;
    }
    assert!(in_each_tenth.iter().all(|windows| (98..=102).contains(windows)), "{in_each_tenth:?}");
}

#[test]
fn windows_fit_their_interval_and_each_point_belongs_to_one() {
    let windows = |sampling: &Sampling, counts| -> Vec<_> {
        sampling
            .plan(0, &counts)
            .iter()
            .map(|Planned { window, .. }| (window.skip, window.warm, window.measure))
            .collect()
    };
    let sampled = Sampling::Windows { warm: 300, measure: 100 };
    assert_eq!(
        [0..1000, 0..200, 5..5].map(|counts| windows(&sampled, counts)),
        [vec![(370, 300, 100)], vec![(0, 150, 50)], vec![]]
    );
    let points = Sampling::SimPoints { points: vec![(0, 0.2), (5, 0.3), (9, 0.5)], measure: 100, warm: 30 };
    assert_eq!(
        [0..480, 480..1000].map(|counts| windows(&points, counts)),
        [vec![(0, 0, 100), (470, 30, 100)], vec![(390, 30, 100)]]
    );
    assert!(points.check(&(0..901)).is_ok() && points.check(&(0..900)).is_err());
}
