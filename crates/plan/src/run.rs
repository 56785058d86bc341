//! Takes the model's figures, and the job of each interval, from the document of a run.

use std::collections::HashMap;

use serde::Deserialize;

use crate::fit::Sample;
use crate::schedule::Job;
use crate::{Error, Figures, LoggingCost, Result};

/// A fit that is worse than this, or that blames logging for over half of the time, has met something else: an idle
/// guest, or a busy host. It is shown, but stays out of the figures.
const MAX_FIT_ERROR: f64 = 0.15;

#[derive(Deserialize)]
struct Document {
    checkpoints: Vec<Checkpoint>,
    #[serde(default)]
    simulations: Vec<Simulation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Checkpoint {
    index: u32,
    instructions: f64,
    seconds: f64,
    pause_ms: f64,
    pages_logged: f64,
    cow_faults: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Simulation {
    complete: bool,
    serial: bool,
    wall_seconds: f64,
    merge_seconds: f64,
    merge_sequential_seconds: Option<f64>,
    analyses: Vec<String>,
    intervals: Vec<Interval>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interval {
    index: u32,
    end: Option<u32>,
    verified: bool,
    /// Left by an earlier attempt, whose clock `start_seconds` is on.
    resumed: bool,
    worker: u32,
    start_seconds: f64,
    load_seconds: f64,
    simulate_seconds: f64,
    verify_seconds: f64,
}

impl Interval {
    fn end(&self) -> u32 {
        self.end.unwrap_or(self.index.saturating_add(1))
    }

    fn finish_seconds(&self) -> f64 {
        self.start_seconds + self.load_seconds + self.simulate_seconds + self.verify_seconds
    }
}

impl Simulation {
    fn verified(&self) -> impl Iterator<Item = &Interval> {
        self.intervals.iter().filter(|interval| interval.verified)
    }

    fn timed(&self) -> impl Iterator<Item = &Interval> {
        self.verified().filter(|interval| !interval.resumed)
    }

    /// The usual time between a worker's jobs.
    fn turnaround_seconds(&self) -> f64 {
        let mut intervals: Vec<_> = self.timed().collect();
        intervals.sort_by(|a, b| a.worker.cmp(&b.worker).then(a.start_seconds.total_cmp(&b.start_seconds)));
        let pairs = intervals.windows(2).filter(|pair| pair[0].worker == pair[1].worker);
        let mut gaps: Vec<_> = pairs.map(|pair| (pair[1].start_seconds - pair[0].finish_seconds()).max(0.0)).collect();
        gaps.sort_by(f64::total_cmp);
        // A low quantile, because the longer gaps are waits for the recorder.
        gaps.get(gaps.len() / 4).copied().unwrap_or(0.0)
    }
}

pub(crate) struct Run {
    pub figures: Figures,
    pub logging: Option<LoggingCost>,
    pub jobs: Vec<Job>,
    /// What follows the last job, apart from its merge.
    pub closing_seconds: f64,
}

impl Run {
    pub fn from_document(document: &serde_json::Value) -> Result<Run> {
        let Document { checkpoints, simulations } = Document::deserialize(document)?;
        let samples: Vec<_> = checkpoints.windows(2).map(|pair| sample(&pair[0], &pair[1])).collect();
        let running: f64 = samples.iter().map(|sample| sample.seconds).sum();
        if running <= 0.0 {
            return Err(Error::NoInterval);
        }
        let logging = LoggingCost::fit(&samples);
        let trusted = logging.filter(|fit| fit.relative_error <= MAX_FIT_ERROR && fit.logging_seconds < running / 2.0);
        let workload_seconds = running - trusted.map_or(0.0, |fit| fit.logging_seconds);

        // Of the newest analyses, the most telling simulation: a serial one says nothing about single intervals.
        let usable = simulations.iter().filter(|simulation| simulation.verified().next().is_some());
        let analyses = &usable.clone().next().ok_or(Error::NoSimulation)?.analyses;
        let alike = usable.filter(|simulation| simulation.analyses == *analyses);
        let simulation = alike.min_by_key(|it| (it.serial, !it.complete)).ok_or(Error::NoSimulation)?;
        let costs = simulation_costs(simulation, &checkpoints, &samples).ok_or(Error::NoSimulation)?;
        let serial: f64 = costs.iter().sum();
        let simulated: f64 = simulation.verified().map(|interval| interval.simulate_seconds).sum();
        let loads: f64 = simulation.verified().map(|interval| interval.load_seconds + interval.verify_seconds).sum();
        let merge_seconds = simulation.merge_sequential_seconds.unwrap_or(simulation.merge_seconds);
        let figures = Figures {
            workload_seconds,
            logging_slowdown: running / workload_seconds,
            simulation_slowdown: serial / workload_seconds,
            pause_seconds: checkpoints[1..].iter().map(|cut| cut.pause_ms / 1e3).sum::<f64>() / samples.len() as f64,
            load_seconds: loads / simulation.verified().count() as f64 + simulation.turnaround_seconds(),
            merge_fraction: (merge_seconds / simulated).clamp(0.0, 1.0),
        };
        figures.check()?;

        let job = |(cost, cut): (&f64, &Checkpoint)| Job {
            ready: (cut.seconds - checkpoints[0].seconds).max(0.0),
            work: figures.load_seconds + cost,
            merge: figures.merge_fraction * cost,
        };
        let jobs: Vec<_> = costs.iter().zip(&checkpoints[1..]).map(job).collect();
        let last_finish = simulation.timed().map(Interval::finish_seconds).fold(0.0, f64::max);
        let closing = simulation.wall_seconds - last_finish - jobs.last().map_or(0.0, |job| job.merge);
        Ok(Run { figures, logging, jobs, closing_seconds: if simulation.complete { closing.max(0.0) } else { 0.0 } })
    }
}

fn sample(from: &Checkpoint, to: &Checkpoint) -> Sample {
    Sample {
        counts: [(to.instructions - from.instructions).max(0.0), to.pages_logged, to.cow_faults],
        seconds: (to.seconds - from.seconds - to.pause_ms / 1e3).max(0.0),
    }
}

/// The simulation time of each interval. A job that covered several is shared out by instructions, and intervals that
/// were not simulated go at the average speed.
fn simulation_costs(simulation: &Simulation, checkpoints: &[Checkpoint], samples: &[Sample]) -> Option<Vec<f64>> {
    let positions: HashMap<_, _> =
        checkpoints.iter().enumerate().map(|(position, cut)| (cut.index, position)).collect();
    let weights: Vec<_> = samples.iter().map(|sample| sample.counts[0].max(1.0)).collect();
    let mut costs = vec![None; samples.len()];
    let (mut total_seconds, mut total_weight) = (0.0, 0.0);
    for interval in simulation.verified() {
        let (Some(&from), Some(&to)) = (positions.get(&interval.index), positions.get(&interval.end())) else {
            continue;
        };
        let weight: f64 = (from..to).map(|position| weights[position]).sum();
        let seconds = interval.simulate_seconds.max(0.0);
        (from..to).for_each(|position| costs[position] = Some(seconds * weights[position] / weight));
        total_seconds += seconds;
        total_weight += weight;
    }
    let average = |weight| total_seconds * weight / total_weight;
    let costs = costs.into_iter().zip(weights).map(|(cost, weight)| cost.unwrap_or_else(|| average(weight)));
    (total_weight > 0.0).then(|| costs.collect())
}
