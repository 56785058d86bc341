//! A worker: its RAM, and the attempts that it makes at one interval.

use super::replay::{Instruments, Replay, Times};
use super::tools::for_interval;
use super::{IntervalReport, Simulator, Span};
use crate::error::on;
use crate::{Error, Event, Result};
use simuboost_memory::Replica;
use simuboost_store::CheckpointId;
use std::path::Path;

pub(super) struct Worker<'a> {
    simulator: &'a Simulator<'a>,
    number: u32,
    replica: Replica,
}

impl<'a> Worker<'a> {
    pub(super) fn new(simulator: &'a Simulator<'a>, number: u32) -> Result<Self> {
        let tools = &simulator.tools;
        let replica = Replica::new(simulator.run.description.machine.memory_bytes, tools.restore, &tools.abilities)?;
        Ok(Self { simulator, number, replica })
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
        while report.attempts < attempts && !report.verified {
            if let Some(error) = report.error.take() {
                context.note(format!("{} failed, and is tried again: {error}", super::name(span)));
            }
            report.attempts += 1;
            report.start_seconds = self.simulator.began.elapsed().as_secs_f64();
            let dir = results.clear(span)?;
            report.output_dir = dir.display().to_string();
            match self.attempt(span, &dir) {
                Ok(times) => {
                    report.verified = true;
                    report.load_seconds = times.iter().map(|time| time.load.as_secs_f64()).sum();
                    report.simulate_seconds = times.iter().map(|time| time.simulate.as_secs_f64()).sum();
                    report.verify_seconds = times.iter().map(|time| time.verify.as_secs_f64()).sum();
                    results.mark_finished(&report)?;
                }
                Err(error @ (Error::Interrupted | Error::Run(_))) => return Err(error),
                Err(error) => report.error = Some(self.blame(&error)),
            }
        }
        Ok(report)
    }

    /// A warm-up would count twice in the built-in analyses, so they then get a replay of their own.
    fn attempt(&mut self, span: &Span, dir: &Path) -> Result<Vec<Times>> {
        let Simulator { options, tools, context, .. } = self.simulator;
        let built_in = !options.analyses.is_empty();
        if built_in {
            options
                .analyses
                .prepare(dir, self.simulator.run.cut(CheckpointId(span.start))?.instructions.0)
                .map_err(on("write in", dir))?;
        }
        let warm = span.start.saturating_sub(options.warmup)..span.end;
        let warmup = self.simulator.instructions(&(warm.start..span.start))?;
        let plugins: Vec<_> = tools.plugins.iter().map(|plugin| for_interval(plugin, dir, warmup)).collect();
        let apart = built_in && warm != *span;
        context.report(Event::Queued(warmup + if apart { self.simulator.instructions(span)? } else { 0 }));
        let mut replay = |span, built_in, plugins| {
            Replay::run(self.simulator, &mut self.replica, span, &Instruments { built_in, plugins, dir })
        };
        if apart {
            Ok(vec![replay(&warm, false, &plugins)?, replay(span, true, &[])?])
        } else {
            Ok(vec![replay(&warm, built_in, &plugins)?])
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
