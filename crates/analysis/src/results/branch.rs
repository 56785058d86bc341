//! The results of `branch`.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Breakdown;
use crate::figures::{grouped, percent};

/// The branches of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Branches {
    /// How many ran.
    pub executed: u64,
    /// Those whose direction or target the predictor got wrong.
    pub mispredicted: u64,
}

/// The results of `branch`, for an interval or a whole simulation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BranchResult {
    /// All instructions.
    pub instructions: u64,
    /// Branches that are taken or not.
    pub conditional: Branches,
    /// Jumps and calls to a computed address. Returns are not among them.
    pub indirect: Branches,
    /// For a whole simulation: the predictor's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predictor: Option<String>,
    /// For a whole simulation: whether the predictor never started an interval cold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<bool>,
    /// Where the mispredictions are.
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

impl BranchResult {
    /// Each kind with its name.
    pub fn kinds(&self) -> [(&'static str, Branches); 2] {
        [("conditional", self.conditional), ("indirect", self.indirect)]
    }
}

impl AddAssign for Branches {
    fn add_assign(&mut self, Self { executed, mispredicted }: Self) {
        self.executed = self.executed.saturating_add(executed);
        self.mispredicted = self.mispredicted.saturating_add(mispredicted);
    }
}

impl AddAssign for BranchResult {
    fn add_assign(&mut self, other: Self) {
        let Self { instructions, conditional, indirect, predictor: _, exact, breakdown: _ } = other;
        self.instructions = self.instructions.saturating_add(instructions);
        self.conditional += conditional;
        self.indirect += indirect;
        self.exact = self.exact.zip(exact).map(|(first, second)| first && second);
        self.breakdown = Breakdown::default();
    }
}

impl fmt::Display for BranchResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let predictor = self.predictor.as_deref().unwrap_or_default();
        writeln!(f, "{predictor:<13}{:>18}{:>16}{:>11}{:>9}", "executed", "mispredicted", "rate", "MPKI")?;
        for (name, Branches { executed, mispredicted }) in self.kinds() {
            let rate = percent(mispredicted, executed);
            let per_thousand = 10.0 * percent(mispredicted, self.instructions);
            writeln!(
                f,
                "{name:<13}{:>18}{:>16}{rate:>10.2}%{per_thousand:>9.2}",
                grouped(executed),
                grouped(mispredicted)
            )?;
        }
        if self.exact == Some(false) {
            writeln!(f, "approximate: the predictor starts cold in each interval")?;
        }
        self.breakdown.fmt(f)
    }
}
