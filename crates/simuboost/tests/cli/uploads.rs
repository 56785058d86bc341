//! A central store that is away, and copies that are killed: nothing is lost, and nothing is left behind.

use crate::sandbox::*;

const RECORDING: &str = "--memory 32M --interval 20ms --disk boot.img --keep-last 2 -o r --store away/s";

/// Has an endless guest in `boot.img`. Nothing can be written below `away` until the directory `back` exists.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile(&source("boot_sector.s"), "boot.o", "-c -Wa,--defsym,ROUNDS=0");
    sandbox.sh("objcopy -O binary -j .text boot.o boot.img; truncate -s 1M boot.img; ln -s back away");
    sandbox
}

fn checkpoints(sandbox: &Sandbox, run: &str) -> Vec<u64> {
    items(&sandbox.json("list", &[run]), "checkpoints").iter().map(|checkpoint| number(&checkpoint["index"])).collect()
}

#[track_caller]
fn assert_store_has_all(sandbox: &Sandbox) {
    let newest = checkpoints(sandbox, "r").pop().unwrap();
    assert!(newest >= 6);
    assert_eq!(checkpoints(sandbox, "away/s"), Vec::from_iter(0..=newest));
    assert_eq!(sandbox.json("verify away/s", &[])["ok"], true);
}

#[test]
fn a_run_that_was_simulated_keeps_what_its_store_lacks() {
    needs_x86_64!();
    let sandbox = sandbox();
    let run = sandbox.spawn(sandbox.command(&format!("run -a count {RECORDING}"), &[]));
    run.end_after("r", 6).status(1).says(&["the upload is held up", "the run is safe"]);
    sandbox.sh("grep -Eq '\"complete\": ?true' r/results/*/simulation.json; mkdir back");
    sandbox.json("copy r away/s", &[]);
    assert_store_has_all(&sandbox);
}

#[test]
fn a_simulation_beside_a_recording_releases_nothing_that_the_store_lacks() {
    needs_x86_64!();
    let sandbox = sandbox();
    let mut recorder = sandbox.spawn(sandbox.command(&format!("record {RECORDING}"), &[]));
    recorder.await_checkpoint("r", 6);
    assert_exact(&sandbox.json("simulate r --intervals 0", &[]), 1);
    assert_eq!(sandbox.json("prune r --keep-last 1", &[])["in_use"], 0);
    recorder.end_after("r", 6).status(1).says(&["the run is safe"]);
    sandbox.sh("mkdir back");
    sandbox.json("copy r away/s", &[]);
    assert_store_has_all(&sandbox);
}

#[test]
fn a_store_that_comes_back_gets_all_and_retention_follows() {
    needs_x86_64!();
    let sandbox = sandbox();
    let mut recorder = sandbox.spawn(sandbox.command(&format!("record {RECORDING}"), &[]));
    recorder.await_checkpoint("r", 6);
    wait_for("the upload to fail", || sandbox.read("stderr").contains("held up").then_some(()));
    sandbox.sh("mkdir back");
    recorder.end_after("r", 6).status(0);
    assert_store_has_all(&sandbox);
    assert_eq!(checkpoints(&sandbox, "r").len(), 2);
}

#[test]
fn a_store_is_not_pruned_while_it_is_filled() {
    needs_x86_64!();
    let sandbox = sandbox();
    sandbox.sh("mkdir back");
    let recorder = sandbox.spawn(sandbox.command(&format!("record {RECORDING}"), &[]));
    wait_for("the upload", || sandbox.path("back/s/checkpoints/00000002.json").exists().then_some(()));
    // This is the lock that a prune waits a minute for.
    let header = std::fs::File::open(sandbox.path("back/s/store.json")).unwrap();
    assert!(matches!(header.try_lock(), Err(std::fs::TryLockError::WouldBlock)));
    recorder.end_after("r", 6).status(0);
    header.try_lock().unwrap();
}

#[test]
fn a_run_that_lost_a_checkpoint_before_its_upload_is_not_called_safe() {
    needs_x86_64!();
    let sandbox = sandbox();
    let mut recorder = sandbox.spawn(sandbox.command(&format!("record {RECORDING}"), &[]));
    recorder.await_checkpoint("r", 6);
    sandbox.sh("rm r/checkpoints/00000003.json");
    let outcome = recorder.end_after("r", 6).status(1).says(&["from 3 on", "before they reached"]);
    assert!(!outcome.stderr.contains("safe"), "{}", outcome.stderr);
}

#[test]
fn a_copy_removes_what_a_killed_one_left() {
    needs_x86_64!();
    let sandbox = sandbox();
    let recorder = sandbox.spawn(sandbox.command("record --memory 32M --interval 20ms --disk boot.img -o r", &[]));
    recorder.end_after("r", 2).status(0);
    // The kernel kills the copy in the middle of the first file that is larger than this.
    let killed = Outcome::of(sandbox.program("prlimit").args(["--fsize=8192", "--core=0", BINARY, "copy", "r", "c"]));
    assert_eq!(killed.code, None, "{}", killed.stderr);
    assert_ne!(sandbox.sh("find c -name '.copying-*'"), "");
    sandbox.json("copy r c", &[]);
    assert_eq!(sandbox.sh("find c -name '.copying-*'"), "");
    assert_eq!(sandbox.json("verify c", &[])["ok"], true);
}
