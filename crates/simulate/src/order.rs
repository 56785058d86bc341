//! Puts the workers' reports back in order, and steps over a bad checkpoint.
//!
//! If an interval fails every attempt, the checkpoint at its start may be at fault. One replay of it together with the
//! interval before it does not load that checkpoint. So each report is held back until the next one is known.

use crate::scheduler::Scheduler;
use simuboost_model::{CheckpointId, IntervalReport, Span};
use simuboost_run::{Error, Event, Result};
use std::collections::BTreeMap;

pub(crate) struct InOrder<'a> {
    /// Replays two spans as one. Only an exact replay can show that this has helped.
    scheduler: Option<&'a Scheduler<'a>>,
    /// The reports that have arrived before their turn, by their first checkpoint.
    early: BTreeMap<CheckpointId, IntervalReport>,
    held_back: Option<IntervalReport>,
    next: CheckpointId,
}

impl<'a> InOrder<'a> {
    pub(crate) fn new(first: CheckpointId, scheduler: Option<&'a Scheduler<'a>>) -> Self {
        Self { scheduler, early: BTreeMap::new(), held_back: None, next: first }
    }

    /// Takes a report, and returns those that are now final, in order.
    pub(crate) fn push(&mut self, report: IntervalReport) -> Result<Vec<IntervalReport>> {
        self.early.insert(report.span().start, report);
        let mut ready = Vec::new();
        while let Some(report) = self.early.remove(&self.next) {
            self.next = report.span().end;
            match self.replay_with_previous(&report)? {
                Some(both) => self.held_back = Some(both),
                None => ready.extend(self.held_back.replace(report)),
            }
        }
        Ok(ready)
    }

    /// The reports that are left, in order. After an interruption they have gaps.
    pub(crate) fn finish(self) -> impl Iterator<Item = IntervalReport> + use<> {
        self.held_back.into_iter().chain(self.early.into_values())
    }

    /// The report of a failed span and the one before it, if they verify as one.
    fn replay_with_previous(&self, report: &IntervalReport) -> Result<Option<IntervalReport>> {
        let Some((scheduler, previous)) = self.scheduler.zip(self.held_back.as_ref()) else { return Ok(None) };
        if report.is_done() || scheduler.control.is_stopping() {
            return Ok(None);
        }
        let span = Span { start: previous.span().start, end: report.span().end };
        tracing::info!(%span, reason = report.error, "retrying without the checkpoint in between");
        let context = &scheduler.control.context;
        context.note(format!("{} failed again, and is replayed together with the one before it", report.span()));
        context.report(Event::Queued(previous.instructions));
        match scheduler.attempt_once(span, report.worker) {
            Ok(both) if both.verified => Ok(Some(IntervalReport { attempts: report.attempts + 1, ..both })),
            Ok(_) | Err(Error::Interrupted) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
