//! What a partition's nodes can hold, and so how to divide the workers among jobs.

use super::commands;
use crate::error::ClusterError;
use simuboost_run::worker_bytes;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::process::Command;

const DEFAULT_WORKERS: u32 = 32;
/// Smaller jobs start sooner, and fewer of them take less of the network.
const MAX_DEFAULT_WORKERS_PER_JOB: u32 = 16;

/// What one job asks Slurm for: a processor for each worker, and memory if the cluster counts that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct JobSize {
    pub workers: u32,
    pub mebibytes: Option<u64>,
}

/// A partition, with the processors and memory of its smallest node, so that a job fits on any.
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
            commands::run(Command::new("sinfo").args(["--noheader", "--all", "--Node", "--format=%P|%c|%m|%N"]), &[])?;
        // A site may keep scontrol from its users. Jobs then ask for too much only if they need a whole node.
        let details = commands::run(Command::new("scontrol").args(["--oneliner", "show", "nodes"]), &[]);
        let wanted = name.map(str::to_owned).or_else(|| std::env::var("SBATCH_PARTITION").ok());
        Self::parse(&table, &details.unwrap_or_default(), wanted.as_deref())
    }

    fn parse(table: &str, details: &str, wanted: Option<&str>) -> io::Result<Self> {
        let reserved = values_by_node(details, "MemSpecLimit=");
        let usable = values_by_node(details, "CPUEfctv=");
        let node = |line| match str::split(line, '|').map(str::trim).collect::<Vec<_>>()[..] {
            [partition, processors, memory, node] => {
                let processors = usable.get(node).copied().or(processors.trim_end_matches('+').parse().ok())?;
                let memory = memory.trim_end_matches('+').parse::<u64>().ok()?;
                Some((partition, processors, memory.saturating_sub(reserved.get(node).map_or(0, |&it| it.into()))))
            }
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
            let known: BTreeSet<_> = all.iter().map(|(name, ..)| name.trim_end_matches('*').to_owned()).collect();
            let wanted = wanted.unwrap_or_default().into();
            return Err(ClusterError::NoSuchPartition { wanted, known: Vec::from_iter(known) }.into());
        };
        // A node whose memory is not configured has 1 MiB, and a job that asks for more is refused.
        let mebibytes = nodes().map(|&(.., memory)| memory).min().filter(|&memory| memory > 1);
        Ok(Self { nodes: nodes().count().try_into().unwrap_or(u32::MAX), processors, mebibytes })
    }

    pub fn default_workers(&self, nodes: Option<u32>) -> u32 {
        let per_job = self.processors.min(MAX_DEFAULT_WORKERS_PER_JOB);
        nodes.map_or(self.nodes.saturating_mul(self.processors).min(DEFAULT_WORKERS), |nodes| nodes * per_job)
    }

    /// A job for machines with these vCPUs and this memory. On a smaller node they share what it has.
    pub fn host_size(&self, machines: impl Iterator<Item = (u32, u64)>, cache_bytes: u64) -> JobSize {
        let mut cpus = 0_u32;
        let mut bytes = cache_bytes;
        for (own_cpus, own_bytes) in machines {
            cpus = cpus.saturating_add(own_cpus);
            bytes = bytes.saturating_add(worker_bytes(own_bytes));
        }
        JobSize { workers: cpus.min(self.processors), mebibytes: self.mebibytes.map(|memory| memory.min(bytes >> 20)) }
    }

    /// Divides the workers among as many jobs as `nodes` says, or else among as few as hold them.
    pub fn job_sizes(&self, workers: u32, nodes: Option<u32>, guest_bytes: u64, cache_bytes: u64) -> Vec<JobSize> {
        let each = worker_bytes(guest_bytes) >> 20;
        let shared = cache_bytes >> 20;
        let fitting = self.mebibytes.and_then(|memory| u32::try_from(memory.saturating_sub(shared) / each).ok());
        let per_job = self.processors.min(MAX_DEFAULT_WORKERS_PER_JOB).min(fitting.unwrap_or(u32::MAX)).max(1);
        let jobs = nodes.unwrap_or(workers.div_ceil(per_job)).clamp(1, workers.max(1));
        let size = |job| {
            let workers = workers / jobs + u32::from(job < workers % jobs);
            // A guest seldom uses all its RAM, so a whole node is worth trying even where the sum is larger.
            JobSize { workers, mebibytes: self.mebibytes.map(|memory| memory.min(shared + each * u64::from(workers))) }
        };
        (0..jobs).map(size).collect()
    }
}

/// The number after `key` for each node in the output of `scontrol` that has one. It tells what a site sets aside.
fn values_by_node<'a>(details: &'a str, key: &str) -> HashMap<&'a str, u32> {
    let entry = |line: &'a str| {
        let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
        Some((field("NodeName=")?, field(key)?.parse().ok()?))
    };
    details.lines().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "main*|64|128000|a\nmain*|48|96000|b\nsmall|4|1|c\nsmall|4|1|d\n";

    #[test]
    fn what_a_site_sets_aside_is_not_asked_for() {
        let details =
            "NodeName=a CPUEfctv=40 CPUTot=64\nNodeName=b CPUEfctv=48 CPUTot=48 MemSpecLimit=6000 State=IDLE\n";
        let expected = Partition { nodes: 2, processors: 40, mebibytes: Some(90_000) };
        assert_eq!(Partition::parse(TABLE, details, None).unwrap(), expected);
    }

    #[test]
    fn jobs_fit_the_smallest_node() {
        let main = Partition::parse(TABLE, "", None).unwrap();
        assert_eq!(main.default_workers(None), 32);
        let workers = |sizes: Vec<JobSize>| sizes.iter().map(|size| size.workers).collect::<Vec<_>>();
        assert_eq!(
            main.job_sizes(32, None, 512 << 20, 1 << 30),
            [JobSize { workers: 16, mebibytes: Some(17 << 10) }; 2]
        );
        assert_eq!(workers(main.job_sizes(5, None, 40 << 30, 1 << 30)), [2, 2, 1]);
        assert_eq!(workers(main.job_sizes(2, Some(6), 1 << 30, 1 << 30)), [1, 1]);

        let small = Partition::parse(TABLE, "", Some("small")).unwrap();
        assert_eq!(
            small.job_sizes(small.default_workers(None), None, 1 << 30, 0),
            [JobSize { workers: 4, mebibytes: None }; 2]
        );
        assert!(Partition::parse(TABLE, "", Some("gpu")).unwrap_err().to_string().ends_with("main, small"));
    }
}
