//! Every command's JSON keeps its released fields. The cluster's tests check those that only a cluster adds.

use super::fields::assert_released_fields;
use crate::keeping::{CHURN, churn};
use crate::sandbox::*;

/// Runs a command, and checks its document against one section of `fields.txt`.
#[track_caller]
fn check(sandbox: &Sandbox, section: &str, words: &str) {
    assert_released_fields(section, &sandbox.json(words, &[]));
}

#[test]
fn of_run_with_every_analysis() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let analyses = "-a count -a cache -a workingset:window=100k -a trace -a bbv:window=100k -a profile";
    let run = sandbox.json(&format!("run --memory 128M --interval never {analyses} -o r -- true"), &[]);
    assert_released_fields("listing", &run);
    assert_released_fields("simulation", &run);
    assert_released_fields("analyses", &run);
    check(&sandbox, "trace", "trace r --range 0..10 -o trace.txt");
    check(&sandbox, "restore", "restore r 0");
}

#[test]
fn of_the_commands_that_steer_read_and_keep_a_run() {
    needs_x86_64!();
    let sandbox = churn();
    let mut recorder = sandbox.spawn(sandbox.command(&format!("record --json {CHURN}"), &[]));
    recorder.await_checkpoint("r", 0);
    check(&sandbox, "control", "control r checkpoint named");
    // The guest's first writes put zeros over zeros, which would leave `diff` without a range.
    wait_for("the disk to change", || (sandbox.json("diff r 0 last", &[])["disk"]["pages"] != 0).then_some(()));
    assert_released_fields("listing", &recorder.end_after("r", 4).status(0).json());

    check(&sandbox, "listing", "list r");
    check(&sandbox, "named checkpoint", "list r");
    check(&sandbox, "simulation", "simulate r -a count");
    check(&sandbox, "plan of a run", "plan r");
    check(&sandbox, "verify", "verify r");
    check(&sandbox, "verify --replay", "verify r --replay");
    check(&sandbox, "export", "export r last --ram ram --disk disk --core core --dirty dirty");
    check(&sandbox, "diff", "diff r 0 last");
    check(&sandbox, "report", "report r");
    check(&sandbox, "copy", "copy r copy");
    check(&sandbox, "prune", "prune r --keep-last 2");

    sandbox.sh("rm copy/checkpoints/00000002.json");
    assert_released_fields("verify of a damaged run", &sandbox.simuboost("verify --json copy", &[]).status(1).json());
    check(&sandbox, "repair", "repair copy");
}

#[test]
fn of_a_group() {
    needs_x86_64!();
    let sandbox = churn();
    std::fs::write(sandbox.path("pair.toml"), "memory = '16M'\ndisk = 'churn.img'\n[machine.a]\n[machine.b]").unwrap();
    let run = sandbox.spawn(sandbox.command("run --json -a count --config pair.toml --interval 30ms -o g", &[]));
    assert_released_fields("group", &run.end_after("g", 1).status(0).json());
    check(&sandbox, "restore of a group", "restore g 1 --duration 50ms");
}

#[test]
fn of_an_estimate() {
    needs_x86_64!();
    let sandbox = churn();
    let recorder = sandbox.spawn(sandbox.command(&format!("record --mode fast --accel tcg {CHURN}"), &[]));
    recorder.end_after("r", 3).status(0);
    check(&sandbox, "estimate", "simulate r -a count --window 10K");
    check(&sandbox, "estimate of whole intervals", "simulate r -a count --intervals 1..3");
}

#[test]
fn of_the_commands_that_need_no_run() {
    let sandbox = Sandbox::new();
    check(&sandbox, "plan", "plan");
    check(&sandbox, "manual", "manual pages");
    assert_released_fields("doctor", &sandbox.simuboost("doctor --json", &[]).json());
    assert_released_fields("error", &sandbox.simuboost("list --json absent", &[]).status(1).json());
}
