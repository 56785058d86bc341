//! The simulation of one machine: connects its executors, scheduler, merger and results directory.

use crate::control::Control;
use crate::estimate::WithNumbers;
use crate::executor::Executor;
use crate::joined::{Joins, WithStoredJoins};
use crate::launcher::Priority;
use crate::local::{LocalExecutors, Method};
use crate::merger::Merger;
use crate::options::{Pieces, SimulateOptions};
use crate::order::InOrder;
use crate::queue::{Assignment, Semaphore};
use crate::remote::{RemoteExecutor, RemoteWorkers};
use crate::results::{Request, ResultsDir};
use crate::scheduler::Scheduler;
use crate::tools::Tools;
use simuboost_model::{CheckpointId, IntervalReport, Simulation, Span};
use simuboost_run::{Context, IntervalAdvisor, Result, Run};
use std::time::Instant;

/// A recording that goes on while its intervals are simulated.
#[derive(Clone, Copy)]
pub(crate) struct Recording<'a> {
    /// Learns how long the intervals take, and so chooses the length of the next ones.
    pub advisor: &'a IntervalAdvisor,
    /// Is told the oldest checkpoint that the simulation still needs.
    pub release_before: &'a dyn Fn(CheckpointId),
}

pub(crate) struct MachineSimulation<'a> {
    pub run: &'a Run,
    /// With `from` as the first checkpoint of the spans.
    pub options: &'a SimulateOptions,
    pub tools: Tools,
    pub workers: u32,
    /// They take the place of local executors.
    pub remote: Option<Box<dyn RemoteWorkers>>,
    /// The number of the first instruction after each checkpoint, if it is not the recorder's count that numbers them.
    pub joined_numbers: Option<Vec<u64>>,
    /// Shared with the other machines of a group.
    pub limit: Option<&'a Semaphore>,
    pub recording: Option<Recording<'a>>,
    pub context: &'a Context,
    pub began: Instant,
}

impl MachineSimulation<'_> {
    /// `spans` follow each other without a gap. Spans that fail, and an interruption, make the result incomplete.
    pub(crate) fn run(self, spans: impl Iterator<Item = Span> + Send) -> Result<Simulation> {
        let Self { run, options, tools, workers, remote, joined_numbers, limit, recording, context, began } = self;
        let processor_before = processor_seconds();
        let control = &Control::new(context);
        let local = &LocalExecutors::new(run, options, tools, run.first_replayable()?, control.clone())?;
        let results = &open_results(run, options, local, context)?;
        let remote_workers = remote.as_deref();
        let joins = &Joins::new(&local.launcher, context, options.keep);
        let may_continue = remote.is_none() && options.pieces == Pieces::Intervals && local.can_continue();
        let assignment = if may_continue { Assignment::Stretches } else { Assignment::Single };
        let create_executor = || -> Result<Box<dyn Executor + '_>> {
            let inner: Box<dyn Executor + '_> = match remote_workers {
                Some(workers) => Box::new(RemoteExecutor { workers, run, control }),
                None => local.create(assignment)?,
            };
            Ok(match (&local.method, &joined_numbers) {
                (_, Some(firsts)) => Box::new(WithNumbers { firsts, inner }),
                (Method::Joined, _) => Box::new(WithStoredJoins { joins, inner }),
                (Method::Sampled(_), _) if !run.counts_instructions() => Box::new(WithStoredJoins { joins, inner }),
                _ => inner,
            })
        };
        let plugins = &local.instruments.plugins;
        let scheduler = Scheduler {
            run,
            results,
            create_executor: &create_executor,
            workers,
            assignment,
            limit,
            plugins,
            control,
            began,
        };
        let mut order = InOrder::new(CheckpointId(options.from), local.method.is_exact().then_some(&scheduler));
        let mut merger = Merger::new(options, results, control)?;

        // A recording is over when it brings no further span.
        local.launcher.set_priority(if recording.is_some() { Priority::Low } else { Priority::Normal });
        let spans = spans.chain(std::iter::from_fn(|| {
            local.launcher.set_priority(Priority::Normal);
            None
        }));
        let end = scheduler.run(spans, |report| {
            if let Some(recording) = recording {
                observe(recording.advisor, run, &report)?;
            }
            order.push(report)?.into_iter().try_for_each(|report| merger.add(report))?;
            if let Some(recording) = recording {
                (recording.release_before)(CheckpointId(merger.merged_until.0.saturating_sub(options.warmup)));
            }
            Ok(())
        })?;
        let (remote_restore, cluster) = remote_workers.map(RemoteWorkers::dismiss).unzip();
        order.finish().try_for_each(|report| merger.add(report))?;

        let merged = merger.finish(end, &local.launcher)?;
        let simulation = Simulation {
            interrupted: !merged.complete && context.interrupted(),
            command_status: run.cut(run.last()?)?.command_status,
            wall_seconds: began.elapsed().as_secs_f64(),
            // A recorder in the same process would count too.
            supervisor_seconds: recording.is_none().then(|| processor_seconds() - processor_before),
            jobs: workers,
            serial: options.pieces == Pieces::Serial,
            restore: remote_restore.flatten().unwrap_or(local.restore),
            analyses: local.instruments.descriptions(),
            cluster,
            output_dir: results.path.display().to_string(),
            ..merged
        };
        results.finish(&simulation)?;
        Ok(simulation)
    }
}

/// The processor time of all threads of this process, without its QEMUs.
fn processor_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The directory of the same simulation if that was left unfinished, or else a new one.
fn open_results(run: &Run, options: &SimulateOptions, local: &LocalExecutors, context: &Context) -> Result<ResultsDir> {
    if !options.keep {
        return ResultsDir::temporary();
    }
    let request = Request {
        instruments: local.instruments.descriptions(),
        code: local.instruments.code_hash.clone(),
        warmup: options.warmup,
        from: CheckpointId(options.from),
        to: options.to.map(CheckpointId),
        pieces: format!("{:?}", options.pieces),
        sampling: local.method.sampling().cloned(),
    };
    let may_resume = !options.fresh && options.pieces != Pieces::Serial;
    if may_resume && run.lacks_locks() {
        context.note("the run's file system has no locks, so an unfinished simulation starts anew instead of resuming");
    }
    match may_resume.then(|| ResultsDir::resume(run, &request)).flatten() {
        Some(results) => {
            context.note(format!("resuming the simulation in {:?}", results.path));
            Ok(results)
        }
        None => ResultsDir::create(run, &local.instruments.short_name(), &request),
    }
}

fn observe(advisor: &IntervalAdvisor, run: &Run, report: &IntervalReport) -> Result<()> {
    if report.is_done() {
        let start = run.cut(report.span().start)?;
        let end = run.cut(report.span().end)?;
        let overhead = report.load_seconds + report.verify_seconds;
        advisor.observe(end.seconds - start.seconds, end.pause_ms / 1e3, overhead, report.simulate_seconds);
    }
    Ok(())
}
