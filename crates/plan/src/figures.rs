//! The figures that describe a workload, and the closed-form model over them.

use serde::{Deserialize, Serialize};
use simuboost_model::RunDocument;

use crate::measure::Measurements;
use crate::{Error, Result};

/// No interval shorter than this is proposed, however cheap checkpoints are.
pub(crate) const MIN_INTERVAL_SECONDS: f64 = 0.05;

/// What the model needs to know. All times are host seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// The workload's time in the recorder, without checkpoints.
    pub workload_seconds: f64,
    /// How many times slower dirty logging makes the recorder.
    pub logging_slowdown: f64,
    /// How many times longer than `workload_seconds` a serial simulation takes.
    pub simulation_slowdown: f64,
    /// How long the guest stands still for a checkpoint.
    pub pause_seconds: f64,
    /// How long a worker spends on an interval apart from simulating it.
    pub load_seconds: f64,
    /// The time of the merge's sequential part, as a share of the serial time.
    pub merge_fraction: f64,
}

impl Figures {
    /// The worked example of the SimuBoost paper: an hour's workload under a simulator that is 100 times slower.
    pub const EXAMPLE: Figures = Figures {
        workload_seconds: 3600.0,
        logging_slowdown: 1.08,
        simulation_slowdown: 100.0,
        pause_seconds: 0.1,
        load_seconds: 1.32,
        merge_fraction: 0.0,
    };

    /// Measures the figures from the document of a run, which needs at least one simulated interval.
    pub fn from_document(document: &serde_json::Value) -> Result<Figures> {
        Ok(Measurements::of(&RunDocument::from_json(document)?)?.figures)
    }

    /// Refuses figures that make no sense. Call this on figures from a user.
    pub fn check(&self) -> Result<()> {
        let ranges = [
            ("the workload's time in seconds", self.workload_seconds, 1e-6, 1e9),
            ("the logging slowdown", self.logging_slowdown, 1.0, 1e3),
            ("the simulation slowdown", self.simulation_slowdown, 1e-6, 1e9),
            ("the pause in seconds", self.pause_seconds, 0.0, 1e6),
            ("the load time in seconds", self.load_seconds, 0.0, 1e6),
            ("the merge fraction", self.merge_fraction, 0.0, 1.0),
        ];
        match ranges.into_iter().find(|(_, value, min, max)| !(min..=max).contains(&value)) {
            Some((name, value, min, max)) => Err(Error::Figure { name, value, min, max }),
            None => Ok(()),
        }
    }

    /// The time of a serial simulation.
    pub fn serial_seconds(&self) -> f64 {
        self.workload_seconds * self.simulation_slowdown
    }

    /// The time for which the guest runs in the recorder.
    pub(crate) fn recorded_seconds(&self) -> f64 {
        self.workload_seconds * self.logging_slowdown
    }

    /// Seconds of simulation for each second of recording.
    pub(crate) fn ratio(&self) -> f64 {
        self.simulation_slowdown / self.logging_slowdown
    }

    /// The speedup over serial simulation with unlimited workers and intervals of `interval` seconds.
    pub fn speedup(&self, interval: f64) -> f64 {
        let job = self.load_seconds + self.ratio() * interval;
        let recording = self.recorded_seconds() / interval * (interval + self.pause_seconds);
        let after_recording = recording + job + self.merge_fraction * self.ratio() * interval;
        let after_merging = interval + self.pause_seconds + job + self.merge_fraction * self.serial_seconds();
        self.serial_seconds() / after_recording.max(after_merging)
    }

    /// The interval that balances more pauses against a longer last job, with unlimited workers.
    pub fn best_interval(&self) -> f64 {
        let recorded = self.recorded_seconds();
        let balanced = (recorded * self.pause_seconds / (self.ratio() * (1.0 + self.merge_fraction))).sqrt();
        balanced.max(MIN_INTERVAL_SECONDS).min(recorded)
    }
}
