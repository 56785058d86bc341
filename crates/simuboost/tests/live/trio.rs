//! Three guests with a TCP stream, numbered datagrams, Redis and an MPI job, which end once they have an uplink.

use crate::sandbox::*;
use serde_json::Value;
use std::path::Path;

pub const RECORDING: &str = "--config three.toml --interval 150ms -o g";
pub const RESTARTS: usize = 20;

/// Builds `traffic` in `dir`.
pub fn build_traffic(sandbox: &Sandbox, dir: &Path) {
    sandbox.compile(&source("../../../../bench/programs/traffic.c"), &dir.join("traffic").to_string_lossy(), "");
}

/// Leaves `three.toml` and its programs in `dir`, unless this machine lacks what they need.
pub fn prepare(sandbox: &Sandbox, dir: &Path) -> bool {
    let needed = ["mpicc.mpich", "mpiexec.hydra", "redis-server", "redis-cli"];
    if let Some(missing) = needed.iter().find(|name| !Path::new("/usr/bin").join(name).exists()) {
        skip(&format!("{missing} is not installed"));
        return false;
    }
    build_traffic(sandbox, dir);
    Outcome::of(sandbox.program("mpicc.mpich").arg(source("ranks.c")).arg("-o").arg(dir.join("ranks"))).status(0);
    std::fs::copy(source("three.toml"), dir.join("three.toml")).is_ok()
}

/// Kills the recorder once it has made enough cuts under full load, and gives those.
pub fn kill_under_load(sandbox: &Sandbox, mut recorder: Background<'_>, run: &str) -> Vec<Value> {
    wait_for("all four programs", || {
        let said = sandbox.read("stderr");
        assert!(recorder.child.try_wait().unwrap().is_none(), "{said}");
        ["tcp", "udp", "redis", "mpi"].iter().all(|name| said.contains(&format!("] {name} running"))).then_some(())
    });
    let first = sandbox.checkpoints(run) + 1;
    wait_for("cuts under load", || (sandbox.checkpoints(run) >= first + RESTARTS).then_some(()));
    recorder.signal(rustix::process::Signal::KILL);
    assert_eq!(recorder.finish().code, None);
    let listing = sandbox.json("list", &[run]);
    assert_eq!(listing["ending"], "unfinished");
    let cuts = items(&listing, "checkpoints")[first..][..RESTARTS].to_vec();
    let in_flight = cuts.iter().filter(|cut| cut["frames"]["in_flight"].as_u64() > Some(0)).count();
    assert!(in_flight >= RESTARTS / 4 && cuts.iter().all(|cut| cut["frames"]["dropped"] == 0), "{cuts:?}");
    cuts
}

/// The rest of the one line that starts so.
#[track_caller]
pub fn said<'a>(output: &'a str, start: &str) -> &'a str {
    output.lines().find_map(|line| line.strip_prefix(start)).unwrap_or_else(|| panic!("no {start:?} in:\n{output}"))
}

#[track_caller]
pub fn assert_traffic_right(output: &str, [udp_from, udp_to]: [&str; 2], [tcp_from, tcp_to]: [&str; 2]) {
    let sent = said(output, &format!("[{udp_from}] udp sent "));
    assert_eq!(said(output, &format!("[{udp_to}] udp received ")), format!("{sent} lost 0 repeated 0"));
    assert_eq!(said(output, &format!("[{tcp_from}] tcp sent ")), said(output, &format!("[{tcp_to}] tcp received ")));
}

/// Each program's connection has survived the restart, and its result is right.
#[track_caller]
pub fn assert_finishes(restored: Outcome) -> Value {
    let restored = restored.status(0);
    let (document, output) = (restored.json(), &restored.stderr);
    assert_eq!(document["ending"], "exited", "{output}");
    assert_traffic_right(output, ["alpha", "beta"], ["gamma", "alpha"]);
    let rounds = ["0 of 3 on alpha", "1 of 3 on beta", "2 of 3 on gamma"];
    let rounds = rounds.map(|rank| said(output, &format!("[alpha] mpi rank {rank}: ")));
    assert!(rounds[0].ends_with(" rounds, 0 wrong") && rounds == [rounds[0]; 3], "{output}");
    let sent = said(output, "[beta] redis sent ");
    assert_eq!(said(output, "[beta] redis counted "), format!("{sent} in 1 connection"));
    document
}

/// From each of `cuts`, on this host.
pub fn assert_all_restart_and_verify(sandbox: &Sandbox, run: &str, cuts: &[Value], qemu: &str) {
    for cut in cuts {
        let words = format!("restore --json --network user --duration 200s --qemu {qemu}");
        assert_finishes(sandbox.simuboost(&words, &[run, &cut["index"].to_string()]));
    }
    let verified = sandbox.json("verify --replay --qemu", &[qemu, run]);
    assert_exact(&verified, 3 * RESTARTS);
    assert_eq!(items(&verified, "intervals").len(), 3 * (sandbox.checkpoints(run) - 1));
}
