//! Slurm places the nodes. Each job lives for many intervals, since starting one takes longer than many an interval.

mod commands;
mod desk;
mod hosts;
mod partition;
mod watch;

use crate::producer::Producer;
use crate::{ClusterOptions, SlurmOptions, Transport, fatal, lock};
use desk::Desk;
use partition::Partition;
use serde_json::Value;
use simuboost_engine::{Context, Crew, Error, Replayed, RestoreKind, Run, SimulateOptions, Site};
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use watch::Jobs;

/// A Slurm cluster, as a place to simulate or to run the machines of a group.
pub struct Slurm {
    slurm: SlurmOptions,
    cluster: ClusterOptions,
    partition: Partition,
}

impl Slurm {
    /// Asks Slurm what the partition has.
    pub fn new(slurm: SlurmOptions, cluster: ClusterOptions) -> Result<Self, Error> {
        if let Some((nodes, workers)) = slurm.nodes.zip(slurm.workers).filter(|(nodes, workers)| nodes > workers) {
            return Err(Error::Usage(format!("--nodes {nodes} is more than --jobs {workers}, the workers in all")));
        }
        let partition = Partition::find(slurm.partition.as_deref()).map_err(fatal)?;
        Ok(Self { slurm, cluster, partition })
    }

    /// How many there are to be in all.
    pub fn workers(&self) -> u32 {
        self.slurm.workers.unwrap_or_else(|| self.partition.usual_workers(self.slurm.nodes))
    }
}

impl Site for Slurm {
    fn hire(
        &self,
        run: &Run,
        options: &SimulateOptions,
        workers: u32,
        context: &Context,
    ) -> Result<Box<dyn Crew>, Error> {
        let hire = || {
            let shapes =
                self.partition.shapes(workers, self.slurm.nodes, run.inputs().memory_bytes, self.cluster.cache_bytes);
            let desk = Arc::new(Desk::create(self.slurm.shared_dir.as_deref())?);
            let mut cluster = self.cluster.clone();
            // Each machine of a group has nodes of its own, which need little of the packs that all share.
            if run.machine_name().is_some() && cluster.transport == Transport::Multicast {
                cluster.transport = Transport::Pull;
            }
            let (producer, ticket) = Producer::start(run, options, &cluster, shapes.len(), context)?;
            ticket.write(&desk.ticket())?;
            let mut jobs =
                Jobs::new(self.slurm.clone(), Arc::clone(&desk), Arc::clone(producer.board()), context.clone());
            let ids = shapes.into_iter().map(|shape| jobs.submit(shape)).collect::<std::io::Result<Vec<_>>>()?;
            context.note(format!("submitted {workers} workers to Slurm as {}: job {}", desk.name, ids.join(", ")));
            let (stop, stopped) = channel();
            let watch = std::thread::Builder::new().name("slurm".into()).spawn(move || jobs.watch(&stopped))?;
            Ok::<_, std::io::Error>(Hired { watch: Mutex::new(Some((stop, watch))), desk, producer })
        };
        Ok(Box::new(hire().map_err(fatal)?))
    }
}

/// Dropping the desk cancels the jobs.
struct Hired {
    watch: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
    desk: Arc<Desk>,
    producer: Producer,
}

impl Hired {
    fn end_watch(&self) {
        if let Some((stop, watch)) = lock(&self.watch).take() {
            drop(stop);
            let _a_panic_has_been_printed = watch.join();
        }
        self.producer.board().close();
    }
}

impl Crew for Hired {
    fn replay(&self, span: &Range<u32>, dir: &Path, stopping: &dyn Fn() -> bool) -> Result<Replayed, Error> {
        self.producer.replay(span, dir, stopping)
    }

    fn dismiss(&self) -> (Option<RestoreKind>, Value) {
        self.end_watch();
        watch::await_exits(&self.desk.name);
        self.desk.cancel();
        self.producer.figures()
    }
}

impl Drop for Hired {
    fn drop(&mut self) {
        self.end_watch();
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
