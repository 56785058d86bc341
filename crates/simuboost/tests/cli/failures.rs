//! Interruptions, deaths, full disks and damage: no hang, no stray process, and nothing lost that was listed.

use crate::sandbox::*;
use rustix::process::{Pid, Signal, kill_process};
use std::fs;

fn endless<'a>(sandbox: &'a Sandbox, verb: &str) -> Background<'a> {
    let running = sandbox
        .spawn(sandbox.command(&format!("{verb} --json --memory 128M --interval 200ms -o r -- sh -c"), &[DISK_LOAD]));
    wait_for("checkpoints of a run that is being recorded", || (sandbox.checkpoints("r") >= 4).then_some(()));
    running
}

fn assert_ended(processes: &[Pid]) {
    assert!(!processes.is_empty());
    for pid in processes {
        let alive = || fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).is_ok_and(|words| !words.is_empty());
        wait_for("QEMU to end", || (!alive()).then_some(()));
    }
}

#[test]
fn ctrl_c_leaves_a_run_whose_simulation_resumes() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let run = endless(&sandbox, "run -a count");
    wait_for("a verified interval", || {
        sandbox.path("r/results/001-count/000000-000001/interval.json").exists().then_some(())
    });
    let processes = [run.qemus("record"), run.qemus("replay")].concat();
    run.signal(Signal::INT);
    let interrupted = run.finish().status(1).json();
    assert_ended(&processes);
    assert_eq!((&interrupted["ending"], &interrupted["complete"]), (&"interrupted".into(), &false.into()));
    assert_eq!(interrupted["results"], serde_json::json!({}));

    let resumed = sandbox.json("simulate r -a count", &[]);
    assert_exact(&resumed, 4);
    let intervals = items(&resumed, "intervals");
    assert!(intervals[0]["resumed"] == true && intervals.last().unwrap()["resumed"] == false);
    assert_eq!(resumed["results"], sandbox.json("simulate r -a count --serial", &[])["results"]);
}

#[test]
fn a_hangup_does_not_end_a_recording_under_nohup() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let mut command = sandbox.program("nohup");
    command.arg(BINARY).args("record --json --memory 128M --interval 100ms -o r -- sleep 999".split(' '));
    let mut record = sandbox.spawn(command);
    record.await_checkpoint("r", 0);
    record.signal(Signal::HUP);
    let later = sandbox.checkpoints("r") as u64 + 2;
    assert_eq!(record.end_after("r", later).status(0).json()["ending"], "detached");
}

#[test]
fn a_killed_supervisor_takes_its_qemus_along() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let run = endless(&sandbox, "run");
    let processes = [run.qemus("record"), run.qemus("replay")].concat();
    let listed = sandbox.checkpoints("r");
    run.signal(Signal::KILL);
    run.finish();
    assert_ended(&processes);
    assert_eq!(sandbox.json("list r", &[])["ending"], "unfinished");
    assert_exact(&sandbox.json("verify r --replay", &[]), listed - 1);
}

#[test]
fn dead_and_hung_qemus_are_reported_or_retried() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let record = endless(&sandbox, "record");
    kill_process(record.qemus("record")[0], Signal::KILL).unwrap();
    record.finish().status(1).says(&["QEMU ended unexpectedly", "SIGKILL", "remain usable"]);

    // The plugin holds the replay in the middle of its interval, so that it cannot end before the signal comes.
    sandbox.compile(&source("hold.c"), "hold.so", "-shared -fPIC");
    let plugin = format!("hold.so,dir={}", sandbox.path("").display());
    for (signal, cause) in [(Signal::KILL, "SIGKILL"), (Signal::STOP, "no progress")] {
        sandbox.sh("rm -f held; touch hold");
        let words = "simulate r --json --serial -a cache --intervals 0..3 --stall-timeout 5s --plugin";
        let simulate = sandbox.spawn(sandbox.command(words, &[&plugin]));
        wait_for("the replay to be held", || sandbox.path("held").exists().then_some(()));
        let worker = simulate.qemus("replay")[0];
        kill_process(worker, signal).unwrap();
        fs::remove_file(sandbox.path("hold")).unwrap();
        let simulation = simulate.finish().status(0).says(&[cause, "tried again"]).json();
        assert_eq!(items(&simulation, "intervals")[0]["attempts"], 2);
        assert_ended(&[worker]);
    }
}

#[test]
fn the_next_checkpoint_holds_the_pages_of_one_that_failed() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let script = "while :; do head -c 100k /dev/urandom >> f; sync; sleep 0.1; done";
    let record =
        sandbox.spawn(sandbox.command("record --json --memory 128M --interval 700ms -o r -- sh -c", &[script]));
    wait_for("checkpoints", || (sandbox.checkpoints("r") >= 2).then_some(()));
    // The packs get written, and then the manifest cannot be.
    sandbox.sh("mv r/checkpoints away");
    wait_for("the failure", || sandbox.read("stderr").contains("was not stored").then_some(()));
    fs::rename(sandbox.path("away"), sandbox.path("r/checkpoints")).unwrap();
    let before = sandbox.checkpoints("r");
    wait_for("more checkpoints", || (sandbox.checkpoints("r") > before).then_some(()));
    record.signal(Signal::TERM);
    record.finish().status(1);
    assert_exact(&sandbox.json("verify r --replay", &[]), before);
}

#[test]
fn a_full_disk_ends_the_recording_and_keeps_its_checkpoints() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    if Outcome::of(sandbox.program("unshare").args(["-rm", "mount", "-t", "tmpfs", "none", "."])).code != Some(0) {
        return skip("cannot mount a small filesystem in a namespace");
    }
    let script = "mkdir small; mount -t tmpfs -o size=300M none small
        \"$0\" record --memory 128M --interval 200ms -o small/r -- sh -c 'while :; do head -c 4194304 /dev/urandom > /dev/shm/x; done' &
        until [ \"$(ls small/r/checkpoints 2>/dev/null | wc -l)\" -gt 3 ]; do sleep 0.1; done
        cat /dev/zero > small/filler 2>/dev/null; wait $!; echo status $? >&2
        \"$0\" verify --json --replay small/r";
    let outcome = Outcome::of(sandbox.program("unshare").args(["-rm", "sh", "-c", script, BINARY]));
    assert_exact(&outcome.status(0).says(&["No space left", "remain usable", "status 1"]).json(), 2);
}

#[test]
fn damage_is_named_and_never_hangs_a_replay() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.json("record --isolate --memory 128M -o whole -- true", &[]);
    let pack = sandbox.sh("cd whole; ls -S packs/* | head -1");
    for file in ["kernel", "initrd", "root.img", pack.trim()] {
        sandbox.sh(&format!(
            "rm -rf r; cp -r whole r; yes damage | dd of=r/{file} bs=1k seek=1 count=1000 conv=notrunc iflag=fullblock"
        ));
        sandbox.simuboost("verify r", &[]).status(1).says(&[file, "damaged"]);
    }
    // The fault handler meets the damaged pack while the guest waits for the page.
    sandbox.sh(&format!("yes damage | dd of=r/{} bs=1M count=6 conv=notrunc iflag=fullblock", pack.trim()));
    sandbox.simuboost("simulate r", &[]).status(1).says(&[pack.trim()]);
    sandbox.sh("sed -i 's/\"shift\": 3/\"shift\": 4/' whole/run.json");
    sandbox.simuboost("verify whole", &[]).status(1).says(&["run.json"]);
}
