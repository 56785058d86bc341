//! The workers of a simulation as Slurm jobs: submits them, hands them intervals, and ends them.

use super::job_directory::JobDirectory;
use super::watch::JobWatcher;
use super::{Slurm, commands};
use crate::Transport;
use crate::error::fatal;
use crate::producer::Producer;
use crate::threads::lock;
use serde_json::Value;
use simuboost_engine::{Context, Error, RemoteWorkers, Replayed, RestoreKind, Run, SimulateOptions, WorkerProvider};
use simuboost_store::CheckpointId;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

impl WorkerProvider for Slurm {
    fn start_workers(
        &self,
        run: &Run,
        options: &SimulateOptions,
        workers: u32,
        context: &Context,
    ) -> Result<Box<dyn RemoteWorkers>, Error> {
        Ok(Box::new(self.submit_workers(run, options, workers, context).map_err(fatal)?))
    }
}

impl Slurm {
    fn submit_workers(
        &self,
        run: &Run,
        options: &SimulateOptions,
        workers: u32,
        context: &Context,
    ) -> io::Result<SlurmWorkers> {
        let mut cluster = self.cluster.clone();
        // Each machine of a group has nodes of its own, which need little of the packs that all share.
        if run.machine_name().is_some() && cluster.transport == Transport::Multicast {
            cluster.transport = Transport::Pull;
        }
        let sizes = self.partition.job_sizes(workers, self.slurm.nodes, run.inputs().memory_bytes, cluster.cache_bytes);
        let job_dir = Arc::new(JobDirectory::create(&self.slurm, context)?);
        let (producer, key_file) = Producer::start(run, options, &cluster, sizes.len(), context)?;
        key_file.write(&job_dir.key_file())?;
        let mut watcher = JobWatcher::new(Arc::clone(&job_dir), Arc::clone(producer.queue()), context.clone());
        watcher.submit_all(&sizes)?;
        let (stop, stopped) = channel();
        let thread = std::thread::Builder::new().name("slurm".into()).spawn(move || watcher.watch(&stopped))?;
        Ok(SlurmWorkers { watcher: Mutex::new(Some((stop, thread))), job_dir, producer })
    }
}

/// Dropping it drops the job directory, which cancels the jobs.
struct SlurmWorkers {
    /// The watcher's thread, which ends when the sender is dropped.
    watcher: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
    job_dir: Arc<JobDirectory>,
    producer: Producer,
}

impl SlurmWorkers {
    /// The watcher ends first, or it would replace the jobs whose workers then leave.
    fn close(&self) {
        if let Some((stop, thread)) = lock(&self.watcher).take() {
            drop(stop);
            // A thread that panicked has said so already.
            let _ = thread.join();
        }
        self.producer.queue().close();
    }
}

impl RemoteWorkers for SlurmWorkers {
    fn replay(&self, span: &Range<u32>, dir: &Path, stopping: &dyn Fn() -> bool) -> Result<Replayed, Error> {
        self.producer.replay(CheckpointId(span.start)..CheckpointId(span.end), dir, stopping)
    }

    fn dismiss(&self) -> (Option<RestoreKind>, Value) {
        self.close();
        commands::wait_for_exits(&self.job_dir.name);
        self.job_dir.cancel_jobs();
        let figures = self.producer.figures();
        (figures.restore(), serde_json::json!(figures))
    }
}

impl Drop for SlurmWorkers {
    fn drop(&mut self) {
        self.close();
    }
}
