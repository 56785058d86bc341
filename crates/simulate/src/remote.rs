//! The executor whose attempts are made on other hosts. Retries and the merge are the same as for local ones.
//!
//! A [`StandaloneWorker`](crate::StandaloneWorker) makes the attempt there. All that it yields but its times comes back
//! as the files of its directory, so a transport needs to know nothing about the kinds of attempt.

use crate::control::Control;
use crate::executor::{Executor, Outcome, Replayed, Verdict};
use serde_json::Value;
use simuboost_memory::RestoreKind;
use simuboost_model::Span;
use simuboost_run::{Event, Result, Run, on};
use std::fs;
use std::ops::Range;
use std::path::Path;

const VERDICT_FILE: &str = "verdict.json";

/// The workers of one simulation on other hosts. Dropping it ends them.
pub trait RemoteWorkers: Send + Sync {
    /// Has some worker make one attempt at `span`, and puts its files, and no other attempt's, in `dir`.
    ///
    /// Once `stopping` holds, the answer is [`Error::Interrupted`](simuboost_run::Error::Interrupted). After an error
    /// that [affects every interval](simuboost_run::Error::affects_every_interval), nothing more is tried.
    fn replay(&self, span: &Range<u32>, dir: &Path, stopping: &dyn Fn() -> bool) -> Result<Replayed>;

    /// Ends the workers. Gives the slowest way in which they restored RAM, and figures for the simulation's report.
    fn dismiss(&self) -> (Option<RestoreKind>, Value);
}

pub(crate) struct RemoteExecutor<'a> {
    pub workers: &'a dyn RemoteWorkers,
    pub run: &'a Run,
    pub control: &'a Control,
}

impl Executor for RemoteExecutor<'_> {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let times = self.workers.replay(&span.into(), dir, &|| self.control.is_stopping())?;
        let verdict = take_verdict(dir)?;
        self.control.context.report(Event::Simulated(self.run.work(span)?));
        Ok(Outcome { verdict, times })
    }
}

/// Puts a verdict among the files that are about to be sent.
pub(crate) fn put_verdict(dir: &Path, verdict: &Verdict) -> Result<()> {
    let path = dir.join(VERDICT_FILE);
    let text = serde_json::to_vec(verdict).map_err(on("write", &path))?;
    fs::write(&path, text).map_err(on("write", &path))
}

/// Takes the verdict out of the files that have arrived, which leaves what a local attempt would have left.
fn take_verdict(dir: &Path) -> Result<Verdict> {
    let path = dir.join(VERDICT_FILE);
    let text = fs::read(&path).map_err(on("read", &path))?;
    fs::remove_file(&path).map_err(on("remove", &path))?;
    serde_json::from_slice(&text).map_err(on("read", &path))
}
