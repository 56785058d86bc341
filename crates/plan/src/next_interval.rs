//! Chooses the length of each interval while a recording goes on.

use crate::Figures;
use crate::figures::MIN_INTERVAL_SECONDS;

/// Longer intervals gain little, and make a retry or an interruption costly.
const MAX_INTERVAL_SECONDS: f64 = 30.0;
/// A recording of unknown length is taken to last at least this long.
const MIN_ASSUMED_SECONDS: f64 = 5.0;

/// How many seconds the guest should run before the next cut.
///
/// With `remaining_seconds`, the last intervals shrink so that the workers finish together. Without it, the recording
/// is taken to be half done, so intervals grow with the square root of the elapsed time. `workload_seconds` is not
/// used. The answer is positive and finite whatever the figures are.
pub fn next_interval(figures: &Figures, workers: u32, elapsed_seconds: f64, remaining_seconds: Option<f64>) -> f64 {
    let workers = f64::from(workers.max(1));
    let ratio = figures.ratio().max(1.0);
    let remaining = remaining_seconds.filter(|&remaining| remaining > 0.0);

    // An interval delays the end by its pause while the recorder is the bottleneck, and else by its share of a load.
    let cost = figures.pause_seconds + if ratio > workers { figures.load_seconds / workers } else { 0.0 };
    // A second more in each interval delays the first job by as much, and leaves workers idle at the end.
    let delay = if ratio > workers { 1.0 + ratio * (1.0 - 1.0 / workers) } else { ratio };
    let total = remaining.map_or((2.0 * elapsed_seconds).max(MIN_ASSUMED_SECONDS), |left| elapsed_seconds + left);
    // Below this, a job would mostly be its load.
    let shortest = bounded((figures.load_seconds / ratio).max(2.0 * figures.pause_seconds));
    let steady = bounded((total * cost / delay).sqrt().max(shortest));

    let Some(remaining) = remaining else { return steady };
    // No job may take more than its share of the work that is still to come.
    let tapered = (remaining / ratio.min(2.0 * workers).max(2.0)).max(shortest).min(steady);
    if remaining < tapered + shortest / 2.0 { bounded(remaining) } else { tapered }
}

fn bounded(seconds: f64) -> f64 {
    if seconds.is_nan() { 1.0 } else { seconds.clamp(MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan;
    use crate::schedule::{Job, finish_time};

    fn paced(figures: &Figures, workers: u32, knows_the_end: bool) -> (Vec<f64>, f64) {
        let total = figures.recorded_seconds();
        let mut elapsed = 0.0;
        let mut ready = 0.0;
        let mut lengths = Vec::new();
        let mut jobs = Vec::new();
        while total - elapsed > 1e-9 {
            let remaining = total - elapsed;
            let length = next_interval(figures, workers, elapsed, knows_the_end.then_some(remaining)).min(remaining);
            elapsed += length;
            ready += length + figures.pause_seconds;
            lengths.push(length);
            jobs.push(Job { ready, work: figures.load_seconds + length * figures.ratio(), merge: 0.0 });
        }
        (lengths, figures.serial_seconds() / finish_time(jobs, workers))
    }

    #[test]
    fn is_close_to_the_best_fixed_interval_without_knowing_the_end() {
        let short = Figures {
            workload_seconds: 20.0,
            simulation_slowdown: 5.0,
            pause_seconds: 0.005,
            load_seconds: 0.1,
            ..Figures::EXAMPLE
        };
        for figures in [short, Figures::EXAMPLE] {
            for workers in [1, 2, 8, 64, 1024] {
                let fixed = plan(&figures, Some(workers)).speedup;
                let [blind, knowing] = [false, true].map(|knows| paced(&figures, workers, knows).1);
                assert!(blind > 0.93 * fixed && knowing > 0.97 * fixed, "{workers}: {blind} {knowing} {fixed}");
            }
        }
    }

    #[test]
    fn shortens_the_last_intervals_and_so_beats_any_fixed_one() {
        let (lengths, speedup) = paced(&Figures::EXAMPLE, 1024, true);
        assert!(lengths[lengths.len() - 2] < lengths[0] / 5.0);
        assert!(speedup > 86.0, "{speedup}");
    }

    #[test]
    fn nonsense_still_gives_a_usable_interval() {
        for bad in [f64::NAN, f64::INFINITY, -1.0, 0.0] {
            let figures =
                Figures { simulation_slowdown: bad, load_seconds: bad, pause_seconds: bad, ..Figures::EXAMPLE };
            for remaining in [None, Some(bad), Some(3.0)] {
                let interval = next_interval(&figures, 0, bad, remaining);
                assert!((MIN_INTERVAL_SECONDS..=MAX_INTERVAL_SECONDS).contains(&interval), "{bad}: {interval}");
            }
        }
    }
}
