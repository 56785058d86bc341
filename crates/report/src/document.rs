//! The parts of a run's document that the page shows.

use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub(crate) struct Run {
    pub name: String,
    pub description: Option<String>,
    pub qemu: Option<String>,
    pub memory_bytes: Option<f64>,
    pub tracker: Option<String>,
    pub ending: Option<String>,
    pub checkpoints: Vec<Checkpoint>,
    /// Newest first.
    #[serde(default)]
    pub simulations: Vec<Simulation>,
    /// For a group.
    #[serde(default)]
    pub machines: Vec<Machine>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Machine {
    pub name: String,
    pub description: String,
    pub instructions: f64,
    pub ending: String,
    /// The name of its own page, beside this one.
    pub page: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Checkpoint {
    pub index: u32,
    pub instructions: f64,
    pub seconds: f64,
    pub pause_ms: f64,
    pub dirty_pages: f64,
    pub dirty_disk_bytes: f64,
    pub stored_bytes: f64,
    pub pages_logged: f64,
    pub pages_copied_in_background: f64,
    pub cow_faults: f64,
    pub savings: Value,
}

impl Checkpoint {
    pub fn dirty_ram_bytes(&self) -> f64 {
        self.dirty_pages * 4096.0
    }

    pub fn dirty_bytes(&self) -> f64 {
        self.dirty_ram_bytes() + self.dirty_disk_bytes
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Simulation {
    pub exact: bool,
    pub complete: bool,
    pub serial: bool,
    pub jobs: u32,
    pub analyses: Vec<String>,
    pub command_status: Option<i64>,
    pub wall_seconds: f64,
    pub merge_seconds: f64,
    pub intervals: Vec<Interval>,
    pub results: Option<Map<String, Value>>,
    /// Null if the results are exact.
    pub estimate: Value,
}

impl Simulation {
    pub fn done(&self) -> impl Iterator<Item = &Interval> {
        self.intervals.iter().filter(|interval| interval.is_done())
    }

    pub fn windows(&self) -> impl Iterator<Item = &Value> {
        self.intervals.iter().flat_map(|interval| &interval.windows)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Interval {
    pub index: u32,
    end: Option<u32>,
    pub instructions: f64,
    pub verified: bool,
    pub estimated: bool,
    pub windows: Vec<Value>,
    /// Left by an earlier attempt, whose clock `start_seconds` is on.
    pub resumed: bool,
    pub worker: u32,
    pub attempts: u32,
    pub error: Option<String>,
    pub start_seconds: f64,
    pub load_seconds: f64,
    pub simulate_seconds: f64,
    pub verify_seconds: f64,
    pub results: Value,
}

impl Interval {
    pub fn is_done(&self) -> bool {
        self.verified || self.estimated
    }

    /// The checkpoint at which it ends.
    pub fn end(&self) -> u32 {
        self.end.unwrap_or(self.index.saturating_add(1))
    }

    pub fn name(&self) -> String {
        match self.end().saturating_sub(1) {
            last if last > self.index => format!("Intervals {} to {last}", self.index),
            _ => format!("Interval {}", self.index),
        }
    }
}

/// A figure in an analysis's results, or zero if it is absent.
pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// The items of a list in an analysis's results, or none if it is absent.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
