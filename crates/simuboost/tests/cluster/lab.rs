//! One test's use of the Slurm cluster: running commands on its hosts, making them fail, and checking the outcome.

use crate::sandbox::*;
use crate::slurm::Cluster;
pub use crate::slurm::{ANALYSES, ENDLESS_RECORDING, INTERVALS, WORKLOAD};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
pub const PRODUCER: &str = "192.0.2.1";

/// Gives a [`Lab`], or skips the test if this machine cannot run a cluster.
macro_rules! needs_cluster {
    () => {{
        crate::sandbox::needs_x86_64!();
        match crate::lab::Lab::new() {
            Ok(lab) => lab,
            Err(reason) => return crate::sandbox::skip(reason.trim()),
        }
    }};
}
pub(crate) use needs_cluster;

/// Commands run on the producer, in a directory that no node sees, where `r` is a fresh copy of the shared recording.
pub struct Lab {
    pub sandbox: Sandbox,
    work: tempfile::TempDir,
    local_simulation: Value,
    /// It is the last field, so that the next test gets the cluster only after this one's files are gone.
    cluster: Cluster,
}

impl Lab {
    /// The error says why this machine cannot run a cluster.
    pub fn new() -> Result<Self, String> {
        let cluster = Cluster::take()?;
        let local_simulation = cluster.local_simulation();
        let work = tempfile::tempdir_in(cluster.dir.join("producer")).unwrap();
        let lab = Self { sandbox: Sandbox::new(), work, local_simulation, cluster };
        lab.reset_cluster();
        // Runs in S3 get their working copies here, while guests still come from the user's cache.
        lab.sh(
            "producer",
            "cp -a ../recorded r; mkdir cache
             ln -s \"${SIMUBOOST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/simuboost}\"/guests* cache",
        );
        Ok(lab)
    }

    /// Undoes what the previous test did to the cluster, also if it failed halfway.
    fn reset_cluster(&self) {
        self.sh(
            "producer",
            "ip link set eth0 gso_max_segs 65535; scancel --me
             scontrol update nodename=n[1-3] state=resume 2>/dev/null || true",
        );
        for server in self.processes("store", "minio") {
            kill_process(server, Signal::CONT).unwrap();
        }
        for host in NODES.into_iter().chain(["producer"]) {
            self.stop_dropping_packets(host);
            for file in fs::read_dir(self.local(host, "")).unwrap() {
                // A replay that is ending may remove its own file first.
                let _ = fs::remove_file(file.unwrap().path());
            }
        }
        let idle_nodes = || self.sh("producer", "sinfo -hN -p main -t idle").lines().count();
        wait_for("idle nodes", || (idle_nodes() == NODES.len()).then_some(()));
        for dir in self.job_dirs() {
            fs::remove_dir_all(dir).unwrap();
        }
    }

    /// A path in the cluster's directory, which `scripts/cluster.sh` describes.
    pub fn path(&self, name: &str) -> PathBuf {
        self.cluster.dir.join(name)
    }

    /// A path in the directory in which this test's commands run.
    pub fn work(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    /// What `host` sees as `local/NAME`.
    pub fn local(&self, host: &str, name: &str) -> PathBuf {
        self.path("nodes").join(host).join(name)
    }

    /// Whether the cluster has an S3 server. If not, the test counts as skipped.
    pub fn has_s3(&self) -> bool {
        let has_s3 = self.path("s3").exists();
        if !has_s3 {
            skip("MinIO is not installed; scripts/install.sh takes it from conda-forge if micromamba is there");
        }
        has_s3
    }

    /// A command that runs its arguments on `host`.
    pub fn on(&self, host: &str) -> Command {
        let mut command = self.sandbox.program(self.path("on"));
        command.arg(host).current_dir(&self.work);
        command
    }

    /// Runs a shell script on `host`, which must succeed, and gives its output.
    pub fn sh(&self, host: &str, script: &str) -> String {
        Outcome::of(self.on(host).args(["sh", "-ec", script])).status(0).stdout
    }

    /// A simuboost command on the producer. `words` are split at spaces, and settings at their start go in the environment.
    pub fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = self.on("producer");
        let mut words = words.split_whitespace().peekable();
        command.arg("env").args(std::iter::from_fn(|| words.next_if(|word| word.contains('='))));
        let verb = words.next().unwrap();
        command.args([BINARY, verb, "--json"]).env("SIMUBOOST_CACHE", self.work("cache"));
        if ["run", "record", "simulate", "restore"].contains(&verb) && !more.contains(&"--qemu") {
            command.args(["--qemu", &qemus()[0]]);
        }
        command.args(words).args(more);
        command
    }

    pub fn simuboost(&self, words: &str, more: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(words, more))
    }

    pub fn json(&self, words: &str, more: &[&str]) -> Value {
        self.simuboost(words, more).status(0).json()
    }

    /// Starts a command in the background with [`ANALYSES`], and the plugin that [`Lab::hold`] controls.
    pub fn spawn(&self, words: &str, more: &[&str]) -> Background<'_> {
        let plugin = format!("--plugin=../hold.so,dir={}", self.path("local").display());
        self.spawn_plain(&format!("{words} {ANALYSES} --stall-timeout 10min"), &[&[&*plugin], more].concat())
    }

    /// Starts a command in the background, as it is given.
    pub fn spawn_plain(&self, words: &str, more: &[&str]) -> Background<'_> {
        self.sandbox.spawn(self.command(words, more))
    }

    /// Ends the recording into `run` once it has [`INTERVALS`] intervals. Its command may still have work to do.
    pub fn end_recording(&self, run: &str) {
        wait_for("enough checkpoints", || {
            let status = self.simuboost("control", &[run]).json();
            (status["checkpoint"].as_u64() >= Some(INTERVALS - 1)).then_some(())
        });
        self.json("control", &[run, "end"]);
    }

    /// Waits until the command in the background has printed these words on standard error.
    pub fn await_message(&self, words: &str) {
        wait_for(words, || self.sandbox.read("stderr").contains(words).then_some(()));
    }

    /// Replays that start on these hosts from now on stand still in the middle of their interval.
    pub fn hold(&self, hosts: &[&str]) {
        hosts.iter().for_each(|host| fs::write(self.local(host, "hold"), "").unwrap());
    }

    pub fn await_held(&self, hosts: &[&str]) {
        wait_for("replays to be held", || hosts.iter().all(|host| self.local(host, "held").exists()).then_some(()));
    }

    pub fn release(&self, hosts: &[&str]) {
        hosts.iter().for_each(|host| fs::remove_file(self.local(host, "hold")).unwrap());
    }

    /// Drops the packets that `host` receives if they match this nftables expression.
    pub fn drop_packets(&self, host: &str, matching: &str) {
        let chain = format!("chain input {{ type filter hook input priority 0; {matching} counter drop; }}");
        self.sh(host, &format!("echo 'table ip faults {{ {chain}; }}' | nft -f -"));
    }

    pub fn dropped_packets(&self, host: &str) -> u64 {
        let rules = self.sh(host, "nft list ruleset");
        rules
            .split("counter packets ")
            .skip(1)
            .map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    pub fn stop_dropping_packets(&self, host: &str) {
        self.sh(host, "nft flush ruleset");
    }

    /// The processes of a host whose command line holds `word`.
    pub fn processes(&self, host: &str, word: &str) -> Vec<Pid> {
        let network = PathBuf::from(self.sh(host, "readlink /proc/self/ns/net").trim());
        let all = fs::read_dir("/proc").unwrap().flatten();
        let wanted = |process: &fs::DirEntry| {
            fs::read_link(process.path().join("ns/net")).is_ok_and(|link| link == network)
                && fs::read(process.path().join("cmdline"))
                    .is_ok_and(|line| String::from_utf8_lossy(&line).contains(word))
        };
        all.filter(wanted).filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// Signals those processes, of which there must be one.
    pub fn signal(&self, host: &str, word: &str, signal: Signal) {
        let processes = self.processes(host, word);
        assert!(!processes.is_empty(), "{host} runs no {word:?}");
        processes.into_iter().for_each(|pid| _ = kill_process(pid, signal));
    }

    /// The directories with the keys of simulations in progress.
    pub fn job_dirs(&self) -> Vec<PathBuf> {
        // The directory appears with the cluster's first simulation.
        let entries = fs::read_dir(self.path("shared/state/simuboost")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
    }

    /// Waits until no job, worker or key is left.
    pub fn await_cleanup(&self) {
        assert_eq!(self.job_dirs(), Vec::<PathBuf>::new());
        wait_for("the queue to empty", || self.sh("producer", "squeue -h").is_empty().then_some(()));
        for node in NODES {
            wait_for("QEMU to end", || self.processes(node, "rr=replay").is_empty().then_some(()));
        }
    }

    /// The simulation gives what the shared recording gives without a cluster.
    #[track_caller]
    pub fn assert_local(&self, simulation: &Value) {
        assert_same(simulation, &self.local_simulation);
    }

    /// Likewise, for a recording of the test's own.
    #[track_caller]
    pub fn assert_local_of(&self, run: &str, simulation: &Value) {
        assert_same(simulation, &self.json(&format!("simulate --fresh {ANALYSES}"), &[run]));
    }
}

#[track_caller]
fn assert_same(simulation: &Value, local: &Value) {
    assert_exact(simulation, 1);
    assert!(local["results"]["cache"]["l1d"]["misses"].as_u64().unwrap() > 0);
    assert_eq!(simulation["results"], local["results"]);
    let shares = |of| items(of, "intervals").iter().map(|interval| &interval["results"]).collect::<Vec<_>>();
    assert_eq!(shares(simulation), shares(local));
    for file in items(&local["results"]["bbv"], "files") {
        let read = |of: &Value| fs::read(Path::new(of["output_dir"].as_str().unwrap()).join(file.as_str().unwrap()));
        assert!(read(simulation).unwrap() == read(local).unwrap(), "{file} differs");
    }
}

/// A figure of the first start of a job on this node.
#[track_caller]
pub fn of_node<'a>(simulation: &'a Value, name: &str, field: &str) -> &'a Value {
    let found = items(&simulation["cluster"], "nodes").iter().find(|node| node["name"] == name);
    &found.unwrap_or_else(|| panic!("no {name} in {}", simulation["cluster"]))[field]
}

pub fn sum_of_nodes(simulation: &Value, field: &str) -> u64 {
    total(&simulation["cluster"], "nodes", field)
}
