//! The side of a simulation that has the run: it hands out intervals, serves and pushes checkpoints, and takes results.

mod nodes;
mod push;
mod queue;
mod server;

pub(crate) use queue::WorkQueue;

use crate::copy::Upload;
use crate::error::{cannot, fatal};
use crate::file_server::{FileServer, Readers};
use crate::key_file::{KeyFile, Role};
use crate::net::{Key, Listener};
use crate::protocol::{MulticastSetup, PluginSetup, Setup};
use crate::storage::Access;
use crate::{ClusterOptions, Transport};
use nodes::Node;
use push::{Push, PushPlan};
use serde::Serialize;
use server::Server;
use simuboost_engine::{Context, Error, Plugin, Replayed, RestoreKind, Run, SimulateOptions, StandaloneWorker};
use simuboost_store::CheckpointId;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// Dropping it ends its threads, and with them every connection.
pub(crate) struct Producer {
    server: Arc<Server>,
    transport: Transport,
    /// What fills the store that the nodes read, if they read one that is not yet full.
    upload: Option<Arc<Upload>>,
    threads: Vec<JoinHandle<()>>,
}

/// The `cluster` part of a simulation's report.
#[derive(Serialize)]
pub(crate) struct Figures {
    transport: Transport,
    pushed_bytes: u64,
    mtu: Option<u32>,
    served_bytes: u64,
    reassigned: u32,
    duplicates: u32,
    foreign_connections: u64,
    nodes: Vec<Node>,
}

impl Figures {
    /// The slowest way in which a node restored RAM.
    pub fn restore(&self) -> Option<RestoreKind> {
        self.nodes.iter().filter_map(|node| node.restore).max_by_key(|&kind| kind == RestoreKind::Eager)
    }
}

impl Producer {
    /// Starts to listen for as many `nodes` as will get the key file.
    pub fn start(
        run: &Run,
        simulation: &SimulateOptions,
        options: &ClusterOptions,
        nodes: usize,
        context: &Context,
    ) -> io::Result<(Self, KeyFile)> {
        raise_file_limit();
        let key = Key::random();
        let listener = Listener::bind(options.address, options.port, key.clone())?;
        let addresses = listener.addresses()?;
        let port = addresses.first().ok_or_else(|| io::Error::other("this host has no IPv4 address"))?.port();
        tracing::debug!(?addresses, transport = ?options.transport, "listening for nodes");
        let transport = options.transport;
        let push = (transport == Transport::Multicast).then(|| Push::new(&options.multicast, port, &key));
        let upload = options.upload.clone().filter(|_| transport == Transport::Store);
        let location = upload.as_ref().map(|upload| &upload.location).or(options.source.as_ref());
        let access = location.map(|location| location.access()).transpose()?;
        let readers = if transport == Transport::Store { Readers::OfTheStore } else { Readers::OfThisServer };
        let server = Arc::new(Server {
            file_server: FileServer::new(run, access.as_ref(), readers, &simulation.plugins)?,
            setup: node_setup(run, simulation, options, push.as_ref(), access)?,
            queue: Arc::new(WorkQueue::new(nodes, options.node_timeout, context.clone())),
            push,
            context: context.clone(),
            notes: Mutex::default(),
            served_bytes: 0.into(),
            foreign_connections: 0.into(),
        });
        let mut producer = Self { server, transport, upload, threads: Vec::new() };
        producer.spawn("listener", move |server| server.serve(listener))?;
        let plan = PushPlan {
            first: CheckpointId(simulation.from),
            last: simulation.to.map(CheckpointId),
            workers: simulation.jobs,
            cache_bytes: options.cache_bytes,
        };
        producer.spawn("push", move |server| {
            if let Some(push) = &server.push {
                push.run(&plan, &server.queue, &server.file_server, &server.context);
            }
        })?;
        Ok((producer, KeyFile { key, addresses, timeout: options.node_timeout, role: Role::Simulation }))
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Server) + Send + 'static) -> io::Result<()> {
        let server = Arc::clone(&self.server);
        self.threads.push(std::thread::Builder::new().name(name.into()).spawn(move || work(&server))?);
        Ok(())
    }

    pub fn queue(&self) -> &Arc<WorkQueue> {
        &self.server.queue
    }

    /// Has some worker make one attempt at `span`, with the files in `dir` as its inputs. Its files then replace them.
    pub fn replay(
        &self,
        span: Range<CheckpointId>,
        dir: &Path,
        stopping: &dyn Fn() -> bool,
    ) -> Result<Replayed, Error> {
        let uploaded = self.upload.as_ref().map(|upload| upload.wait_for(span.end, stopping)).transpose()?;
        self.server.file_server.extend_catalog(span.end, uploaded).map_err(fatal)?;
        self.server.queue.submit_and_wait(span, dir, stopping)
    }

    pub fn figures(&self) -> Figures {
        let push = self.server.push.as_ref();
        let tally = self.server.queue.tally();
        Figures {
            transport: self.transport,
            pushed_bytes: push.map_or(0, Push::bytes),
            mtu: push.and_then(Push::mtu),
            served_bytes: self.server.served_bytes.load(Relaxed),
            reassigned: tally.reassigned,
            duplicates: tally.duplicates,
            foreign_connections: self.server.foreign_connections.load(Relaxed),
            nodes: tally.nodes,
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.server.queue.shut_down();
        for thread in self.threads.drain(..) {
            // A thread that panicked has said so already.
            let _ = thread.join();
        }
    }
}

fn node_setup(
    run: &Run,
    simulation: &SimulateOptions,
    options: &ClusterOptions,
    push: Option<&Push>,
    store: Option<Access>,
) -> io::Result<Setup> {
    // A bare name is looked up on each node's PATH. A relative path would be taken from another directory there.
    let qemu = simulation.qemu.as_ref().map(|path| match path.components().count() {
        1 => Ok(path.clone()),
        _ => std::path::absolute(path).map_err(cannot(format_args!("find {path:?}"))),
    });
    let plugin_setup = |plugin: &Plugin| PluginSetup {
        file_name: plugin.library.file_name().unwrap_or_default().into(),
        args: plugin.args.clone(),
    };
    let buffer_bytes = options.multicast.receive_buffer;
    Ok(Setup {
        build: StandaloneWorker::build(),
        machine: run.machine_name().map(Into::into),
        analyses: simulation.analyses.canonical(),
        plugins: simulation.plugins.iter().map(plugin_setup).collect(),
        pipe: simulation.pipe.clone(),
        warmup: simulation.warmup,
        oldest: run.first().unwrap_or_default(),
        sampling: simulation.sampling.clone(),
        qemu: qemu.transpose()?.map(Into::into),
        restore: simulation.restore,
        trust: simulation.trust,
        stall_timeout: simulation.stall_timeout,
        cache_bytes: options.cache_bytes,
        multicast: push.map(|push| MulticastSetup { group: push.group, buffer_bytes }),
        store: store.filter(|_| options.transport == Transport::Store),
    })
}

/// Each worker takes a connection or two, and the usual limit is 1,024 files.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If the limit cannot be raised, the old one may still be enough.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
