//! What a partition's nodes can hold, and so how to divide the workers among jobs.

use super::commands;
use std::io;
use std::process::Command;

const USUAL_WORKERS: u32 = 32;
/// Smaller jobs start sooner, and fewer of them take less of the network.
const USUAL_WORKERS_PER_JOB: u32 = 16;
/// QEMU's own memory, with its translated code, and the reader's caches.
const WORKER_OVERHEAD_BYTES: u64 = 512 << 20;

/// One job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub workers: u32,
    pub mebibytes: Option<u64>,
}

/// By its smallest node, so that a job fits on any.
#[derive(Debug, PartialEq)]
pub(super) struct Partition {
    pub nodes: u32,
    processors: u32,
    /// `None` if the cluster does not count memory.
    mebibytes: Option<u64>,
}

impl Partition {
    pub fn find(name: Option<&str>) -> io::Result<Self> {
        let table =
            commands::run(Command::new("sinfo").args(["--noheader", "--all", "--Node", "--format=%P|%c|%m"]), &[])?;
        Self::parse(&table, name.map(str::to_owned).or_else(|| std::env::var("SBATCH_PARTITION").ok()).as_deref())
    }

    fn parse(table: &str, wanted: Option<&str>) -> io::Result<Self> {
        let node = |line| match str::split(line, '|').map(str::trim).collect::<Vec<_>>()[..] {
            [name, processors, memory] => Some((
                name,
                processors.trim_end_matches('+').parse::<u32>().ok()?,
                memory.trim_end_matches('+').parse::<u64>().ok()?,
            )),
            _ => None,
        };
        let all: Vec<_> = table.lines().filter_map(node).collect();
        // A site without a default partition may choose one as the job is submitted.
        let has_default = all.iter().any(|(name, ..)| name.ends_with('*'));
        let chosen = |name: &str| match wanted {
            Some(wanted) => wanted.split(',').any(|wanted| wanted == name.trim_end_matches('*')),
            None => name.ends_with('*') || !has_default,
        };
        let nodes = || all.iter().filter(|(name, ..)| chosen(name));
        let Some(processors) = nodes().map(|&(_, processors, _)| processors.max(1)).min() else {
            let names: std::collections::BTreeSet<_> =
                all.iter().map(|(name, ..)| name.trim_end_matches('*')).collect();
            return Err(io::Error::other(format!(
                "Slurm has no nodes in the partition {:?}; its partitions are: {}",
                wanted.unwrap_or_default(),
                Vec::from_iter(names).join(", ")
            )));
        };
        // A node whose memory is not configured has 1 MiB, and a job that asks for more is refused.
        let mebibytes = nodes().map(|&(.., memory)| memory).min().filter(|&memory| memory > 1);
        Ok(Self { nodes: nodes().count().try_into().unwrap_or(u32::MAX), processors, mebibytes })
    }

    pub fn usual_workers(&self, nodes: Option<u32>) -> u32 {
        let per_job = self.processors.min(USUAL_WORKERS_PER_JOB);
        nodes.map_or(self.nodes.saturating_mul(self.processors).min(USUAL_WORKERS), |nodes| nodes * per_job)
    }

    /// For machines with these vCPUs and this memory. They share a smaller node's, as they would on any host.
    pub fn host_shape(&self, machines: impl Iterator<Item = (u32, u64)>, cache_bytes: u64) -> Shape {
        let add = |(cpus, bytes): (u32, u64), own: (u32, u64)| {
            (cpus.saturating_add(own.0), bytes.saturating_add(own.1).saturating_add(WORKER_OVERHEAD_BYTES))
        };
        let (cpus, bytes) = machines.fold((0, cache_bytes), add);
        Shape { workers: cpus.min(self.processors), mebibytes: self.mebibytes.map(|memory| memory.min(bytes >> 20)) }
    }

    pub fn shapes(&self, workers: u32, nodes: Option<u32>, guest_bytes: u64, cache_bytes: u64) -> Vec<Shape> {
        let (each, shared) = (guest_bytes.saturating_add(WORKER_OVERHEAD_BYTES) >> 20, cache_bytes >> 20);
        let fitting = self.mebibytes.and_then(|memory| u32::try_from(memory.saturating_sub(shared) / each).ok());
        let per_job = self.processors.min(USUAL_WORKERS_PER_JOB).min(fitting.unwrap_or(u32::MAX)).max(1);
        let jobs = nodes.unwrap_or(workers.div_ceil(per_job)).clamp(1, workers.max(1));
        let shape = |job| {
            let workers = workers / jobs + u32::from(job < workers % jobs);
            // A guest seldom uses all its RAM, so a whole node is worth trying even where the sum is larger.
            Shape { workers, mebibytes: self.mebibytes.map(|memory| memory.min(shared + each * u64::from(workers))) }
        };
        (0..jobs).map(shape).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "main*|64|128000\nmain*|48|96000\nsmall|4|1\nsmall|4|1\n";

    #[test]
    fn jobs_fit_the_smallest_node() {
        let main = Partition::parse(TABLE, None).unwrap();
        assert_eq!(main.usual_workers(None), 32);
        let workers = |shapes: Vec<Shape>| shapes.iter().map(|shape| shape.workers).collect::<Vec<_>>();
        assert_eq!(main.shapes(32, None, 512 << 20, 1 << 30), [Shape { workers: 16, mebibytes: Some(17 << 10) }; 2]);
        assert_eq!(workers(main.shapes(5, None, 40 << 30, 1 << 30)), [2, 2, 1]);
        assert_eq!(workers(main.shapes(2, Some(6), 1 << 30, 1 << 30)), [1, 1]);

        let small = Partition::parse(TABLE, Some("small")).unwrap();
        assert_eq!(
            small.shapes(small.usual_workers(None), None, 1 << 30, 0),
            [Shape { workers: 4, mebibytes: None }; 2]
        );
        assert!(Partition::parse(TABLE, Some("gpu")).unwrap_err().to_string().ends_with("main, small"));
    }
}
