//! Runs nodes as Slurm jobs. Each job lives for many intervals, because starting one takes longer than most intervals.

mod commands;
mod hosts;
mod job_directory;
mod partition;
mod watch;
mod workers;

use crate::error::fatal;
use crate::{ClusterOptions, SlurmOptions};
use partition::Partition;
use simuboost_engine::Error;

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

    /// How many workers there are to be in all.
    pub fn workers(&self) -> u32 {
        self.slurm.workers.unwrap_or_else(|| self.partition.default_workers(self.slurm.nodes))
    }
}
