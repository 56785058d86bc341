//! The side that has the run: it hands out intervals, serves and pushes checkpoints, and takes results.

mod answer;
mod board;
mod push;
mod roll;
mod stock;

pub(crate) use answer::{json, reply};
pub(crate) use board::Board;
pub(crate) use stock::Stock;

use crate::net::{Door, Key};
use crate::protocol::Setup;
use crate::ticket::Ticket;
use crate::{ClusterOptions, Transport, cannot, fatal, lock};
use push::Push;
use serde_json::{Value, json};
use simuboost_engine::{Context, Error, Replayed, Replayer, RestoreKind, Run, SimulateOptions};
use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// Dropping it ends its threads, and with them every connection.
pub(crate) struct Producer {
    hub: Arc<Hub>,
    threads: Vec<JoinHandle<()>>,
}

/// What those threads share.
struct Hub {
    options: ClusterOptions,
    setup: Setup,
    board: Arc<Board>,
    stock: Stock,
    push: Option<Push>,
    context: Context,
    /// What nodes have said, so that the user reads it once.
    said: Mutex<HashSet<String>>,
    served_bytes: AtomicU64,
    strangers: AtomicU64,
    ending: AtomicBool,
}

impl Producer {
    /// Listens for as many `nodes` as will get the ticket.
    pub fn start(
        run: &Run,
        simulation: &SimulateOptions,
        options: &ClusterOptions,
        nodes: usize,
        context: &Context,
    ) -> io::Result<(Self, Ticket)> {
        raise_file_limit();
        let key = Key::random();
        let door = Door::open(options.address, options.port, key.clone())?;
        let ticket = Ticket { key, addresses: door.addresses()?, timeout: options.node_timeout, runs_machines: false };
        let port = ticket.addresses.first().ok_or_else(|| io::Error::other("this host has no IPv4 address"))?.port();
        let push =
            (options.transport == Transport::Multicast).then(|| Push::new(&options.multicast, port, &ticket.key));
        let uploaded = options.upload.as_ref().filter(|_| options.transport == Transport::Store);
        let access =
            uploaded.map(|upload| &upload.location).or(options.source.as_ref()).map(|at| at.access()).transpose()?;
        let stock = Stock::new(run, access.as_ref(), options.transport == Transport::Store, &simulation.plugins)?;
        let qemu = simulation.qemu.as_ref().map(|path| match path.components().count() {
            1 => Ok(path.clone()),
            _ => std::path::absolute(path).map_err(cannot(format_args!("find {path:?}"))),
        });
        let named = |plugin: &simuboost_engine::Plugin| {
            (plugin.library.file_name().unwrap_or_default().into(), plugin.args.clone())
        };
        let setup = Setup {
            build: Replayer::build(),
            machine: run.machine_name().map(Into::into),
            analyses: simulation.analyses.canonical(),
            plugins: simulation.plugins.iter().map(named).collect(),
            warmup: simulation.warmup,
            oldest: run.first().map_or(0, |first| first.0),
            sampling: simulation.sampling.clone(),
            qemu: qemu.transpose()?.map(Into::into),
            restore: simulation.restore,
            trust: simulation.trust,
            stall_timeout: simulation.stall_timeout,
            cache_bytes: options.cache_bytes,
            multicast: push.as_ref().map(|push| (push.group, options.multicast.receive_buffer)),
            store: access.filter(|_| options.transport == Transport::Store),
        };
        let hub = Arc::new(Hub {
            options: options.clone(),
            setup,
            board: Arc::new(Board::new(nodes, options.node_timeout, context.clone())),
            stock,
            push,
            context: context.clone(),
            said: Mutex::default(),
            served_bytes: AtomicU64::new(0),
            strangers: AtomicU64::new(0),
            ending: AtomicBool::new(false),
        });
        let mut producer = Self { hub, threads: Vec::new() };
        producer.spawn("door", move |hub| hub.admit(door))?;
        let (checkpoints, workers) = (simulation.from..=simulation.to.unwrap_or(u32::MAX), simulation.jobs);
        producer
            .spawn("push", move |hub| _ = hub.push.as_ref().inspect(|push| push.run(hub, &checkpoints, workers)))?;
        Ok((producer, ticket))
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Hub) + Send + 'static) -> io::Result<()> {
        let hub = Arc::clone(&self.hub);
        self.threads.push(std::thread::Builder::new().name(name.into()).spawn(move || work(&hub))?);
        Ok(())
    }

    pub fn board(&self) -> &Arc<Board> {
        &self.hub.board
    }

    pub fn replay(&self, span: &Range<u32>, dir: &Path, stopping: &dyn Fn() -> bool) -> Result<Replayed, Error> {
        let Hub { options, stock, board, .. } = &*self.hub;
        let upload = options.upload.as_ref().filter(|_| options.transport == Transport::Store);
        let uploaded = upload.map(|upload| upload.await_checkpoint(span.end, stopping)).transpose()?;
        stock.cover(span.end, uploaded).map_err(fatal)?;
        board.post(span, dir, stopping)
    }

    /// The slowest way in which a node restored RAM, and the `cluster` part of the report.
    pub fn figures(&self) -> (Option<RestoreKind>, Value) {
        let Hub { options, board, push, served_bytes, strangers, .. } = &*self.hub;
        let (nodes, reassigned, duplicates) = board.tally();
        let restore = nodes.iter().filter_map(|node| node.restore).max_by_key(|&kind| kind == RestoreKind::Eager);
        let (pushed_bytes, mtu) = push.as_ref().and_then(Push::figures).unzip();
        let figures = json!({
            "transport": options.transport, "pushed_bytes": pushed_bytes.unwrap_or(0), "mtu": mtu,
            "served_bytes": served_bytes.load(Relaxed), "reassigned": reassigned, "duplicates": duplicates,
            "foreign_connections": strangers.load(Relaxed), "nodes": nodes,
        });
        (restore, figures)
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.hub.board.close();
        self.hub.ending.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            let _a_panic_has_been_printed = thread.join();
        }
    }
}

impl Hub {
    fn ending(&self) -> bool {
        self.ending.load(Relaxed)
    }

    fn admit(&self, door: Door) {
        std::thread::scope(|scope| {
            // It closes the connections, and so ends their threads, before the scope waits for those.
            let mut door = door;
            while !self.ending() {
                for channel in door.admit() {
                    let thread = std::thread::Builder::new().name("node".into());
                    let _the_node_calls_again = thread.spawn_scoped(scope, move || self.converse(channel));
                }
                self.strangers.store(door.strangers, Relaxed);
            }
        });
    }

    fn note_once(&self, node: &str, text: String) {
        if lock(&self.said).insert(text.clone()) {
            self.context.note(format!("node {node}: {text}"));
        }
    }
}

/// Each worker takes a connection or two, and the usual limit is 1,024 files.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _the_old_limit_may_do = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
