//! `--interval auto`: the interval length that the plan advises, from what the workers have measured so far.

use simuboost_plan::{Figures, next_interval};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Typical of the `cache` analysis; they stand until the first interval has been simulated.
const ASSUMED: Totals = Totals { intervals: 1.0, recorded: 1.0, paused: 0.005, loading: 0.3, simulating: 6.0 };

/// Collects the workers' measurements, and advises the recorder.
pub struct IntervalAdvisor {
    workers: u32,
    measured: Mutex<Totals>,
}

/// Seconds, summed over intervals.
#[derive(Clone, Copy, Default)]
struct Totals {
    intervals: f64,
    recorded: f64,
    paused: f64,
    loading: f64,
    simulating: f64,
}

impl IntervalAdvisor {
    /// For this many workers.
    pub fn new(workers: u32) -> Self {
        Self { workers, measured: Mutex::default() }
    }

    /// Adds the seconds of one simulated interval.
    pub fn observe(&self, recorded: f64, paused: f64, loading: f64, simulating: f64) {
        let mut totals = self.measured.lock().unwrap_or_else(PoisonError::into_inner);
        totals.intervals += 1.0;
        totals.recorded += recorded;
        totals.paused += paused;
        totals.loading += loading;
        totals.simulating += simulating;
    }

    /// The best length for the next interval.
    pub fn next_interval(&self, elapsed: Duration, remaining: Option<Duration>) -> Duration {
        let measured = *self.measured.lock().unwrap_or_else(PoisonError::into_inner);
        let totals = if measured.recorded > 0.0 { measured } else { ASSUMED };
        let figures = Figures {
            workload_seconds: (elapsed + remaining.unwrap_or_default()).as_secs_f64(),
            logging_slowdown: 1.0,
            simulation_slowdown: (totals.simulating / totals.recorded).max(1.0),
            pause_seconds: totals.paused / totals.intervals,
            load_seconds: totals.loading / totals.intervals,
            merge_fraction: 0.0,
        };
        let seconds =
            next_interval(&figures, self.workers, elapsed.as_secs_f64(), remaining.map(|time| time.as_secs_f64()));
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::from_secs(1))
    }
}
