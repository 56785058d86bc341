//! Predicts the speedup of parallel simulation, and chooses interval lengths. Pure arithmetic: it runs nothing.
//!
//! [`plan`] works from given [`Figures`], [`plan_document`] from the document of a run, and [`next_interval`] steers a
//! recording. `docs/plan.md` explains the model.
#![forbid(unsafe_code)]

mod figures;
mod fit;
mod measure;
mod next_interval;
mod plan;
mod schedule;
mod supervisor;
mod text;

pub use figures::Figures;
pub use fit::LoggingCost;
pub use next_interval::next_interval;
pub use plan::{Plan, Point, Prediction, plan, plan_document, plan_run};
pub use supervisor::SupervisorCost;

/// Why no plan can be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A figure is outside what the model can take.
    #[error("{name} is {value}, but must be from {min} to {max}")]
    Figure {
        /// The figure, in words.
        name: &'static str,
        /// What it was.
        value: f64,
        /// The least allowed.
        min: f64,
        /// The most allowed.
        max: f64,
    },
    /// The document is not that of a run.
    #[error("cannot read the run's figures: {0}")]
    Document(#[from] serde_json::Error),
    /// There is nothing to take the recorder's speed from.
    #[error("the run has no whole interval; record for longer, or give the figures instead of a run")]
    NoInterval,
    /// There is nothing to take the simulator's speed from.
    #[error("no interval of the run has been simulated; run `simuboost simulate` first (a few intervals are enough)")]
    NoSimulation,
}

/// The result of planning.
pub type Result<T, E = Error> = std::result::Result<T, E>;
