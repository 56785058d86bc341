//! The machines of one group on several hosts.

use crate::lab::*;
use crate::sandbox::*;
use crate::trio;
use rustix::process::Signal;
use std::io::Read;
use std::process::Stdio;

const TICKING: &str = "memory = '96M'\ncommand = 'while :; do echo tick; done'\n[machine.a]\n[machine.b]";

fn hosts_of(document: &serde_json::Value) -> Vec<&str> {
    items(document, "machines").iter().map(|machine| machine["host"].as_str().unwrap()).collect()
}

#[test]
fn three_guests_on_two_hosts_with_a_slow_link_restart_on_one() {
    let lab = needs_cluster!();
    if !trio::prepare(&lab.sandbox, &lab.work("")) {
        return;
    }
    let mut delay = lab.on("producer");
    delay.arg("python3").arg(source("../cluster/delay.py")).args(["5", "192.0.2.11", "192.0.2.12", "192.0.2.13"]);
    let mut delay = delay.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    delay.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
    let run = lab.work("g").display().to_string();
    let recorder = lab.spawn_plain(&format!("record {} --on slurm --nodes 2", trio::RECORDING), &[]);
    let cuts = trio::kill_under_load(&lab.sandbox, recorder, &run);
    assert!(cuts.iter().all(|cut| cut["pause_ms"].as_f64() > Some(10.0)), "a cut crosses the link twice");
    let listing = lab.json("list g", &[]);
    let hosts = hosts_of(&listing);
    assert!(hosts[0] == hosts[2] && hosts[0] != hosts[1], "{hosts:?}");
    assert!(lab.sh("producer", "cat g/machines/alpha/console.log").contains("mpi running"));
    wait_for("the orphaned jobs to end", || lab.sh("producer", "squeue -h").is_empty().then_some(()));

    let unused = NODES.into_iter().find(|node| !hosts.contains(node)).unwrap();
    let words = format!("restore g {} --network user --on slurm --nodes 1 --sbatch-arg=-w{unused}", cuts[9]["index"]);
    assert_eq!(hosts_of(&trio::assert_finishes(lab.simuboost(&words, &[]))), [unused; 3]);
    lab.await_cleanup();
    assert!(delay.wait().unwrap().success());
    trio::assert_all_restart_and_verify(&lab.sandbox, &run, &cuts, &qemus()[0]);
}

#[test]
fn a_host_that_dies_in_a_cut_is_named_and_leaves_the_last_checkpoint_whole() {
    let lab = needs_cluster!();
    std::fs::write(lab.work("c.toml"), TICKING).unwrap();
    let recorder = lab.spawn_plain("record --config c.toml --interval never --on slurm -o g", &[]);
    lab.await_message("[a] tick");
    assert_eq!(lab.json("control g checkpoint", &[])["checkpoint"], 1);
    let host = hosts_of(&lab.json("list g", &[]))[1].to_owned();
    lab.signal(&host, "rr=record", Signal::STOP);
    let mut control = lab.command("control g checkpoint", &[]).spawn().unwrap();
    await_standstill(&lab.work("g/machines/a/console.log"));
    let qemus = lab.processes(&host, "rr=record");
    lab.signal(&host, "--workers", Signal::KILL);
    // They may have ended with their parent.
    qemus.into_iter().for_each(|qemu| _ = rustix::process::kill_process(qemu, Signal::KILL));
    recorder.finish().status(1).says(&["after 2 checkpoints", &format!("host {host}, with b, is gone")]);
    assert!(!control.wait().unwrap().success());
    lab.await_cleanup();

    let simulation = lab.json("simulate g -a count --on slurm --jobs 2", &[]);
    assert_exact(&simulation, 2);
    assert_eq!(simulation["results"], lab.json("simulate g -a count", &[])["results"]);
}

#[test]
fn a_host_that_falls_silent_ends_its_group() {
    let lab = needs_cluster!();
    std::fs::write(lab.work("c.toml"), TICKING).unwrap();
    let words = "record --config c.toml --on slurm --nodes 1 --sbatch-arg=-wn2 --node-timeout 4s -o g";
    let recorder = lab.spawn_plain(words, &[]);
    lab.await_message("[b] tick");
    lab.drop_packets("producer", "ip saddr 192.0.2.12");
    recorder.finish().status(1).says(&["host n2, with a, b,"]);
    assert_eq!(lab.json("verify g", &[])["ok"], true);
    wait_for("the machines to end", || lab.processes("n2", "rr=record").is_empty().then_some(()));
}
