//! Renders the document of a run as one self-contained HTML page.
//!
//! The page has no script and loads nothing. Templates escape whatever the document holds, so a guest's text stays text.
#![forbid(unsafe_code)]

mod chart;
mod checkpoints;
mod document;
mod estimate;
mod page;
mod results;
mod scaling;
mod simulation;
mod timeline;
mod unit;
mod widget;

use serde::Deserialize;
pub use simuboost_plan as plan;

/// Why no page can be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The document is not that of a run.
    #[error("cannot read the run's description: {0}")]
    Document(#[from] serde_json::Error),
}

/// The page for a run. `docs/report.md` describes `document`.
pub fn html(document: &serde_json::Value) -> Result<String, Error> {
    let run = document::Run::deserialize(document)?;
    // A run that has not been simulated has no plan, and its page has no prediction.
    let plan = plan::plan_run(document, None).ok();
    Ok(page::render(&run, plan.as_ref()).into_string())
}
