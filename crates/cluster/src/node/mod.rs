//! One Slurm job: some workers, and the cache that they share.

mod link;
mod listener;
mod mirror;
mod worker;

use crate::central::{Shelf, ShelfOrigin};
use crate::fatal;
use crate::protocol::{Hello, Request, Setup, Traffic};
use crate::supply::{Origin, Supply};
use crate::ticket::Ticket;
pub(crate) use link::Link;
use listener::Listener;
pub(crate) use mirror::Mirror;
use simuboost_engine::{Analyses, Context, Error, Event, Replayer, SimulateOptions};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(50);

/// Works for the producer that the ticket names, until that has no more to do or is gone.
pub fn serve(ticket: &Path, workers: u32, context: &Context) -> Result<(), Error> {
    let ticket = Ticket::read(ticket).map_err(fatal)?;
    let variable = |name| std::env::var(name).ok();
    let hello = Hello {
        id: u64::from_le_bytes(crate::net::random()),
        name: variable("SLURMD_NODENAME").unwrap_or_else(crate::slurm::host_name),
        job: variable("SLURM_JOB_ID").unwrap_or_default(),
    };
    let runs_machines = ticket.runs_machines;
    let link = Arc::new(Link::connect(ticket, hello, context.clone()).map_err(fatal)?);
    if runs_machines {
        return crate::hosts::serve(&link).map_err(fatal);
    }
    let served = Node::join(&link).and_then(|node| node.work(workers, context));
    served.map_err(|error| link.why_it_ended().map_or(fatal(error), fatal))
}

pub(crate) fn check_build(there: &str) -> io::Result<()> {
    match Replayer::build() {
        here if here == there => Ok(()),
        here => Err(io::Error::other(format!("it has simuboost {here}, and the submitting host has {there}"))),
    }
}

struct Node {
    link: Arc<Link>,
    supply: Arc<Supply>,
    listener: Option<Listener>,
    mirror: Mirror,
    options: SimulateOptions,
    /// The earliest checkpoint at which a warm-up may start.
    oldest: u32,
}

impl Node {
    fn join(link: &Arc<Link>) -> io::Result<Self> {
        Self::prepare(link).inspect_err(|error| link.refuse(error))
    }

    fn prepare(link: &Arc<Link>) -> io::Result<Self> {
        let setup: Setup = link.ask(&Request::Setup)?;
        check_build(&setup.build)?;
        let store: Option<Arc<dyn Shelf>> = setup.store.as_ref().map(|access| access.open()).transpose()?;
        let origin = store.clone().map_or(Arc::clone(link) as Arc<dyn Origin>, |store| Arc::new(ShelfOrigin(store)));
        let supply = Supply::new(origin, setup.cache_bytes);
        let mirror = Mirror::new(link, &supply, store, setup.machine.as_deref())?;

        let mut options = SimulateOptions::new(Analyses::parse(&setup.analyses).map_err(io::Error::other)?);
        options.plugins = mirror.fetch_plugins(&setup.plugins)?;
        options.sampling = setup.sampling;
        (options.warmup, options.qemu, options.restore) = (setup.warmup, setup.qemu.map(Into::into), setup.restore);
        (options.trust, options.stall_timeout, options.keep) = (setup.trust, setup.stall_timeout, false);
        let relay = Arc::clone(link);
        let context = Context::new(move |event| {
            if let Event::Note(text) = event {
                relay.note(text.to_owned());
            }
        });
        let restore = Replayer::check(&mirror.described, &options, &context).map_err(io::Error::other)?;

        let listener = setup.multicast.and_then(|(group, buffer)| Listener::start(link, &supply, group, buffer));
        link.ask::<()>(&Request::Ready { multicast: listener.is_some(), restore })?;
        Ok(Self { link: Arc::clone(link), supply, listener, mirror, options, oldest: setup.oldest })
    }

    fn work(&self, workers: u32, context: &Context) -> io::Result<()> {
        let contexts: Vec<_> = (0..workers).map(|_| Context::new(|_| {})).collect();
        std::thread::scope(|scope| {
            let start = |(slot, own)| {
                scope.spawn(move || worker::run(self, slot, own).inspect_err(|error| self.link.refuse(error)))
            };
            let threads: Vec<_> = (0..).zip(&contexts).map(start).collect();
            while !threads.iter().all(|thread| thread.is_finished()) {
                if context.interrupted() {
                    contexts.iter().for_each(|own| own.interrupt.store(true, Relaxed));
                }
                std::thread::sleep(POLL);
            }
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn traffic(&self) -> Traffic {
        let heard = self.listener.as_ref().map(Listener::traffic).unwrap_or_default();
        Traffic { fetched_bytes: self.supply.fetched_bytes.load(Relaxed), ..heard }
    }

    /// Grows whenever data does not come at the first asking.
    fn troubles(&self) -> u64 {
        self.link.failures.load(Relaxed) + self.supply.failures.load(Relaxed)
    }
}
