//! Takes the workers' reports in any order, mends failures by joining, and merges in order.

use super::worker::Worker;
use super::{IntervalReport, Simulator};
use simuboost_analysis::Merger;
use simuboost_run::{Error, Event, Result};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

/// With this many intervals beyond help, the rest are not tried.
const MAX_FAILED: usize = 4;

pub(super) struct Collector<'a> {
    simulator: &'a Simulator<'a>,
    pub merger: Merger,
    pub reports: Vec<IntervalReport>,
    /// Arrived before their turn.
    early: BTreeMap<u32, IntervalReport>,
    /// Not merged yet, in case the next one has to be joined with it.
    held: Option<IntervalReport>,
    next: u32,
    failed: usize,
}

impl<'a> Collector<'a> {
    pub(super) fn new(simulator: &'a Simulator<'a>) -> Result<Self> {
        let merger = Merger::new(&simulator.options.analyses, &simulator.results.path)?;
        let next = simulator.options.from;
        Ok(Self { simulator, merger, reports: Vec::new(), early: BTreeMap::new(), held: None, next, failed: 0 })
    }

    pub(super) fn take(&mut self, report: IntervalReport) -> Result<()> {
        self.early.insert(report.index, report);
        while let Some(report) = self.early.remove(&self.next) {
            self.next = report.end;
            match self.join(&report)? {
                Some(joined) => self.held = Some(joined),
                None => self.held.replace(report).map_or(Ok(()), |done| self.merge(done))?,
            }
        }
        Ok(())
    }

    /// Replays a failed interval together with the one before it, which steps over a bad checkpoint between them.
    fn join(&self, report: &IntervalReport) -> Result<Option<IntervalReport>> {
        let can_help = !report.verified && self.simulator.sampling.is_none();
        let Some(before) = self.held.as_ref().filter(|_| can_help && !self.simulator.stopping()) else {
            return Ok(None);
        };
        let (span, context) = (before.index..report.end, self.simulator.context);
        context.note(format!(
            "{} failed again, and is joined with the one before it",
            super::name(&(report.index..report.end))
        ));
        context.report(Event::Queued(before.instructions));
        match Worker::new(self.simulator, report.worker)?.simulate(&span, 1) {
            Ok(joined) if joined.verified => Ok(Some(IntervalReport { attempts: report.attempts + 1, ..joined })),
            Ok(_) | Err(Error::Interrupted) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn merge(&mut self, mut report: IntervalReport) -> Result<()> {
        if report.is_done() {
            // After a gap, nothing can be merged exactly.
            if self.failed == 0 {
                for (number, dir) in self.simulator.results.outputs(&report).iter().enumerate() {
                    let figures =
                        report.windows.get_mut(number).map_or(&mut report.results, |window| &mut window.results);
                    *figures = self.merger.absorb(dir)?;
                }
            }
            if let Some(needs) = self.simulator.needs.filter(|_| self.failed == 0) {
                needs.store(report.end.saturating_sub(self.simulator.options.warmup), Relaxed);
            }
            self.simulator.context.report(Event::Verified(report.end - report.index));
        } else {
            self.failed += 1;
            if self.failed == MAX_FAILED {
                self.simulator.give_up();
            }
        }
        self.reports.push(report);
        Ok(())
    }

    /// Merges what is left, and says whether everything up to `end` verified.
    pub(super) fn finish(&mut self, end: u32) -> Result<bool> {
        self.held.take().map_or(Ok(()), |last| self.merge(last))?;
        self.reports.extend(std::mem::take(&mut self.early).into_values());
        Ok(self.failed == 0 && self.next == end)
    }
}
