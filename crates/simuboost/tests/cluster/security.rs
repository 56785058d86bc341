//! The key stays in its file, nothing listens unasked, and strangers get nowhere.

use crate::lab::*;
use crate::sandbox::*;
use std::os::unix::fs::MetadataExt;

const GROUP: &str = "239.192.7.7";
const PORT: u16 = 7707;

#[test]
fn a_local_simulation_listens_nowhere() {
    let lab = needs_cluster!();
    lab.hold(&["producer"]);
    let simulation = lab.spawn("simulate r --jobs 1 --intervals 0", &[]);
    lab.await_held(&["producer"]);
    assert_eq!(lab.sh("producer", "ss -Hltun"), "");
    lab.release(&["producer"]);
    simulation.finish().status(0);
}

#[test]
fn the_key_is_private_and_foreign_traffic_is_dropped() {
    let lab = needs_cluster!();
    lab.hold(&NODES);
    let simulation = lab.spawn(&format!("simulate r --on slurm --multicast-group {GROUP} --port {PORT}"), &[]);
    lab.await_held(&NODES);

    let job_dir = lab.job_dirs().remove(0);
    assert_eq!([&job_dir, &job_dir.join("key")].map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o600]);
    let script = lab.sh("producer", "scontrol write batch_script $(squeue -h -w n1 -o %i) -");
    assert_eq!(script.replace(job_dir.to_str().unwrap(), "DIR").replace(BINARY, "SIMUBOOST").trim_end(), SCRIPT);
    let node = lab.processes("n1", "--workers").remove(0).as_raw_nonzero();
    let environment = std::fs::read(format!("/proc/{node}/environ")).unwrap();
    let environment = String::from_utf8_lossy(&environment);
    assert!(environment.contains("AWS_ACCESS_KEY_ID") && !environment.contains("AWS_SECRET_ACCESS_KEY"));

    let garbage = format!(
        "import random, socket
random.seed(1)
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton('192.0.2.3'))
for size in [*range(1, 99), 1472, 65000]:
    udp.sendto(random.randbytes(size), ('{GROUP}', {PORT}))
for size in (64, 64, 64, 65, 5000):
    with socket.create_connection(('{PRODUCER}', {PORT})) as tcp:
        tcp.sendall(random.randbytes(size))
        try:
            assert tcp.recv(1) == b''
        except ConnectionResetError:
            pass"
    );
    Outcome::of(lab.on("store").args(["python3", "-c", &garbage])).status(0);
    lab.release(&NODES);
    let simulation = simulation.finish().status(0).json();
    lab.assert_local(&simulation);
    assert_eq!(simulation["cluster"]["foreign_connections"], 5);
    assert_eq!(sum_of_nodes(&simulation, "foreign_datagrams"), 300);
    lab.await_cleanup();
}

const SCRIPT: &str = "#!/bin/sh\nexec 'SIMUBOOST' node --workers 1 'DIR/key' >>'DIR'/\"$SLURM_JOB_ID\".log 2>&1";
