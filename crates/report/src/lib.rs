//! Renders the document of a run as one self-contained HTML page.
//!
//! The page has no script and loads nothing. Templates escape whatever the document holds, so a guest's text stays text.
#![forbid(unsafe_code)]

mod chart;
mod checkpoints;
mod comparison;
mod estimate;
mod page;
mod results;
mod scaling;
mod simulation;
mod sortable;
mod timeline;
mod unit;
mod widget;

pub use simuboost_plan as plan;

use simuboost_model::{Comparison, RunDocument};

/// Why no page can be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The document is not that of a run.
    #[error("cannot read the run's description: {0}")]
    Document(#[from] serde_json::Error),
}

/// The page for a run.
pub fn render(document: &RunDocument) -> String {
    // A run that has not been simulated has no plan, and its page has no prediction.
    let plan = plan::plan_document(document, None).ok();
    page::render(document, plan.as_ref()).into_string()
}

/// The page for a comparison of two runs.
pub fn render_comparison(comparison: &Comparison) -> String {
    comparison::render(comparison).into_string()
}

/// Like [`render`], for a document in JSON. `docs/report.md` describes it.
pub fn html(document: &serde_json::Value) -> Result<String, Error> {
    Ok(render(&RunDocument::from_json(document)?))
}
