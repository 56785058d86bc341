//! Workers on other hosts, as a simulation sees them. Retries, joins and the merge stay the same as for local ones.

use super::SimulateOptions;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use simuboost_memory::RestoreKind;
use simuboost_run::{Context, Result, Run};
use std::ops::Range;
use std::path::Path;

/// A place that has workers, such as a cluster.
pub trait Site: Send + Sync {
    /// Asks for `workers` that replay `run`, which may have no checkpoint yet. It does not wait for them.
    fn hire(&self, run: &Run, options: &SimulateOptions, workers: u32, context: &Context) -> Result<Box<dyn Crew>>;
}

/// The workers of one simulation. Dropping it dismisses them.
pub trait Crew: Send + Sync {
    /// Has some worker make one attempt at `span`, and puts its files, and no other attempt's, in the empty `dir`.
    ///
    /// Once `stopping` holds, the answer is [`Error::Interrupted`](simuboost_run::Error::Interrupted).
    /// [`Error::Run`](simuboost_run::Error::Run) means that no other attempt would fare better.
    fn replay(&self, span: &Range<u32>, dir: &Path, stopping: &dyn Fn() -> bool) -> Result<Replayed>;

    /// Ends the workers. Gives the slowest way in which they restored RAM, and figures for the simulation's report.
    fn dismiss(&self) -> (Option<RestoreKind>, Value);
}

/// An attempt that repeated the recording. The times are those of an [`IntervalReport`](super::IntervalReport).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see above")]
pub struct Replayed {
    pub load_seconds: f64,
    pub simulate_seconds: f64,
    pub verify_seconds: f64,
    /// The host and the worker's number, if it was not this machine.
    pub by: Option<(String, u32)>,
}

/// The workers for a simulation of this many `replays`, unless it runs on this machine.
pub fn hire(run: &Run, options: &SimulateOptions, replays: u32, context: &Context) -> Result<Option<Box<dyn Crew>>> {
    options.site.as_ref().map(|site| site.hire(run, options, options.jobs.min(replays), context)).transpose()
}
