//! Simulates a run while it is being recorded: each interval as soon as the checkpoint that ends it is stored.

use crate::group::{self, WorkerShare};
use crate::machine::{MachineSimulation, Recording};
use crate::options::SimulateOptions;
use crate::tools::Tools;
use simuboost_model::{CheckpointId, Simulation, Span};
use simuboost_run::{Context, Error, IntervalAdvisor, Result, Run};
use simuboost_store::Hold;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Instant;

/// A simulation that follows a recording.
///
/// Until it is dropped, it keeps the intervals that it has not merged from every prune. So it should outlive the
/// recorder's last prune, which then leaves what an interrupted simulation needs.
pub struct LiveSimulation<'a> {
    run: Run,
    options: &'a SimulateOptions,
    context: &'a Context,
    began: Instant,
    /// For each machine: a hold on the oldest checkpoint that it still needs.
    holds: Vec<Arc<Hold>>,
}

impl<'a> LiveSimulation<'a> {
    /// `run` has no checkpoint yet, and `options` ask for all intervals, each on its own.
    pub fn new(run: &Run, options: &'a SimulateOptions, context: &'a Context, began: Instant) -> Self {
        let holds = run.machines().iter().map(|_| context.hold_recording()).collect();
        Self { run: run.clone(), options, context, began, holds }
    }

    /// Calls `record`, and simulates beside it with one of `tools` for each machine.
    ///
    /// `record` gets the advisor for `--interval auto`, and a function to call with each checkpoint before it stores the
    /// next. If it fails, the intervals before the failure are still simulated and kept.
    pub fn follow<T>(
        &mut self,
        tools: Vec<Tools>,
        record: impl FnOnce(&IntervalAdvisor, &(dyn Fn(CheckpointId) + Sync)) -> Result<T>,
    ) -> Result<(T, Simulation)> {
        let Self { context, began, .. } = *self;
        let machines = self.run.machines();
        let WorkerShare { options, limit } = &WorkerShare::new(self.options, machines.len());
        let workers = options.jobs;
        let advisor = &IntervalAdvisor::new(workers);
        // This comes before the guest boots, so that a cluster's queue is waited for meanwhile.
        let remotes = machines.iter().map(|machine| options.start_remote_workers(machine, workers, context));
        let remotes = remotes.collect::<Result<Vec<_>>>()?;

        let (recorded, parts) = std::thread::scope(|scope| {
            let mut senders = Vec::new();
            let mut threads = Vec::new();
            for (((run, tools), remote), hold) in machines.iter().zip(tools).zip(remotes).zip(&self.holds) {
                let (sender, spans) = channel();
                senders.push(sender);
                threads.push(scope.spawn(move || {
                    // A recording that has no interval gets no results directory either.
                    let first = spans.recv().map_err(|_| Error::Interrupted)?;
                    let release_before = &|oldest| hold.advance(oldest);
                    let recording = Some(Recording { advisor, release_before });
                    let limit = limit.as_ref();
                    let machine = MachineSimulation {
                        run,
                        options,
                        tools,
                        workers,
                        remote,
                        joined_numbers: None,
                        limit,
                        recording,
                        context,
                        began,
                    };
                    machine.run(std::iter::once(first).chain(spans))
                }));
            }
            let recorded = record(advisor, &|stored| {
                if let Some(span) = Span::ending_at(stored) {
                    // A machine that no longer listens has failed, and its thread returns why.
                    senders.iter().for_each(|sender| _ = sender.send(span));
                }
            });
            drop(senders);
            (recorded, group::join_all(threads))
        });
        let recorded = recorded?;
        let simulation = group::combine(&self.run, self.options.jobs, began, parts)?;
        if simulation.complete {
            self.holds.clear();
        }
        Ok((recorded, simulation))
    }
}
