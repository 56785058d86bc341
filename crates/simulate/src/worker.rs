//! A worker: its RAM, and the attempts that it makes at one interval.

use super::estimate::{self, Estimated};
use super::replay::{Instruments, Replay};
use super::tools::for_interval;
use super::{Crew, IntervalReport, Replayed, Simulator, Span};
use simuboost_memory::Replica;
use simuboost_run::{Error, Event, Result, on};
use simuboost_store::CheckpointId;
use std::path::Path;

pub(super) struct Worker<'a> {
    simulator: &'a Simulator<'a>,
    number: u32,
    place: Place<'a>,
}

enum Place<'a> {
    Here(Box<Replica>),
    Elsewhere(&'a dyn Crew),
}

impl<'a> Worker<'a> {
    pub(super) fn new(simulator: &'a Simulator<'a>, number: u32) -> Result<Self> {
        let place = match &simulator.crew {
            Some(crew) => Place::Elsewhere(crew.as_ref()),
            None => Place::Here(replica(simulator)?.into()),
        };
        Ok(Self { simulator, number, place })
    }

    /// A replay that fails is in the report. An error means that no other interval would fare better.
    pub(super) fn simulate(&mut self, span: &Span, attempts: u32) -> Result<IntervalReport> {
        let Simulator { results, context, .. } = self.simulator;
        let instructions = self.simulator.instructions(span)?;
        if let Some(report) = results.finished(span) {
            context.report(Event::Simulated(instructions));
            return Ok(report);
        }
        let mut report = IntervalReport {
            index: span.start,
            end: span.end,
            instructions,
            worker: self.number,
            ..IntervalReport::default()
        };
        while report.attempts < attempts && !report.is_done() {
            if let Some(error) = report.error.take() {
                context.note(format!("{} failed, and is tried again: {error}", super::name(span)));
            }
            report.attempts += 1;
            report.start_seconds = self.simulator.began.elapsed().as_secs_f64();
            let dir = results.clear(span)?;
            report.output_dir = dir.display().to_string();
            match self.attempt(span, &dir) {
                Ok(Replayed { load_seconds, simulate_seconds, verify_seconds, by }) => {
                    if let Some((node, worker)) = by {
                        let seconds = load_seconds + simulate_seconds + verify_seconds;
                        report.start_seconds = (self.simulator.began.elapsed().as_secs_f64() - seconds).max(0.0);
                        (report.node, report.worker) = (Some(node), worker);
                    }
                    report =
                        IntervalReport { verified: true, load_seconds, simulate_seconds, verify_seconds, ..report };
                    if self.simulator.sampling.is_some() {
                        let Estimated { windows, distance } = Estimated::read(&dir)?;
                        report = IntervalReport { verified: false, estimated: true, windows, distance, ..report };
                    }
                    results.mark_finished(&report)?;
                }
                Err(error @ (Error::Interrupted | Error::Run(_))) => return Err(error),
                Err(error) => report.error = Some(self.blame(&error)),
            }
        }
        Ok(report)
    }

    fn attempt(&mut self, span: &Span, dir: &Path) -> Result<Replayed> {
        let simulator = self.simulator;
        match &mut self.place {
            Place::Here(replica) => attempt(simulator, replica, span, dir),
            Place::Elsewhere(crew) => {
                let replayed = crew.replay(span, dir, &|| simulator.stopping())?;
                simulator.context.report(Event::Simulated(simulator.instructions(span)?));
                Ok(replayed)
            }
        }
    }

    fn blame(&self, error: &Error) -> String {
        let plugins: Vec<_> =
            self.simulator.tools.plugins.iter().map(|plugin| format!("{:?}", plugin.library)).collect();
        if plugins.is_empty() {
            error.to_string()
        } else {
            format!("with the plugin {}: {error}", plugins.join(" and "))
        }
    }
}

pub(super) fn replica(simulator: &Simulator<'_>) -> Result<Replica> {
    let tools = &simulator.tools;
    // The log of written pages ends with QEMU, and a window ends QEMU.
    let logs_writes = tools.abilities.log.is_ok() && simulator.sampling.is_none();
    Ok(Replica::new(simulator.run.description.machine.memory_bytes, tools.restore, logs_writes)?)
}

/// A warm-up would count twice in the built-in analyses, so they then get a replay of their own.
pub(super) fn attempt(simulator: &Simulator<'_>, replica: &mut Replica, span: &Span, dir: &Path) -> Result<Replayed> {
    let Simulator { options, tools, context, .. } = simulator;
    if let Some(sampling) = &simulator.sampling {
        return estimate::attempt(simulator, replica, sampling, span, dir);
    }
    let built_in = !options.analyses.is_empty();
    if built_in {
        options
            .analyses
            .prepare(dir, simulator.run.cut(CheckpointId(span.start))?.instructions.0)
            .map_err(on("write in", dir))?;
    }
    let warm = span.start.saturating_sub(options.warmup).max(simulator.oldest)..span.end;
    let warmup = simulator.instructions(&(warm.start..span.start))?;
    let plugins: Vec<_> = tools.plugins.iter().map(|plugin| for_interval(plugin, dir, warmup)).collect();
    let apart = built_in && warm != *span;
    context.report(Event::Queued(warmup + if apart { simulator.instructions(span)? } else { 0 }));
    let mut replay =
        |span, built_in, plugins| Replay::run(simulator, replica, span, &Instruments { built_in, plugins, dir });
    let times = if apart {
        vec![replay(&warm, false, &plugins)?, replay(span, true, &[])?]
    } else {
        vec![replay(&warm, built_in, &plugins)?]
    };
    Ok(Replayed {
        load_seconds: times.iter().map(|time| time.load.as_secs_f64()).sum(),
        simulate_seconds: times.iter().map(|time| time.simulate.as_secs_f64()).sum(),
        verify_seconds: times.iter().map(|time| time.verify.as_secs_f64()).sum(),
        by: None,
    })
}
