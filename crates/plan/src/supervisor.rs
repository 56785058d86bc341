//! What the supervisor itself costs: serving pages, syncing files and merging.

use std::fmt;

use serde::Serialize;
use simuboost_model::{RunDocument, Simulation};

use crate::measure::Measurements;

/// The supervisor's processor time in a simulation of a recorded run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SupervisorCost {
    /// For each interval, on all its threads.
    pub seconds_per_interval: f64,
    /// The part of that which the one merging thread takes.
    pub merge_seconds_per_interval: f64,
    /// With more workers than this, they would wait for that thread.
    pub most_workers: f64,
}

impl SupervisorCost {
    /// From the simulation that a plan of this run goes by, if that has measured it.
    pub fn of_run(document: &RunDocument) -> Option<Self> {
        Measurements::of(document).ok()?.supervisor
    }

    /// The workers have taken `worked` seconds between them.
    pub(crate) fn of(simulation: &Simulation, worked: f64) -> Option<Self> {
        let intervals = simulation.intervals.len() as f64;
        Some(Self {
            seconds_per_interval: simulation.supervisor_seconds?.max(0.0) / intervals,
            merge_seconds_per_interval: simulation.merge_seconds / intervals,
            most_workers: (worked / simulation.merge_seconds.max(1e-6)).floor().max(1.0),
        })
    }
}

impl fmt::Display for SupervisorCost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [all, merge] = [self.seconds_per_interval, self.merge_seconds_per_interval].map(|seconds| seconds * 1e3);
        writeln!(
            f,
            "\nThe supervisor took {all:.1} ms of processor time for each interval, {merge:.1} ms of it to merge."
        )?;
        writeln!(f, "The merge keeps up with {} workers.", self.most_workers)
    }
}
