//! Fits the cost of dirty logging to the intervals of a recording, by non-negative least squares.

use serde::Serialize;

/// Fewer intervals than this fit anything.
const MIN_SAMPLES: usize = 6;
const SWEEPS: usize = 2000;

/// The fit of an interval's running time to `a·instructions + α·pages logged + β·copy-on-write faults`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LoggingCost {
    /// a.
    pub nanoseconds_per_instruction: f64,
    /// α. It includes whatever else makes a guest slow when it writes many pages.
    pub microseconds_per_logged_page: f64,
    /// β, or zero if there were no such faults.
    pub microseconds_per_cow_fault: f64,
    /// What α and β add up to over the whole recording.
    pub logging_seconds: f64,
    /// The root mean square of the fit's error, as a share of that of the intervals' times.
    pub relative_error: f64,
}

pub(crate) struct Sample {
    /// Instructions, pages logged, and copy-on-write faults.
    pub counts: [f64; 3],
    pub seconds: f64,
}

impl LoggingCost {
    pub(crate) fn fit(samples: &[Sample]) -> Option<LoggingCost> {
        if samples.len() < MIN_SAMPLES {
            return None;
        }
        let sum = |term: &dyn Fn(&Sample) -> f64| samples.iter().map(term).sum::<f64>();
        let gram = [0, 1, 2].map(|i| [0, 1, 2].map(|j| sum(&|sample| sample.counts[i] * sample.counts[j])));
        let target = [0, 1, 2].map(|i| sum(&|sample| sample.counts[i] * sample.seconds));
        // Coordinate descent. Instructions go first, so they keep whatever the counts cannot tell apart.
        let mut costs = [0.0; 3];
        for i in (0..SWEEPS).flat_map(|_| 0..3).filter(|&i| gram[i][i] > 0.0) {
            costs[i] = (costs[i] + (target[i] - dot(gram[i], costs)) / gram[i][i]).max(0.0);
        }
        let squared_error = sum(&|sample| (dot(sample.counts, costs) - sample.seconds).powi(2));
        (costs[0] > 0.0).then(|| LoggingCost {
            nanoseconds_per_instruction: costs[0] * 1e9,
            microseconds_per_logged_page: costs[1] * 1e6,
            microseconds_per_cow_fault: costs[2] * 1e6,
            logging_seconds: sum(&|sample| dot(sample.counts, [0.0, costs[1], costs[2]])),
            relative_error: (squared_error / sum(&|sample| sample.seconds.powi(2))).sqrt(),
        })
    }
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a.into_iter().zip(b).map(|(a, b)| a * b).sum()
}
