//! The Slurm cluster that `scripts/cluster.sh` runs on this machine, and the recording that its tests simulate.
//!
//! Each test is a process of its own. `make test-long` starts one cluster for all of them, and names its directory in
//! `SIMUBOOST_TEST_CLUSTER`. Without that, a test starts a cluster for itself.

use crate::sandbox::*;
use serde_json::Value;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub const ANALYSES: &str = "-a count -a cache -a bbv:window=500k";
/// The test ends such a recording once it has [`INTERVALS`] intervals, however long the machine needs for them.
pub const ENDLESS_RECORDING: &str = "--isolate --memory 128M --interval 60ms";
pub const INTERVALS: u64 = 12;
pub const WORKLOAD: [&str; 4] =
    ["--", "sh", "-c", "while :; do head -c 200k /dev/urandom >f$((i += 1)); seq 500 | sort -r >>g; sync; done"];

/// A running cluster that no other test uses while this value lives.
pub struct Cluster {
    pub dir: PathBuf,
    _lock: File,
    _own_script: Option<Script>,
}

impl Cluster {
    /// Waits for this test's turn. The error says why this machine cannot run a cluster.
    pub fn take() -> Result<Self, String> {
        let (dir, own_script) = match std::env::var_os("SIMUBOOST_TEST_CLUSTER").filter(|dir| !dir.is_empty()) {
            Some(dir) => (PathBuf::from(dir), None),
            None => Script::start().map(|(dir, script)| (dir, Some(script)))?,
        };
        let lock = File::create(dir.join("lock")).unwrap();
        lock.lock().unwrap();
        Ok(Self { dir, _lock: lock, _own_script: own_script })
    }

    /// Gives the local simulation of the shared recording, `producer/recorded`. The first test to ask makes both.
    pub fn local_simulation(&self) -> Value {
        let producer = self.dir.join("producer");
        let saved = producer.join("local.json");
        if !saved.exists() {
            fs::write(&saved, record_and_simulate(&producer).to_string()).unwrap();
        }
        serde_json::from_slice(&fs::read(saved).unwrap()).unwrap()
    }
}

/// Leaves the run `recorded` and the plugin `hold.so` in `dir`, and gives the simulation of a copy of the run.
fn record_and_simulate(dir: &Path) -> Value {
    let sandbox = Sandbox::new();
    let path = |name: &str| dir.join(name).display().to_string();
    let recorded = path("recorded");
    let simulated = path("simulated");
    let qemu = qemus().remove(0);
    // An earlier test may have failed halfway through this.
    Outcome::of(sandbox.program("rm").args(["-rf", &recorded, &simulated])).status(0);
    sandbox.compile(&source("hold.c"), &path("hold.so"), "-shared -fPIC");

    let arguments = [&[&recorded, "--qemu", &qemu], &WORKLOAD[..]].concat();
    let recorder = sandbox.spawn(sandbox.command(&format!("record {ENDLESS_RECORDING} -o"), &arguments));
    recorder.end_after(&recorded, INTERVALS - 1).status(0);
    Outcome::of(sandbox.program("cp").args(["-a", &recorded, &simulated])).status(0);
    let simulation = sandbox.json(&format!("simulate {ANALYSES}"), &[&simulated, "--qemu", &qemu]);
    assert_exact(&simulation, INTERVALS.try_into().unwrap());
    simulation
}

/// `scripts/cluster.sh`, whose cluster ends when its input does.
struct Script(Child);

impl Script {
    /// Gives the cluster's directory too.
    fn start() -> Result<(PathBuf, Self), String> {
        let mut command = Command::new(repository().join("scripts/cluster.sh"));
        command.args(["3", "1", "9000"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut script = Self(command.spawn().unwrap());
        let mut dir = String::new();
        BufReader::new(script.0.stdout.take().unwrap()).read_line(&mut dir).unwrap();
        if dir.is_empty() {
            let mut reason = String::new();
            script.0.stderr.take().unwrap().read_to_string(&mut reason).unwrap();
            assert_eq!(script.0.wait().unwrap().code(), Some(STATUS_SKIPPED), "{reason}");
            return Err(reason);
        }
        Ok((dir.trim_end().into(), script))
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // Waiting closes the script's input first.
        let _ = self.0.wait();
    }
}
