//! Merges the intervals' files, in order, into the results of a whole simulation.

use crate::control::Control;
use crate::launcher::Launcher;
use crate::options::SimulateOptions;
use crate::results::ResultsDir;
use crate::{joined, merge_command, pipe};
use simuboost_model::{CheckpointId, Ending, Estimate, GuestEnding, IntervalReport, PipeResult, Simulation};
use simuboost_run::{Event, Mismatch, Result, Run, View};
use std::ffi::OsStr;
use std::sync::Arc;

/// Once this many intervals have failed for good, the rest are not tried.
const MAX_FAILED: usize = 4;
const PLUGIN_CAVEAT: &str = "Only the replay was verified, not the plugins' results or their merge: a plugin that keeps \
                             state may give another result than with --serial.";
const PIPE_CAVEAT: &str = "The command's results were not verified: it starts anew for each trace.";

pub(crate) struct Merger<'a> {
    analyses: simuboost_analysis::Merger,
    merge_command: Option<&'a OsStr>,
    has_plugins: bool,
    has_pipe: bool,
    results: &'a ResultsDir,
    control: &'a Control,
    reports: Vec<IntervalReport>,
    /// Every interval before this checkpoint is merged.
    pub merged_until: CheckpointId,
    failed: usize,
}

impl<'a> Merger<'a> {
    pub(crate) fn new(options: &'a SimulateOptions, results: &'a ResultsDir, control: &'a Control) -> Result<Self> {
        Ok(Self {
            analyses: simuboost_analysis::Merger::new(&options.analyses, &results.path)?,
            merge_command: options.merge.as_deref(),
            has_plugins: !options.plugins.is_empty(),
            has_pipe: options.pipe.is_some(),
            results,
            control,
            reports: Vec::new(),
            merged_until: CheckpointId(options.from),
            failed: 0,
        })
    }

    /// Takes the next report. After one that is missing or has failed, the others are only listed.
    pub(crate) fn add(&mut self, mut report: IntervalReport) -> Result<()> {
        if report.is_done() {
            if report.span().start == self.merged_until {
                self.merge(&mut report)?;
            }
            self.control.context.report(Event::Verified(report.span().intervals()));
        } else {
            self.failed += 1;
            if self.failed == MAX_FAILED {
                tracing::info!(failed = self.failed, "giving up on the remaining intervals");
                self.control.give_up();
            }
        }
        self.reports.push(report);
        Ok(())
    }

    /// Also gives the report, or each of its windows, its own share of the results.
    fn merge(&mut self, report: &mut IntervalReport) -> Result<()> {
        for (number, dir) in self.results.output_dirs(report).iter().enumerate() {
            let own = self.analyses.absorb(dir)?;
            if report.joined.is_some() {
                report.results.clone_from(&own);
            }
            match report.windows.get_mut(number) {
                Some(window) => window.results = own,
                None => report.results = own,
            }
        }
        self.merged_until = report.span().end;
        Ok(())
    }

    /// The intervals, and the results if all intervals up to `end` are merged. The caller fills in the other fields.
    pub(crate) fn finish(self, end: Option<CheckpointId>, launcher: &Launcher) -> Result<Simulation> {
        let mut simulation = Simulation { intervals: self.reports, ..Simulation::default() };
        let endings_agree = check_endings(&launcher.run, &mut simulation.intervals)?;
        if end != Some(self.merged_until) || !endings_agree {
            return Ok(simulation);
        }
        simulation.curves = self.analyses.curves();
        let merged = self.analyses.finish(Arc::new(View(launcher.store.checkpoint(self.merged_until)?)))?;
        simulation.complete = true;
        simulation.exact = simulation.intervals.iter().all(|report| report.verified);
        simulation.merge_seconds = merged.seconds;
        simulation.merge_sequential_seconds = merged.sequential_seconds;
        simulation.results = merged.results;
        if simulation.intervals.iter().any(|report| report.joined.is_some()) {
            joined::conclude(&launcher.run, &mut simulation)?;
        } else if simulation.intervals.iter().any(|report| report.estimated) {
            let samples: Vec<_> = simulation.intervals.iter().flat_map(|report| &report.windows).collect();
            let instructions = simulation.intervals.iter().map(|report| report.instructions).sum();
            simulation.estimate = Some(Estimate::new(&mut simulation.results, &samples, instructions));
        }
        if self.has_plugins {
            simulation.caveat = Some(PLUGIN_CAVEAT.into());
        }
        if self.has_pipe {
            let combined = pipe::combine(&simulation.intervals, self.results)?;
            simulation.results.insert(PipeResult::KEY.into(), serde_json::json!(combined));
            simulation.caveat = Some(PIPE_CAVEAT.into());
        }
        if let Some(command) = self.merge_command {
            let dirs = simulation.intervals.iter().flat_map(|report| self.results.output_dirs(report));
            simulation.results.insert(Simulation::MERGE_KEY.into(), merge_command::run(command, dirs)?);
        }
        Ok(simulation)
    }
}

/// Fails each interval whose guest ended in a way that the recording did not, and says whether there is none. Only now
/// is the recording's own ending certain to be known.
fn check_endings(run: &Run, reports: &mut [IntervalReport]) -> Result<bool> {
    if reports.iter().all(|report| report.ending.is_none()) {
        return Ok(true);
    }
    let last = run.cut(run.last()?)?;
    let recorded =
        GuestEnding { ending: last.ending.unwrap_or(Ending::Unfinished), command_status: last.command_status };
    let mut agree = true;
    for report in reports {
        if let Some(simulated) = report.ending.filter(|&simulated| simulated != recorded) {
            report.estimated = false;
            report.joined = report.joined.map(|_| false);
            report.error = Some(Mismatch::Ending { simulated, recorded }.to_string());
            agree = false;
        }
    }
    Ok(agree)
}
