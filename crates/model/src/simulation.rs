//! The outcome of a simulation, as `--json` prints it and `simulation.json` keeps it.

use crate::results::{self, AnalysisResult};
use crate::{Curve, Estimate, GuestEnding, NotJoined, RestoreKind, Sample, Span};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// How far from the next checkpoint a simulated interval ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Distance {
    /// Pages of RAM that differ from it.
    pub differing_pages: u64,
    /// For scale: those that differ between the two checkpoints.
    pub changed_pages: u64,
    /// Disk blocks that differ from it.
    pub differing_blocks: u64,
    /// Those that differ between the two checkpoints.
    pub changed_blocks: u64,
}

/// One replay, of one interval or of several in a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct IntervalReport {
    /// In a group: whose it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// The checkpoint where it starts.
    pub index: u32,
    /// The checkpoint where it ends.
    pub end: u32,
    /// As QEMU counts them. In a joined interval, those that the analyses saw. Zero if they are not known.
    pub instructions: u64,
    /// Whether it ended with the registers, RAM, disk and instruction count of checkpoint `end`.
    pub verified: bool,
    /// Whether it was simulated without the recording's log instead, which proves nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// For a fast recording without windows: whether it ended where the next interval starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined: Option<bool>,
    /// Why it did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_joined: Option<NotJoined>,
    /// The instructions that ran in it but belong to its neighbours. Only a user's plugin sees them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden_instructions: Option<u64>,
    /// The part of `load_seconds` that went into finding its landmarks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search_seconds: Option<f64>,
    /// How its guest ended, if it did so without the recording's log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<GuestEnding>,
    /// What was measured without that log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Sample>,
    /// If that was the whole interval: how far from checkpoint `end` it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distance: Option<Distance>,
    /// Replays that it took; 1 if the first verified.
    pub attempts: u32,
    /// Whether it was left by an earlier, unfinished simulation.
    pub resumed: bool,
    /// Whether its QEMU went on from the interval before it, and so loaded no checkpoint.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continued: bool,
    /// Which worker replayed it.
    pub worker: u32,
    /// On which host, in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// When, since the simulation began.
    pub start_seconds: f64,
    /// From the start of the job to the first guest instruction.
    pub load_seconds: f64,
    /// From there to the last, and the plugins' exit callbacks.
    pub simulate_seconds: f64,
    /// Comparing with checkpoint `end`.
    pub verify_seconds: f64,
    /// Where its analyses and plugins wrote.
    pub output_dir: String,
    /// Why it is not verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its own share of the results, by analysis. [`IntervalReport::result`] gives one as its type.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub results: Map<String, Value>,
}

impl IntervalReport {
    /// Whether it counts: it is verified, or estimated.
    pub fn is_done(&self) -> bool {
        self.verified || self.estimated
    }

    /// The checkpoints between which it ran. Without a later `end`, it is one interval.
    pub fn span(&self) -> Span {
        Span::from(self.index..self.end.max(self.index.saturating_add(1)))
    }

    /// When its worker had finished it, since the simulation began.
    pub fn finish_seconds(&self) -> f64 {
        self.start_seconds + self.load_seconds + self.simulate_seconds + self.verify_seconds
    }

    /// Its own results of the analysis `key`, such as a [`CacheResult`](results::CacheResult) for `cache`.
    pub fn result<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        results::get(&self.results, key)
    }
}

/// A whole simulation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Simulation {
    /// Whether the results are proven to come from the recorded execution.
    pub exact: bool,
    /// What that proof does not cover, if the user's own code has made some of the results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    /// For a fast recording without windows: the share of the instructions that lie in joined intervals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_fraction: Option<f64>,
    /// For such a recording: whether every simulation of it sees the same execution, as with one vCPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeatable: Option<bool>,
    /// Whether every interval that was asked for verified, or was estimated. Otherwise `results` is empty.
    pub complete: bool,
    /// Whether the user interrupted it.
    pub interrupted: bool,
    /// How the guest's command ended, if it did.
    pub command_status: Option<i32>,
    /// The whole time; for `run`, with the recording.
    pub wall_seconds: f64,
    /// Workers.
    pub jobs: u32,
    /// Whether this is the serial baseline.
    pub serial: bool,
    /// How RAM was restored.
    pub restore: RestoreKind,
    /// The analyses with all their options, and the plugins.
    pub analyses: Vec<String>,
    /// Processor time of merging.
    pub merge_seconds: f64,
    /// The part of it that cannot be split.
    pub merge_sequential_seconds: f64,
    /// Processor time of this process without its QEMUs: merging, serving pages and syncing. `run` does not measure it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supervisor_seconds: Option<f64>,
    /// In a cluster: the nodes, and how checkpoints reached them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Value>,
    /// Where merged files are.
    pub output_dir: String,
    /// In order.
    pub intervals: Vec<IntervalReport>,
    /// By analysis. [`Simulation::analysis_results`] gives them as their types.
    pub results: Map<String, Value>,
    /// The course of the analyses that have one. Where their points end depends on the cuts.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub curves: BTreeMap<String, Curve>,
    /// If those are estimates: their confidence intervals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    /// For a group, whose own `results` are the sums over these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineResults>,
}

impl Default for Simulation {
    /// A simulation that has done nothing yet.
    fn default() -> Self {
        Self {
            exact: false,
            caveat: None,
            joined_fraction: None,
            repeatable: None,
            complete: false,
            interrupted: false,
            command_status: None,
            wall_seconds: 0.0,
            jobs: 0,
            serial: false,
            restore: RestoreKind::Eager,
            analyses: Vec::new(),
            merge_seconds: 0.0,
            merge_sequential_seconds: 0.0,
            supervisor_seconds: None,
            cluster: None,
            output_dir: String::new(),
            intervals: Vec::new(),
            results: Map::new(),
            curves: BTreeMap::new(),
            estimate: None,
            machines: Vec::new(),
        }
    }
}

impl Simulation {
    /// The key in `results` of what the `--merge` command printed.
    pub const MERGE_KEY: &str = "merge";

    /// The intervals that count: those that are verified or estimated.
    pub fn done(&self) -> impl Iterator<Item = &IntervalReport> {
        self.intervals.iter().filter(|report| report.is_done())
    }

    /// How much of it rests on joined intervals, and why the others are not joined, in a few sentences.
    pub fn joining_summary(&self) -> Option<String> {
        // Rounding must not make a result look whole.
        let percent = (self.joined_fraction? * 1000.0).floor() / 10.0;
        let mut text = format!("Joined intervals hold {percent:.1}% of the instructions.");
        let mut reasons: Vec<(NotJoined, Vec<String>)> = Vec::new();
        for (report, reason) in self.intervals.iter().filter_map(|report| Some((report, report.not_joined?))) {
            if !reasons.iter().any(|(known, _)| *known == reason) {
                reasons.push((reason, Vec::new()));
            }
            let numbers = reasons.iter_mut().filter(|(known, _)| *known == reason);
            numbers.for_each(|(_, numbers)| numbers.push(report.index.to_string()));
        }
        for (reason, numbers) in reasons {
            const MOST_NAMED: usize = 8;
            let subject = match numbers.len() {
                1 => format!("Interval {} is", numbers[0]),
                2..=MOST_NAMED => format!("Intervals {} are", numbers.join(", ")),
                count => format!("{count} intervals are"),
            };
            text += &format!(" {subject} not joined, and so estimated: {reason}.");
        }
        if self.repeatable == Some(false) {
            text += " With several vCPUs, each simulation interleaves them a little differently.";
        }
        Some(text)
    }

    /// The results of the built-in analyses, each with its key.
    pub fn analysis_results(&self) -> impl Iterator<Item = (&str, AnalysisResult)> {
        self.results.iter().filter_map(|(key, figures)| Some((key.as_str(), AnalysisResult::parse(key, figures)?)))
    }
}

/// One machine's part of a group's simulation. The other fields are as in [`Simulation`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see above")]
pub struct MachineResults {
    pub name: String,
    pub output_dir: String,
    pub results: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Value>,
}
