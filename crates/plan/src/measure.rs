//! Takes the model's figures, and the job of each interval, from the document of a run.

use std::collections::HashMap;

use simuboost_model::{CheckpointInfo, IntervalReport, RunDocument, Simulation};

use crate::fit::Sample;
use crate::schedule::Job;
use crate::{Error, Figures, LoggingCost, Result, SupervisorCost};

/// A fit that is worse than this, or that blames logging for over half of the time, has met something else: an idle
/// guest, or a busy host. It is shown, but stays out of the figures.
const MAX_FIT_ERROR: f64 = 0.15;

/// What a run's recording and simulation cost.
pub(crate) struct Measurements {
    pub figures: Figures,
    pub logging: Option<LoggingCost>,
    pub jobs: Vec<Job>,
    /// What follows the last job, apart from its merge.
    pub closing_seconds: f64,
    /// The share of the figures' serial time that is a search for landmarks, which a serial simulation does not make.
    pub search_share: f64,
    pub supervisor: Option<SupervisorCost>,
}

impl Measurements {
    pub fn of(document: &RunDocument) -> Result<Self> {
        let checkpoints = document.unbroken_checkpoints();
        let samples: Vec<_> = checkpoints.windows(2).map(|pair| sample(&pair[0], &pair[1])).collect();
        let running: f64 = samples.iter().map(|sample| sample.seconds).sum();
        if running <= 0.0 {
            return Err(Error::NoInterval);
        }
        let logging = LoggingCost::fit(&samples);
        let trusted = logging.filter(|fit| fit.relative_error <= MAX_FIT_ERROR && fit.logging_seconds < running / 2.0);
        let workload_seconds = running - trusted.map_or(0.0, |fit| fit.logging_seconds);

        let simulation = most_telling(&document.simulations).ok_or(Error::NoSimulation)?;
        let costs = simulation_costs(simulation, checkpoints, &samples).ok_or(Error::NoSimulation)?;
        let serial: f64 = costs.iter().sum();
        let simulated: f64 = whole(simulation).map(work_seconds).sum();
        let searched: f64 = whole(simulation).map(search_seconds).sum();
        let paused: f64 = checkpoints[1..].iter().map(|checkpoint| checkpoint.cut.pause_ms / 1e3).sum();
        // A document that does not give the sequential part is taken to have no other.
        let sequential_merge = Some(simulation.merge_sequential_seconds).filter(|&seconds| seconds > 0.0);
        let figures = Figures {
            workload_seconds,
            logging_slowdown: running / workload_seconds,
            simulation_slowdown: serial / workload_seconds,
            pause_seconds: paused / samples.len() as f64,
            load_seconds: load_seconds(simulation) + turnaround_seconds(simulation),
            merge_fraction: (sequential_merge.unwrap_or(simulation.merge_seconds) / simulated).clamp(0.0, 1.0),
        };
        figures.check()?;

        let job = |(cost, end): (&f64, &CheckpointInfo)| Job {
            ready: (end.cut.seconds - checkpoints[0].cut.seconds).max(0.0),
            work: figures.load_seconds + cost,
            merge: figures.merge_fraction * cost,
        };
        let jobs: Vec<_> = costs.iter().zip(&checkpoints[1..]).map(job).collect();
        let last_finish = timed(simulation).map(IntervalReport::finish_seconds).fold(0.0, f64::max);
        let closing = simulation.wall_seconds - last_finish - jobs.last().map_or(0.0, |job| job.merge);
        let supervisor = SupervisorCost::of(simulation, simulated);
        let closing_seconds = if simulation.complete { closing.max(0.0) } else { 0.0 };
        Ok(Self { figures, logging, jobs, closing_seconds, search_share: searched / simulated, supervisor })
    }
}

/// The intervals whose times hold for the whole interval. A sampled window's do not.
fn whole(simulation: &Simulation) -> impl Iterator<Item = &IntervalReport> {
    simulation.intervals.iter().filter(|interval| interval.verified || interval.joined.is_some())
}

/// The mean time to load and verify an interval. Those that needed no load are left out, since many workers have few
/// of them.
fn load_seconds(simulation: &Simulation) -> f64 {
    let loaded = whole(simulation).filter(|interval| !interval.continued);
    let overhead =
        |interval: &IntervalReport| interval.load_seconds + interval.verify_seconds - search_seconds(interval);
    let seconds: Vec<f64> = loaded.map(overhead).collect();
    seconds.iter().sum::<f64>() / seconds.len().max(1) as f64
}

/// The part of an interval's load time that grows with its length: the search for its landmarks, less the start of
/// that search's QEMU, which takes as long as the start of the other.
fn search_seconds(interval: &IntervalReport) -> f64 {
    let search = interval.search_seconds.unwrap_or(0.0).clamp(0.0, interval.load_seconds.max(0.0));
    (search - (interval.load_seconds - search)).max(0.0)
}

/// All of an interval's time that grows with its length.
fn work_seconds(interval: &IntervalReport) -> f64 {
    interval.simulate_seconds.max(0.0) + search_seconds(interval)
}

/// Those of them that are on this simulation's clock. A resumed interval is on that of an earlier attempt.
fn timed(simulation: &Simulation) -> impl Iterator<Item = &IntervalReport> {
    whole(simulation).filter(|interval| !interval.resumed)
}

/// The best simulation of the newest analyses. A serial one comes last, as it says nothing about single intervals.
fn most_telling(simulations: &[Simulation]) -> Option<&Simulation> {
    let usable = simulations.iter().filter(|simulation| whole(simulation).next().is_some());
    let analyses = &usable.clone().next()?.analyses;
    let alike = usable.filter(|simulation| simulation.analyses == *analyses);
    alike.min_by_key(|simulation| (simulation.serial, !simulation.complete))
}

/// The usual time between a worker's jobs.
fn turnaround_seconds(simulation: &Simulation) -> f64 {
    let mut intervals: Vec<_> = timed(simulation).collect();
    intervals.sort_by(|a, b| a.worker.cmp(&b.worker).then(a.start_seconds.total_cmp(&b.start_seconds)));
    let pairs = intervals.windows(2).filter(|pair| pair[0].worker == pair[1].worker);
    let mut gaps: Vec<_> = pairs.map(|pair| (pair[1].start_seconds - pair[0].finish_seconds()).max(0.0)).collect();
    gaps.sort_by(f64::total_cmp);
    // The longer gaps are waits for the recorder, so a low quantile is taken.
    gaps.get(gaps.len() / 4).copied().unwrap_or(0.0)
}

fn sample(from: &CheckpointInfo, to: &CheckpointInfo) -> Sample {
    let instructions = to.cut.instructions.0.saturating_sub(from.cut.instructions.0);
    Sample {
        counts: [instructions, to.cut.pages.pages_logged, to.cut.pages.cow_faults].map(|count| count as f64),
        seconds: (to.cut.seconds - from.cut.seconds - to.cut.pause_ms / 1e3).max(0.0),
    }
}

/// The simulation time of each interval. A job that covered several is shared out by instructions, and intervals that
/// were not simulated go at the average speed.
fn simulation_costs(simulation: &Simulation, checkpoints: &[CheckpointInfo], samples: &[Sample]) -> Option<Vec<f64>> {
    let positions: HashMap<_, _> =
        checkpoints.iter().enumerate().map(|(position, checkpoint)| (checkpoint.index, position)).collect();
    let weights: Vec<_> = samples.iter().map(|sample| sample.counts[0].max(1.0)).collect();
    let mut costs = vec![None; samples.len()];
    let mut total_seconds = 0.0;
    let mut total_weight = 0.0;
    for interval in whole(simulation) {
        let Some(&from) = positions.get(&interval.span().start) else { continue };
        let Some(&to) = positions.get(&interval.span().end) else { continue };
        let weight: f64 = (from..to).map(|position| weights[position]).sum();
        let seconds = work_seconds(interval);
        (from..to).for_each(|position| costs[position] = Some(seconds * weights[position] / weight));
        total_seconds += seconds;
        total_weight += weight;
    }
    let average = |weight| total_seconds * weight / total_weight;
    let costs = costs.into_iter().zip(weights).map(|(cost, weight)| cost.unwrap_or_else(|| average(weight)));
    (total_weight > 0.0).then(|| costs.collect())
}
