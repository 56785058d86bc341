//! Simulation: a pool of workers replays intervals under analyses, and a collector merges them in order.

#![forbid(unsafe_code)]

mod collector;
mod estimate;
mod group;
mod merge_command;
mod options;
mod queue;
mod replay;
mod replayer;
mod results;
mod sampling;
mod site;
mod spawn;
mod tools;
mod worker;

pub use group::join;
pub use options::{Pieces, SimulateOptions};
pub use replayer::Replayer;
pub use sampling::Sampling;
pub use simuboost_run::{Distance, IntervalReport, MachineResults, Simulation};
pub use site::hire;
pub use site::{Crew, Replayed, Site};
pub use tools::Tools;

use collector::Collector;
use queue::Queue;
use results::ResultsDir;
use serde_json::json;
use simuboost_analysis::Estimate;
use simuboost_run::{Context, Error, Event, Pace, Result, Run, View};
use simuboost_store::{CheckpointId, Store};
use simuboost_vm::VmConfig;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;
use worker::Worker;

/// From one checkpoint to a later one.
type Span = std::ops::Range<u32>;

/// Tries at an interval before it is joined with its neighbour.
const ATTEMPTS: u32 = 2;

fn name(span: &Span) -> String {
    if span.len() == 1 { format!("interval {}", span.start) } else { format!("intervals {}..{}", span.start, span.end) }
}

/// Simulates the intervals that a run has now, resuming the same simulation if it was left unfinished.
///
/// Intervals that do not verify, and an interruption, make the result incomplete rather than an error.
pub fn simulate(run: &Run, options: &SimulateOptions, context: &Context) -> Result<Simulation> {
    let (began, machines) = (Instant::now(), run.machines());
    let (each, context) = (&options.shared_by(machines.len()), &context.without_repeats());
    let parts = std::thread::scope(|scope| {
        let threads: Vec<_> =
            machines.iter().map(|own| scope.spawn(|| simulate_one(own, each, context, began))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    join(run, options.jobs, began, parts)
}

fn simulate_one(run: &Run, options: &SimulateOptions, context: &Context, began: Instant) -> Result<Simulation> {
    let last = run.last()?.0;
    let options = &SimulateOptions { from: options.from.max(run.first()?.0), ..options.clone() };
    let (from, to) = (options.from, options.to.unwrap_or(last));
    if last == 0 {
        return Err(Error::Run(format!("the run {:?} has only one checkpoint, and so no interval", run.dir)));
    }
    if from >= to || to > last {
        return Err(Error::Usage(format!("--intervals {from}..{to} is empty or outside the run, which has 0..{last}")));
    }
    run.check_arguments(options.trust)?;
    let counts = run.cut(CheckpointId(from))?.instructions.0..run.cut(CheckpointId(to))?.instructions.0;
    options.sampling.iter().try_for_each(|sampling| sampling.check(&counts))?;
    let count = u64::from(match options.pieces {
        Pieces::Intervals => to - from,
        Pieces::Count(count) => count.clamp(1, to - from),
        Pieces::Serial => 1,
    });
    let boundary = move |piece: u64| from + u32::try_from(piece * u64::from(to - from) / count).unwrap_or(0);
    let spans = (0..count).map(move |piece| boundary(piece)..boundary(piece + 1));
    let tools = Tools::new(options, run.description.machine.arch, context)?;
    let simulator = Simulator::new(run, options, tools, context, began)?;
    let crew = hire(run, options, u32::try_from(count).unwrap_or(u32::MAX), context)?;
    simulator.with_crew(crew).work(spans, None)
}

/// The simulation of one machine.
pub struct Simulator<'a> {
    run: &'a Run,
    options: &'a SimulateOptions,
    context: &'a Context,
    tools: Tools,
    store: Store,
    vm_config: VmConfig,
    results: ResultsDir,
    /// The earliest checkpoint at which a warm-up may start.
    oldest: u32,
    /// `None` for exact replays.
    sampling: Option<Sampling>,
    /// The analyses and plugins, in words.
    instruments: Vec<String>,
    began: Instant,
    /// Whether intervals are still being recorded.
    recording: AtomicBool,
    given_up: AtomicBool,
    /// Tells a recorder the oldest checkpoint that is still needed.
    needs: Option<&'a AtomicU32>,
    /// Takes the place of local replays.
    crew: Option<Box<dyn Crew>>,
}

impl<'a> Simulator<'a> {
    /// Checks the request, and creates or resumes its results directory.
    pub fn new(
        run: &'a Run,
        options: &'a SimulateOptions,
        tools: Tools,
        context: &'a Context,
        began: Instant,
    ) -> Result<Self> {
        let vm_config = VmConfig::for_run(run, tools.program.clone())?;
        let sampling = options.sampling.clone().or((!run.description.machine.is_exact()).then_some(Sampling::Whole));
        if sampling.is_some() && options.warmup > 0 {
            return Err(Error::Usage("--warmup is for exact replays; an estimate takes --window-warmup".into()));
        }
        let store = run.store()?;
        let mut instruments = options.analyses.canonical();
        let mut names: Vec<_> =
            instruments.iter().filter_map(|spec| spec.split(':').next()).map(str::to_owned).collect();
        names.dedup();
        if !tools.plugins.is_empty() || names.is_empty() {
            names.push(if tools.plugins.is_empty() { "replay" } else { "plugin" }.into());
        }
        instruments.extend(tools.plugins.iter().map(|plugin| format!("plugin:{}", plugin.option().display())));
        let request = json!({
            "instruments": instruments, "code": tools.code_hash, "warmup": options.warmup,
            "from": options.from, "to": options.to, "pieces": format!("{:?}", options.pieces),
            "sampling": sampling,
        });
        let resumable = options.keep && !options.fresh && options.pieces != Pieces::Serial;
        let results = match resumable.then(|| ResultsDir::resume(run, &request)).flatten() {
            Some(results) => {
                context.note(format!("resuming the simulation in {:?}", results.path));
                results
            }
            None if options.keep => ResultsDir::create(run, &names.join("-"), &request)?,
            None => ResultsDir::temporary()?,
        };
        let (recording, given_up) = (AtomicBool::new(false), AtomicBool::new(false));
        Ok(Self {
            run,
            options,
            context,
            tools,
            store,
            vm_config,
            results,
            oldest: if options.warmup > 0 { run.first().map_or(0, |first| first.0) } else { 0 },
            sampling,
            instruments,
            began,
            recording,
            given_up,
            needs: None,
            crew: None,
        })
    }

    /// Keeps `needs` at the oldest checkpoint that is still needed.
    pub fn announcing(self, needs: &'a AtomicU32) -> Self {
        Self { needs: Some(needs), ..self }
    }

    /// Uses workers on other hosts, if there are any.
    pub fn with_crew(self, crew: Option<Box<dyn Crew>>) -> Self {
        Self { crew, ..self }
    }

    fn stopping(&self) -> bool {
        self.context.interrupted() || self.given_up.load(Relaxed)
    }

    fn give_up(&self) {
        self.given_up.store(true, Relaxed);
    }

    fn instructions(&self, span: &Span) -> Result<u64> {
        let at = |index| self.run.cut(CheckpointId(index)).map(|cut| cut.instructions.0);
        Ok(at(span.end)?.saturating_sub(at(span.start)?))
    }

    /// `spans` follow each other, and with a `pace` may block until the next one has been recorded.
    pub fn work(&self, spans: impl Iterator<Item = Span> + Send, pace: Option<&Pace>) -> Result<Simulation> {
        let jobs =
            self.options.jobs.min(spans.size_hint().1.and_then(|count| count.try_into().ok()).unwrap_or(u32::MAX));
        let mut collector = Collector::new(self)?;
        self.recording.store(pace.is_some(), Relaxed);
        let ((queue, waiting), (report, reports)) = (channel(), channel());
        let waiting = Mutex::new(Queue::new(waiting, jobs));
        let end = std::thread::scope(|scope| {
            for number in 0..jobs {
                let (report, waiting) = (report.clone(), &waiting);
                scope.spawn(move || {
                    if let Err(error) = self.serve(number, waiting, &report) {
                        let _the_collector_has_its_own_error = report.send(Err(error));
                    }
                });
            }
            drop(report);
            let feeder = scope.spawn(move || self.feed(spans, &queue));
            let collected = reports.iter().try_for_each(|report| match report {
                Err(Error::Interrupted) => Ok(()),
                report => {
                    report.and_then(|report| self.measure(report, pace)).and_then(|report| collector.take(report))
                }
            });
            if collected.is_err() {
                self.give_up();
            }
            collected.and(feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        self.conclude(collector, end, jobs)
    }

    /// Returns the last checkpoint that was asked for.
    fn feed(&self, spans: impl Iterator<Item = Span>, queue: &Sender<(Span, u64)>) -> Result<u32> {
        let mut end = self.options.from;
        for span in spans {
            end = span.end;
            let instructions = self.instructions(&span)?;
            self.context.report(Event::Queued(instructions));
            let _workers_report_why_they_left = queue.send((span, instructions));
        }
        self.recording.store(false, Relaxed);
        Ok(end)
    }

    fn serve(&self, number: u32, waiting: &Mutex<Queue>, report: &Sender<Result<IntervalReport>>) -> Result<()> {
        let mut worker = Worker::new(self, number)?;
        let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
        while let Some(span) = next() {
            let _pass = self.options.gate.as_deref().map(group::Gate::enter);
            if self.stopping() {
                break;
            }
            let _the_collector_has_its_own_error = report.send(Ok(worker.simulate(&span, ATTEMPTS)?));
        }
        Ok(())
    }

    fn measure(&self, report: IntervalReport, pace: Option<&Pace>) -> Result<IntervalReport> {
        if let Some(pace) = pace.filter(|_| report.is_done()) {
            let (start, end) = (self.run.cut(CheckpointId(report.index))?, self.run.cut(CheckpointId(report.end))?);
            let overhead = report.load_seconds + report.verify_seconds;
            pace.observe(end.seconds - start.seconds, end.pause_ms / 1e3, overhead, report.simulate_seconds);
        }
        Ok(report)
    }

    fn conclude(&self, mut collector: Collector<'_>, end: u32, jobs: u32) -> Result<Simulation> {
        let (restore, cluster) = self.crew.as_ref().map(|crew| crew.dismiss()).unzip();
        let complete = collector.finish(end)?;
        let mut simulation = Simulation {
            exact: complete && self.sampling.is_none(),
            complete,
            interrupted: !complete && self.context.interrupted(),
            command_status: self.run.cut(self.run.last()?)?.command_status,
            wall_seconds: 0.0,
            jobs,
            serial: self.options.pieces == Pieces::Serial,
            restore: restore.flatten().unwrap_or(self.tools.restore),
            analyses: self.instruments.clone(),
            merge_seconds: 0.0,
            merge_sequential_seconds: 0.0,
            cluster,
            output_dir: self.results.path.display().to_string(),
            intervals: collector.reports,
            results: serde_json::Map::new(),
            estimate: None,
            machines: Vec::new(),
        };
        if complete {
            let merged = collector.merger.finish(Arc::new(View(self.store.checkpoint(CheckpointId(end))?)))?;
            (simulation.merge_seconds, simulation.merge_sequential_seconds) =
                (merged.seconds, merged.sequential_seconds);
            simulation.results = merged.results;
            if self.sampling.is_some() {
                let samples: Vec<_> = simulation.intervals.iter().flat_map(|report| &report.windows).collect();
                let instructions = simulation.intervals.iter().map(|report| report.instructions).sum();
                simulation.estimate = Some(Estimate::new(&mut simulation.results, &samples, instructions));
            }
            if let Some(command) = &self.options.merge {
                let dirs = simulation.intervals.iter().flat_map(|report| self.results.outputs(report));
                simulation.results.insert("merge".into(), merge_command::run(command, dirs)?);
            }
        }
        simulation.wall_seconds = self.began.elapsed().as_secs_f64();
        self.results.conclude(&simulation)?;
        Ok(simulation)
    }
}
