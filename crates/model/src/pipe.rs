//! What the command of `--pipe` has said about each trace, and their weighted combination.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fmt;

/// One interval's or window's trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PipePart {
    /// The share of the run that it stands for. The shares add up to 1.
    pub weight: f64,
    /// The instructions at its start that are only a warm-up.
    pub warmup: u64,
    /// The instructions after those.
    pub instructions: u64,
    /// Where its files are.
    pub output_dir: String,
    /// What the command has printed, if that is JSON. A lone number is under `value`.
    pub output: Map<String, Value>,
}

/// The entry `pipe` of a simulation's results.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PipeResult {
    /// The weighted mean of each number that all parts have.
    pub mean: Map<String, Value>,
    /// In the order of the run.
    pub parts: Vec<PipePart>,
}

impl PipeResult {
    /// Its key in the results.
    pub const KEY: &str = "pipe";

    /// Scales the weights of `parts` to a sum of 1, and takes the means.
    pub fn of(mut parts: Vec<PipePart>) -> Self {
        let total: f64 = parts.iter().map(|part| part.weight).sum();
        parts.iter_mut().for_each(|part| part.weight /= total);
        let mean_of = |name: &String| {
            let weighted = parts.iter().map(|part| Some(part.weight * part.output.get(name)?.as_f64()?));
            Some((name.clone(), weighted.sum::<Option<f64>>()?.into()))
        };
        let mean = parts.iter().take(1).flat_map(|part| part.output.keys()).filter_map(mean_of).collect();
        Self { mean, parts }
    }
}

impl fmt::Display for PipeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "pipe\n  {} traces were handed on", self.parts.len())?;
        if self.mean.is_empty() {
            return writeln!(f, "  there is no mean, since the outputs have no number in common; each is in pipe.out");
        }
        self.mean
            .iter()
            .try_for_each(|(name, mean)| writeln!(f, "  weighted mean of {name}: {:.6}", mean.as_f64().unwrap_or(0.0)))
    }
}
