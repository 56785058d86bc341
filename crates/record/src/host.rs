//! The machines that one process runs, and the traits through which those of other hosts are reached.

use crate::machine::{Cards, InFlight, Machine, ReceivedOrder};
use crate::message::{Content, Message, MessageSink, Order, Outbox, Report};
use crate::task::{Source, Task};
use crate::thread::Thread;
use simuboost_run::{Context, Result, Run};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};

/// A place where the machines of a group can run, such as a cluster.
pub trait Hosts: Send + Sync {
    /// Has a [`Host`] on each of some hosts take its share of `tasks`, which are for machines of `run`.
    fn engage(&self, run: &Run, tasks: Vec<Task>, sink: MessageSink, context: &Context) -> Result<Box<dyn Link>>;
}

/// The coordinator's way to its machines. Dropping it ends them.
pub trait Link: Send + Sync {
    /// Passes a message on, without waiting for its machine.
    fn send(&self, message: Message);

    /// Fails if a host is lost, and names it.
    fn check(&self) -> Result<()>;

    /// The name of a machine's host, unless that is this one.
    fn host_of(&self, machine: usize) -> Option<String>;
}

/// Some machines, each on a thread of its own. Dropping it ends them, and waits for that.
pub struct Host {
    machines: HashMap<usize, Inbox>,
    cancelled: Arc<AtomicBool>,
    threads: Vec<Thread>,
}

struct Inbox {
    orders: Sender<ReceivedOrder>,
    cards: Cards,
}

impl Host {
    /// Starts machines of `run`. Their failures go to `sink`, like all that they report.
    pub fn start(run: &Run, tasks: Vec<Task>, sink: &MessageSink) -> Result<Self> {
        Self::start_from(&Source::Run(run.clone().into()), tasks, sink)
    }

    pub(crate) fn start_from(source: &Source, tasks: Vec<Task>, sink: &MessageSink) -> Result<Self> {
        let mut host = Self { machines: HashMap::new(), cancelled: Arc::default(), threads: Vec::new() };
        for task in tasks {
            let (orders, received) = channel();
            let cards = Cards::default();
            host.machines.insert(task.machine, Inbox { orders, cards: cards.clone() });
            let outbox = Outbox { machine: task.machine, sink: Arc::clone(sink) };
            let source = source.clone();
            let cancelled = Arc::clone(&host.cancelled);
            host.threads.push(Thread::start_reporting("machine", outbox, move |outbox| {
                Machine::start(source, task, cards, outbox, cancelled)?.serve(&received)?;
                outbox.report(Report::Gone);
                Ok(())
            })?);
        }
        Ok(host)
    }
}

impl Link for Host {
    fn send(&self, message: Message) {
        let Some(inbox) = self.machines.get(&message.machine) else { return };
        let received = match message.content {
            Content::Frames { card } => return inbox.cards.deliver(card, &message.body.into_frames()),
            // The frames in flight are taken here, since later ones could overtake the machine's thread.
            Content::Order(order @ Order::Resume(_)) => ReceivedOrder { order, in_flight: inbox.cards.in_flight() },
            Content::Order(order) => ReceivedOrder { order, in_flight: InFlight::default() },
            _ => return,
        };
        // A machine that takes no more orders has reported why.
        let _ = inbox.orders.send(received);
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn host_of(&self, _: usize) -> Option<String> {
        None
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
    }
}
