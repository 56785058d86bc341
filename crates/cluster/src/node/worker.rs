//! The workers of a node. Each takes an assignment, replays it, delivers the files, and asks for the next.

use super::setup::Node;
use crate::protocol::{Assignment, Offer, Outcome, Request};
use crate::threads::{lower_priority, resume_panic};
use simuboost_engine::{Context, Error, StandaloneWorker};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);

/// Returns when all workers have. An error means that this node cannot do the work.
pub(super) fn run_all(node: &Node, workers: u32, context: &Context) -> io::Result<()> {
    let contexts: Vec<_> = (0..workers).map(|_| Context::new(|_| {})).collect();
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (slot, context) in (0..).zip(&contexts) {
            let work = move || Worker { node, slot, context, simulator: None }.run();
            threads.push(scope.spawn(move || work().inspect_err(|error| node.client.refuse(error))));
        }
        while !threads.iter().all(|thread| thread.is_finished()) {
            if context.interrupted() {
                contexts.iter().for_each(|own| own.interrupt.store(true, Relaxed));
            }
            std::thread::sleep(POLL);
        }
        threads.into_iter().try_for_each(|thread| resume_panic(thread.join()))
    })
}

struct Worker<'a> {
    node: &'a Node,
    slot: u32,
    /// Its interrupt abandons one assignment.
    context: &'a Context,
    /// It is made for the first assignment, and keeps the guest's RAM from one to the next.
    simulator: Option<StandaloneWorker>,
}

impl Worker<'_> {
    fn run(mut self) -> io::Result<()> {
        // Loading a checkpoint must give way to receiving the push, which cannot wait.
        lower_priority();
        loop {
            match self.node.client.ask(&Request::Next { slot: self.slot, traffic: self.node.traffic() })? {
                Offer::Work(assignment) => self.carry_out(&assignment)?,
                Offer::Wait => {}
                Offer::Done => return Ok(()),
            }
        }
    }

    fn carry_out(&mut self, assignment: &Assignment) -> io::Result<()> {
        let Self { node, slot, context, .. } = *self;
        let interval = assignment.span.start;
        tracing::info!(slot, %interval, "replaying");
        context.interrupt.store(false, Relaxed);
        let dir = node.mirror.output_dir()?;
        let report = || {
            let is_wanted = node.client.ask(&Request::Working { slot, assignment: assignment.id }).unwrap_or(false);
            if !is_wanted {
                context.interrupt.store(true, Relaxed);
            }
        };
        node.client.with_heartbeat(report, || {
            let Some(outcome) = self.attempt(assignment, dir.path())? else {
                tracing::info!(slot, %interval, "abandoned the attempt");
                return Ok(());
            };
            if let Outcome::Failed(error) | Outcome::FetchFailed(error) = &outcome {
                tracing::info!(slot, %interval, error, "the attempt failed");
            }
            let finished = Request::Finished { slot, assignment: assignment.id, outcome, traffic: node.traffic() };
            node.client.call(&finished, Some(dir.path())).map(drop)
        })
    }

    /// Gives `None` if the assignment was abandoned.
    fn attempt(&mut self, assignment: &Assignment, dir: &Path) -> io::Result<Option<Outcome>> {
        let node = self.node;
        let span = &assignment.span;
        let began = Instant::now();
        let failures_before = node.fetch_failures();
        if let Some(push) = &node.push {
            push.catch_up(assignment.datagrams, &node.client);
        }
        let first_needed = span.start.saturating_sub(node.options.warmup).max(node.oldest);
        let updated = node.mirror.update(first_needed.through(span.end));
        if let Err(error) = updated.and_then(|()| node.mirror.fetch_inputs(assignment, dir)) {
            return Ok(Some(Outcome::Failed(error.to_string())));
        }
        let simulator = match &mut self.simulator {
            Some(simulator) => simulator,
            none => {
                let new = StandaloneWorker::new(node.mirror.run()?, &node.options, node.oldest.0, self.context);
                none.insert(new.map_err(io::Error::other)?)
            }
        };
        let prepared_seconds = assignment.waited_seconds + began.elapsed().as_secs_f64();
        Ok(match simulator.replay(&(span.start.0..span.end.0), dir) {
            Ok(mut replayed) => {
                replayed.load_seconds += prepared_seconds;
                Some(Outcome::Verified(replayed))
            }
            // Slurm signals QEMU together with this process, so an error during the node's end is not the interval's.
            Err(error) if matches!(error, Error::Interrupted) || node.client.has_ended() => None,
            Err(error) if node.fetch_failures() != failures_before => {
                // The simulator may hold the index of a pack that a prune has replaced.
                self.simulator = None;
                Some(Outcome::FetchFailed(error.to_string()))
            }
            Err(error) if error.affects_every_interval() => return Err(io::Error::other(error)),
            Err(error) => Some(Outcome::Failed(error.to_string())),
        })
    }
}
