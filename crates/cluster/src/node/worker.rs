//! One worker of a node: takes an order, replays it, delivers the files, and asks for the next.

use super::Node;
use crate::protocol::{Offer, Order, Outcome, Request};
use simuboost_engine::{Context, Error, Replayer};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Instant;

/// Loading a checkpoint gives way to taking in the push, which cannot wait.
const NICENESS: i32 = 5;

struct Worker<'a> {
    node: &'a Node,
    slot: u32,
    /// Its interrupt abandons one order.
    context: &'a Context,
    replayer: Option<Replayer<'a>>,
}

/// An error means that this node cannot do the work.
pub(super) fn run(node: &Node, slot: u32, context: &Context) -> io::Result<()> {
    // On Linux this holds for one thread and those that it starts.
    let _priority_is_optional = rustix::process::setpriority_process(None, NICENESS);
    let mut worker = Worker { node, slot, context, replayer: None };
    loop {
        match node.link.ask(&Request::Next { slot, traffic: node.traffic() })? {
            Offer::Order(order) => worker.fulfil(&order)?,
            Offer::Wait => {}
            Offer::Done => return Ok(()),
        }
    }
}

impl Worker<'_> {
    fn fulfil(&mut self, order: &Order) -> io::Result<()> {
        let Self { node, slot, context, .. } = *self;
        context.interrupt.store(false, Relaxed);
        let dir = node.mirror.output_dir()?;
        std::thread::scope(|scope| {
            let (_until_delivered, delivered) = channel::<()>();
            scope.spawn(move || {
                while delivered.recv_timeout(node.link.heartbeat()) == Err(RecvTimeoutError::Timeout) {
                    if !node.link.ask(&Request::Working { slot, order: order.id }).unwrap_or(false) {
                        context.interrupt.store(true, Relaxed);
                    }
                }
            });
            let Some(outcome) = self.attempt(order, dir.path())? else { return Ok(()) };
            let finished = Request::Finished { slot, order: order.id, outcome, traffic: node.traffic() };
            node.link.call(&finished, Some(dir.path())).map(drop)
        })
    }

    /// `None` if the order was abandoned.
    fn attempt(&mut self, order: &Order, dir: &Path) -> io::Result<Option<Outcome>> {
        let (Node { link, listener, mirror, options, oldest, .. }, began) = (self.node, Instant::now());
        let troubles = self.node.troubles();
        listener.as_ref().inspect(|listener| listener.catch_up(order.datagrams, link));
        if let Err(error) = mirror.update(order.span.start.saturating_sub(options.warmup).max(*oldest)..=order.span.end)
        {
            return Ok(Some(Outcome::Failed(error.to_string())));
        }
        let replayer = match &mut self.replayer {
            Some(replayer) => replayer,
            none => {
                none.insert(Replayer::new(mirror.run()?, options, *oldest, self.context).map_err(io::Error::other)?)
            }
        };
        let prepared_seconds = order.waited_seconds + began.elapsed().as_secs_f64();
        Ok(match replayer.replay(&order.span, dir) {
            Ok(mut replayed) => {
                replayed.load_seconds += prepared_seconds;
                Some(Outcome::Verified(replayed))
            }
            // Slurm signals QEMU together with this process.
            Err(error) if matches!(error, Error::Interrupted) || link.has_ended() => None,
            Err(error) if self.node.troubles() != troubles => {
                // It may hold the index of a pack that a prune has replaced.
                self.replayer = None;
                Some(Outcome::Disturbed(error.to_string()))
            }
            Err(Error::Run(problem)) => return Err(io::Error::other(problem)),
            Err(error) => Some(Outcome::Failed(error.to_string())),
        })
    }
}
