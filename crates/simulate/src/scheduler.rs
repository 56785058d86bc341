//! The one scheduler: a pool of workers, each with an [`Executor`], takes spans from a queue.
//!
//! It knows nothing of how a span is simulated. It reuses what an unfinished simulation has left, gives each attempt an
//! empty directory, retries failures, and turns each outcome into an [`IntervalReport`].

use crate::control::Control;
use crate::executor::{Executor, Outcome, Verdict};
use crate::queue::{Assignment, Job, Queue, Semaphore};
use crate::results::{Earlier, ResultsDir};
use serde_json::Map;
use simuboost_analysis::Phases;
use simuboost_model::{CheckpointId, IntervalReport, Sample, Span};
use simuboost_qemu::Plugin;
use simuboost_run::{Error, Event, Result, Run};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// How often a worker tries a span.
const ATTEMPTS: u32 = 2;

pub(crate) struct Scheduler<'a> {
    pub run: &'a Run,
    pub results: &'a ResultsDir,
    /// Called once by each worker.
    pub create_executor: &'a (dyn Fn() -> Result<Box<dyn Executor + 'a>> + Sync),
    pub workers: u32,
    pub assignment: Assignment,
    /// Shared with the other machines of a group.
    pub limit: Option<&'a Semaphore>,
    /// The user's, which are named with each failure because they are its likeliest cause.
    pub plugins: &'a [Plugin],
    pub control: &'a Control,
    /// What `start_seconds` counts from.
    pub began: Instant,
}

impl Scheduler<'_> {
    /// Simulates `spans`, which may block until the next one has been recorded, and returns the end of the last.
    ///
    /// `collect` gets each report as soon as it is ready, also that of a span whose attempts all failed. After an
    /// interruption, some spans have no report.
    pub(crate) fn run(
        &self,
        spans: impl Iterator<Item = Span> + Send,
        mut collect: impl FnMut(IntervalReport) -> Result<()>,
    ) -> Result<Option<CheckpointId>> {
        let (job_sender, jobs) = channel();
        let (report_sender, reports) = channel();
        let queue = &Mutex::new(Queue::new(jobs, self.workers, self.assignment));
        std::thread::scope(|scope| {
            for number in 0..self.workers {
                let reports = report_sender.clone();
                scope.spawn(move || {
                    if let Err(error) = self.work(number, queue, &reports) {
                        // If nobody collects reports any more, the simulation has failed already.
                        let _ = reports.send(Err(error));
                    }
                });
            }
            drop(report_sender);
            let feeder = scope.spawn(move || self.feed(spans, &job_sender));
            let collected = reports.iter().try_for_each(|report| match report {
                Err(Error::Interrupted) => Ok(()),
                report => collect(report?),
            });
            if collected.is_err() {
                self.control.give_up();
            }
            let end = feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            collected.and(end)
        })
    }

    /// Makes one attempt at `span` on the calling thread, outside the queue.
    pub(crate) fn attempt_once(&self, span: Span, worker: u32) -> Result<IntervalReport> {
        let job = Job { span, work: self.run.work(span)? };
        self.simulate((self.create_executor)()?.as_mut(), job, worker, 1)
    }

    fn feed(&self, spans: impl Iterator<Item = Span>, jobs: &Sender<Job>) -> Result<Option<CheckpointId>> {
        let mut end = None;
        for span in spans {
            end = Some(span.end);
            // Once nothing more is simulated, nothing keeps these checkpoints from a prune either.
            if self.control.is_stopping() {
                continue;
            }
            let work = self.run.work(span)?;
            self.control.context.report(Event::Queued(work));
            // The queue outlives this thread.
            let _ = jobs.send(Job { span, work });
        }
        Ok(end)
    }

    fn work(&self, worker: u32, queue: &Mutex<Queue>, reports: &Sender<Result<IntervalReport>>) -> Result<()> {
        let mut executor = (self.create_executor)()?;
        let next_job = || queue.lock().unwrap_or_else(PoisonError::into_inner).take(worker);
        while let Some(job) = next_job() {
            let _permit = self.limit.map(Semaphore::acquire);
            if self.control.is_stopping() {
                break;
            }
            let report = self.simulate(executor.as_mut(), job, worker, ATTEMPTS)?;
            // If nobody collects reports any more, the simulation has failed already.
            let _ = reports.send(Ok(report));
        }
        Ok(())
    }

    /// Attempts that fail are in the report. An error means that no other span would fare better.
    fn simulate(&self, executor: &mut dyn Executor, job: Job, worker: u32, attempts: u32) -> Result<IntervalReport> {
        let Job { span, work } = job;
        let context = &self.control.context;
        let machine = self.run.machine_name();
        match self.results.earlier(span) {
            Earlier::Finished(report) => {
                tracing::debug!(machine, %span, "reusing the results of an unfinished simulation");
                context.report(Event::Simulated(work));
                return Ok(*report);
            }
            Earlier::Damaged(file) => context.note(format!("{span} is simulated again, because {file:?} is damaged")),
            Earlier::Nothing => {}
        }
        let mut report = IntervalReport {
            index: span.start.0,
            end: span.end.0,
            instructions: self.run.instructions(span)?.0,
            worker,
            ..IntervalReport::default()
        };
        for attempt in 1..=attempts {
            if let Some(error) = report.error.take() {
                tracing::info!(machine, %span, worker, attempt, reason = %error, "retrying");
                context.note(format!("{span} failed, and is tried again: {error}"));
            }
            let dir = self.results.empty_interval_dir(span)?;
            report.attempts = attempt;
            report.start_seconds = self.began.elapsed().as_secs_f64();
            report.output_dir = dir.display().to_string();
            tracing::debug!(machine, %span, worker, attempt, "starting");
            match executor.execute(span, &dir) {
                Ok(outcome) => {
                    self.fill_in(&mut report, outcome);
                    self.results.finish_interval(&report)?;
                    tracing::debug!(machine, %span, worker, verified = report.verified, "finished");
                    return Ok(report);
                }
                Err(error) if matches!(error, Error::Interrupted) || error.affects_every_interval() => {
                    return Err(error);
                }
                Err(error) => report.error = Some(self.describe(&error)),
            }
        }
        tracing::info!(machine, %span, worker, attempts, reason = report.error, "every attempt failed");
        Ok(report)
    }

    fn fill_in(&self, report: &mut IntervalReport, Outcome { verdict, times }: Outcome) {
        report.load_seconds = times.load_seconds;
        report.simulate_seconds = times.simulate_seconds;
        report.verify_seconds = times.verify_seconds;
        if let Some((node, worker)) = times.by {
            // A remote attempt may have waited for a free worker, so its start follows from its end.
            let seconds = times.load_seconds + times.simulate_seconds + times.verify_seconds;
            report.start_seconds = (self.began.elapsed().as_secs_f64() - seconds).max(0.0);
            report.node = Some(node);
            report.worker = worker;
        }
        match verdict {
            Verdict::Verified => report.verified = true,
            Verdict::Continued => {
                report.verified = true;
                report.continued = true;
            }
            Verdict::Joined(joined) => {
                let phases = Phases { measured: joined.instructions.0, complete: true, ..Phases::default() };
                report.estimated = true;
                report.instructions = joined.instructions.0;
                report.joined = Some(joined.not_joined.is_none());
                report.not_joined = joined.not_joined;
                report.hidden_instructions = Some(joined.hidden_instructions.0);
                report.search_seconds = Some(joined.search_seconds);
                report.ending = joined.ending;
                report.distance = joined.distance;
                report.windows = vec![Sample { weight: phases.measured as f64, phases, results: Map::new() }];
            }
            Verdict::Estimated { instructions, windows, ending } => {
                report.instructions = instructions.0;
                report.estimated = true;
                report.windows = windows;
                report.ending = ending;
            }
        }
    }

    fn describe(&self, error: &Error) -> String {
        let plugins: Vec<_> = self.plugins.iter().map(|plugin| format!("{:?}", plugin.library)).collect();
        if plugins.is_empty() {
            return error.to_string();
        }
        format!("with the plugin {}: {error}", plugins.join(" and "))
    }
}
