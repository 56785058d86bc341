//! The results of `bbv`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::figures::grouped;

const SUMMARY_PHASES: usize = 8;

/// The window that stands for one phase of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SimulationPoint {
    /// The phase's number.
    pub cluster: u64,
    /// The window's number.
    pub window: u64,
    /// Its first instruction.
    pub start: u64,
    /// The instruction after its last.
    pub end: u64,
    /// The phase's share of the run.
    pub weight: f64,
}

/// The results of `bbv` for a whole simulation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BbvResult {
    /// Instructions in all windows.
    pub instructions: u64,
    /// Instructions in one.
    pub window: u64,
    /// How many windows there are.
    pub windows: u64,
    /// Distinct basic blocks.
    pub blocks: u64,
    /// One for each phase.
    pub simpoints: Vec<SimulationPoint>,
    /// The files in SimPoint's formats.
    pub files: Vec<String>,
}

impl BbvResult {
    /// The simulation points, by falling weight.
    pub fn heaviest_first(&self) -> Vec<SimulationPoint> {
        let mut points = self.simpoints.clone();
        points.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        points
    }
}

impl fmt::Display for BbvResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [windows, window, blocks] = [self.windows, self.window, self.blocks].map(grouped);
        writeln!(f, "{windows} windows of {window} instructions, {blocks} basic blocks")?;
        for point in self.heaviest_first().into_iter().take(SUMMARY_PHASES) {
            let SimulationPoint { cluster, window, start, end, weight } = point;
            writeln!(f, "phase {cluster:<3}{:5.1}%  window {window}, instructions {start}..{end}", 100.0 * weight)?;
        }
        if self.simpoints.len() > SUMMARY_PHASES {
            writeln!(f, "and {} smaller phases", self.simpoints.len() - SUMMARY_PHASES)?;
        }
        Ok(())
    }
}
