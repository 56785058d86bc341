//! A plan: the best interval and its speedup, for each number of workers.

use std::iter::successors;

use serde::Serialize;
use simuboost_model::RunDocument;

use crate::figures::MIN_INTERVAL_SECONDS;
use crate::measure::Measurements;
use crate::schedule::{Job, finish_time};
use crate::{Figures, LoggingCost, Result};

const CURVE_WORKERS: [u32; 11] = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];
/// The schedule simulation tries no more intervals than this.
const MAX_INTERVALS: u32 = 50_000;

/// What to expect from a workload. Everything but `figures` and `logging` is a prediction.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plan {
    /// What the plan rests on.
    pub figures: Figures,
    /// The workers that the plan was asked for; `None` is unlimited.
    pub workers: Option<u32>,
    /// The best interval length with those workers.
    pub interval_seconds: f64,
    /// The speedup over serial simulation with that interval and those workers, recording included.
    pub speedup: f64,
    /// The wall time at that speedup.
    pub parallel_seconds: f64,
    /// The wall time of a serial simulation.
    pub serial_seconds: f64,
    /// The workers that keep up with the recorder and the merge. More of them would stand idle.
    pub useful_workers: u32,
    /// The best that 1, 2, 4, … 1,024 workers can do.
    pub curve: Vec<Point>,
    /// The fitted cost of dirty logging, for a run with enough intervals.
    pub logging: Option<LoggingCost>,
    /// Wall times for a run's own intervals, as they were cut.
    pub predictions: Vec<Prediction>,
}

/// The best that a number of workers can do with intervals of equal length.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    /// How many workers there are.
    pub workers: u32,
    /// The best interval length.
    pub interval_seconds: f64,
    /// The speedup over serial simulation, recording included.
    pub speedup: f64,
}

/// Wall times for a recorded run, given a core for each worker and one for the recorder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Prediction {
    /// How many workers there are.
    pub workers: u32,
    /// For `simuboost simulate`, which finds all checkpoints ready.
    pub simulate_seconds: f64,
    /// For `simuboost run`, from checkpoint 0.
    pub run_seconds: f64,
}

/// Plans for `workers`, or for as many as help. The figures should pass [`Figures::check`].
pub fn plan(figures: &Figures, workers: Option<u32>) -> Plan {
    let workers = workers.map(|workers| workers.max(1));
    let unlimited = figures.best_interval();
    let (interval_seconds, speedup) = match workers.map(|workers| best_point(figures, workers)) {
        Some(point) => (point.interval_seconds, point.speedup),
        None => (unlimited, figures.speedup(unlimited)),
    };
    Plan {
        figures: *figures,
        workers,
        interval_seconds,
        speedup,
        parallel_seconds: figures.serial_seconds() / speedup,
        serial_seconds: figures.serial_seconds(),
        useful_workers: useful_workers(figures, unlimited),
        curve: CURVE_WORKERS.map(|workers| best_point(figures, workers)).into(),
        logging: None,
        predictions: Vec::new(),
    }
}

/// Like [`plan_document`], for a document in JSON.
pub fn plan_run(document: &serde_json::Value, workers: Option<u32>) -> Result<Plan> {
    plan_document(&RunDocument::from_json(document)?, workers)
}

/// Plans from the document of a run, and predicts the wall time of the run's own intervals.
pub fn plan_document(document: &RunDocument, workers: Option<u32>) -> Result<Plan> {
    let run = Measurements::of(document)?;
    let up_to_one_each = CURVE_WORKERS.into_iter().filter(|&count| count <= 2 || (count as usize) < 2 * run.jobs.len());
    let mut counts: Vec<_> = up_to_one_each.chain(workers.map(|workers| workers.max(1))).collect();
    counts.sort_unstable();
    counts.dedup();
    // The supervisor's threads share the workers' cores and the spare one.
    let supervising = run.supervisor.map_or(0.0, |cost| cost.seconds_per_interval);
    let processor_seconds: f64 = run.jobs.iter().map(|job| job.work + supervising).sum();
    let wall_seconds = |scheduled: f64, workers: u32| {
        scheduled.max(processor_seconds / (f64::from(workers) + 1.0)) + run.closing_seconds
    };
    let predict = |workers| Prediction {
        workers,
        simulate_seconds: wall_seconds(
            finish_time(run.jobs.iter().map(|&job| Job { ready: 0.0, ..job }), workers),
            workers,
        ),
        run_seconds: wall_seconds(finish_time(run.jobs.iter().copied(), workers), workers),
    };
    let predictions = counts.into_iter().map(predict).collect();
    let mut plan = Plan { logging: run.logging, predictions, ..plan(&run.figures, workers) };
    // The workers search for landmarks, but the serial simulation that they are compared with does not.
    let without_search = 1.0 - run.search_share;
    plan.serial_seconds *= without_search;
    plan.speedup *= without_search;
    plan.curve.iter_mut().for_each(|point| point.speedup *= without_search);
    Ok(plan)
}

#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
fn round_up(count: f64) -> u32 {
    (count.ceil() as u32).max(1)
}

fn useful_workers(figures: &Figures, interval: f64) -> u32 {
    let simulation = figures.ratio() * interval;
    let spacing = (interval + figures.pause_seconds).max(figures.merge_fraction * simulation);
    round_up(((figures.load_seconds + simulation) / spacing).min(figures.recorded_seconds() / interval))
}

/// Tries numbers of intervals on a geometric scale, and the multiples of `workers` next to them.
fn best_point(figures: &Figures, workers: u32) -> Point {
    let recorded = figures.recorded_seconds();
    let unlimited = round_up(recorded / figures.best_interval()).min(MAX_INTERVALS);
    let most =
        round_up(recorded / MIN_INTERVAL_SECONDS).min(MAX_INTERVALS).min(unlimited.max(workers).saturating_mul(2));
    let scale = successors(Some(1), |count| Some(count + count / 8 + 1)).take_while(|&count| count <= most);
    let counts = scale.flat_map(|count| [count, count / workers * workers]).filter(|&count| count > 0);
    let point = |count: u32| {
        let interval_seconds = recorded / f64::from(count);
        let simulation = figures.ratio() * interval_seconds;
        let jobs = (1..=count).map(|number| Job {
            ready: f64::from(number) * (interval_seconds + figures.pause_seconds),
            work: figures.load_seconds + simulation,
            merge: figures.merge_fraction * simulation,
        });
        Point { workers, interval_seconds, speedup: figures.serial_seconds() / finish_time(jobs, workers) }
    };
    counts.map(point).fold(point(unlimited), |best, next| if next.speedup > best.speedup { next } else { best })
}
