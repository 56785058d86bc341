//! The cluster, its recording, and one test's turn with them.

use crate::sandbox::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
pub const PRODUCER: &str = "192.0.2.1";
pub const ANALYSES: &str = "-a count -a cache -a bbv:window=500k";
/// By the clock, so that a busy machine makes the intervals smaller rather than more.
pub const RECORDING: &str = "--memory 128M --interval 60ms --duration 720ms";
pub const WORKLOAD: [&str; 4] =
    ["--", "sh", "-c", "while :; do head -c 200k /dev/urandom >f$((i += 1)); seq 500 | sort -r >>g; sync; done"];
const MIN_INTERVALS: usize = 8;
const UNABLE: i32 = 77;

struct Lab {
    dir: PathBuf,
    /// The cluster ends when this process does, and with it the script's input.
    _script: Child,
    /// The recording, simulated locally.
    local: Value,
}

/// Takes the cluster, or ends the test if this machine cannot run one.
macro_rules! scene {
    () => {{
        crate::sandbox::needs_x86_64!();
        let Some(scene) = crate::lab::Scene::begin() else { return };
        scene
    }};
}
pub(crate) use scene;

impl Lab {
    fn start() -> Result<Self, String> {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
        let mut script = Command::new(tests.join("../../../scripts/cluster.sh"));
        script.args(["3", "1", "9000"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut script, mut dir) = (script.spawn().unwrap(), String::new());
        BufReader::new(script.stdout.take().unwrap()).read_line(&mut dir).unwrap();
        if dir.is_empty() {
            let mut said = String::new();
            script.stderr.take().unwrap().read_to_string(&mut said).unwrap();
            assert_eq!(script.wait().unwrap().code(), Some(UNABLE), "{said}");
            return Err(said);
        }
        let (dir, sandbox) = (PathBuf::from(dir.trim_end()), Sandbox::new());
        let at = |name: &str| dir.join("producer").join(name).display().to_string();
        sandbox.compile(&tests.join("cluster/hold.c"), &at("hold.so"), "-shared -fPIC");
        let (run, qemu) = (at("recorded"), qemus().remove(0));
        // An interval grows while the disk is slow.
        wait_for("a recording with enough intervals", || {
            let _there_may_be_none = fs::remove_dir_all(&run);
            sandbox.json(&format!("record {RECORDING} -o"), &[&[&run, "--qemu", &qemu], &WORKLOAD[..]].concat());
            (sandbox.checkpoints(&run) > MIN_INTERVALS).then_some(())
        });
        Outcome::of(sandbox.program("cp").args(["-a", &run, &at("simulated")])).status(0);
        let local = sandbox.json(&format!("simulate {ANALYSES}"), &[&at("simulated"), "--qemu", &qemu]);
        assert_exact(&local, MIN_INTERVALS);
        Ok(Self { dir, _script: script, local })
    }
}

/// Commands run on the producer, in a directory that no node sees, where `r` is a fresh copy of the recording.
pub struct Scene {
    lab: MutexGuard<'static, Lab>,
    pub sandbox: Sandbox,
    work: tempfile::TempDir,
}

impl Scene {
    pub fn begin() -> Option<Self> {
        static LAB: OnceLock<Result<Mutex<Lab>, String>> = OnceLock::new();
        let lab = LAB.get_or_init(|| Lab::start().map(Mutex::new)).as_ref().map_err(|why| skip(why.trim())).ok()?;
        let lab = lab.lock().unwrap_or_else(PoisonError::into_inner);
        let work = tempfile::tempdir_in(lab.dir.join("producer")).unwrap();
        let scene = Self { lab, sandbox: Sandbox::new(), work };
        // Runs in S3 get their working copies here, while guests still come from the user's cache.
        scene.sh(
            "producer",
            "cp -a ../recorded r; mkdir cache
             ln -s \"${SIMUBOOST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/simuboost}\"/guests* cache
             ip link set eth0 gso_max_segs 65535; scancel --me
             scontrol update nodename=n[1-3] state=resume 2>/dev/null || true",
        );
        for host in NODES.into_iter().chain(["producer"]) {
            scene.heal(host);
            fs::read_dir(scene.local(host, "")).unwrap().for_each(|file| _ = fs::remove_file(file.unwrap().path()));
        }
        wait_for("idle nodes", || {
            (scene.sh("producer", "sinfo -hN -p main -t idle").lines().count() == 3).then_some(())
        });
        Some(scene)
    }

    /// In the cluster's directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.dir.join(name)
    }

    pub fn work(&self, name: &str) -> PathBuf {
        self.work.path().join(name)
    }

    /// What `host` sees as `local/NAME`.
    pub fn local(&self, host: &str, name: &str) -> PathBuf {
        self.path("nodes").join(host).join(name)
    }

    pub fn has_s3(&self) -> bool {
        self.path("s3").exists() || {
            skip("MinIO is not installed; scripts/install.sh takes it from conda-forge if micromamba is there");
            false
        }
    }

    pub fn on(&self, host: &str) -> Command {
        let mut command = self.sandbox.program(self.path("on"));
        command.arg(host).current_dir(&self.work);
        command
    }

    /// It must succeed.
    pub fn sh(&self, host: &str, script: &str) -> String {
        Outcome::of(self.on(host).args(["sh", "-ec", script])).status(0).stdout
    }

    /// `words` are split at spaces. Settings at their start go in the environment.
    pub fn command(&self, words: &str, more: &[&str]) -> Command {
        let (mut command, mut words) = (self.on("producer"), words.split_whitespace().peekable());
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

    /// With the analyses, and the plugin that [`Scene::hold`] controls.
    pub fn spawn(&self, words: &str, more: &[&str]) -> Background<'_> {
        let plugin = format!("--plugin=../hold.so,dir={}", self.path("local").display());
        self.spawn_plain(&format!("{words} {ANALYSES} --stall-timeout 10min"), &[&[&*plugin], more].concat())
    }

    pub fn spawn_plain(&self, words: &str, more: &[&str]) -> Background<'_> {
        self.sandbox.spawn(self.command(words, more))
    }

    /// Waits for words from the command in the background.
    pub fn hear(&self, words: &str) {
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

    pub fn heal(&self, host: &str) {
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

    pub fn signal(&self, host: &str, word: &str, signal: Signal) {
        let processes = self.processes(host, word);
        assert!(!processes.is_empty(), "{host} runs no {word:?}");
        processes.into_iter().for_each(|pid| _ = kill_process(pid, signal));
    }

    /// The directories with the keys of simulations in progress.
    pub fn desks(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("shared/state/simuboost"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir())
            .collect()
    }

    /// No job, worker or key is left.
    pub fn await_tidy(&self) {
        assert_eq!(self.desks(), Vec::<PathBuf>::new());
        wait_for("the queue to empty", || self.sh("producer", "squeue -h").is_empty().then_some(()));
        for node in NODES {
            wait_for("QEMU to end", || self.processes(node, "rr=replay").is_empty().then_some(()));
        }
    }

    /// The simulation is that of the shared recording on this machine.
    #[track_caller]
    pub fn assert_local(&self, simulation: &Value) {
        assert_same(simulation, &self.lab.local);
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

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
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
