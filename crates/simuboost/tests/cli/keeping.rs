//! Pruning, repairing and surviving faults, with a guest that is one boot sector.

use crate::sandbox::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::path::Path;

pub const CHURN: &str = "--memory 16M --disk churn.img --interval 30ms -o r";

fn bench() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench"))
}

/// Leaves `churn.img`, which changes RAM and disk for ever.
pub fn churn() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile(&bench().join("programs/churn.s"), "churn.o", "-c");
    sandbox.sh("objcopy -O binary -j .text churn.o churn.img; truncate -s 1M churn.img");
    sandbox
}

pub fn indices(listing: &Value) -> Vec<u64> {
    items(listing, "checkpoints").iter().map(|checkpoint| checkpoint["index"].as_u64().unwrap()).collect()
}

/// Waits until the guest has written to its disk before `count` of the checkpoints that are listed.
fn await_churn(sandbox: &Sandbox, count: usize) {
    wait_for("checkpoints after the boot", || {
        let listing = Some(sandbox.simuboost("list r --json", &[])).filter(|listing| listing.code == Some(0))?.json();
        let written = items(&listing, "checkpoints").iter().filter(|checkpoint| checkpoint["dirty_disk_bytes"] != 0);
        (written.count() >= count).then_some(())
    });
}

/// Records `r`, and gives its last checkpoint.
pub fn recorded(sandbox: &Sandbox, count: usize) -> u64 {
    let record = sandbox.spawn(sandbox.command(&format!("record --json {CHURN}"), &[]));
    await_churn(sandbox, count);
    record.signal(Signal::TERM);
    *indices(&record.finish().json()).last().unwrap()
}

/// Leaves the program `held-qemu`, whose replays make the file `held` and then wait until the file `hold` is removed.
fn hold_replays(sandbox: &Sandbox) {
    let script = format!(
        r#"#!/bin/sh
           case $* in *rr=replay*) (unset LD_PRELOAD; cd '{}'; : >held; while [ -e hold ]; do sleep 0.02; done) ;; esac
           exec qemu-system-x86_64 "$@""#,
        sandbox.path("").display()
    );
    std::fs::write(sandbox.path("held-qemu"), script).unwrap();
    sandbox.sh("chmod +x held-qemu; touch hold");
}

fn bytes_on_disk(sandbox: &Sandbox) -> u64 {
    sandbox.sh("cat r/store.json r/packs/* r/checkpoints/* | wc -c").trim().parse().unwrap()
}

#[test]
fn prune_by_count_age_and_size_frees_space_and_leaves_a_run_that_replays() {
    needs_x86_64!();
    let sandbox = churn();
    let last = recorded(&sandbox, 24);
    sandbox.json(&format!("export r {last} --ram ram --disk disk"), &[]);
    sandbox.simuboost("prune r", &[]).status(2).says(&["--keep-last"]);
    sandbox.simuboost("prune r --keep-last 0", &[]).status(2);
    sandbox.simuboost("prune . --keep-last 1", &[]).status(1).says(&["not a run"]);

    let prune = |policy: &str| {
        let (files, before) = (sandbox.sh("ls -lR r"), bytes_on_disk(&sandbox));
        let foreseen = sandbox.json(&format!("prune r --dry-run {policy}"), &[]);
        assert_eq!(sandbox.sh("ls -lR r"), files);
        let (pruned, after) = (sandbox.json(&format!("prune r {policy}"), &[]), bytes_on_disk(&sandbox));
        assert!(after < before && pruned["bytes_before"] == before && pruned["bytes_after"] == after, "{pruned}");
        assert!(foreseen["bytes_after"].as_u64().unwrap().abs_diff(after) < after / 5, "{foreseen} {pruned}");
        let listing = sandbox.json("list r", &[]);
        assert!(pruned["kept"] == json!(indices(&listing)) && listing["stored_bytes"] == after);
        (foreseen, pruned, listing)
    };
    let (foreseen, pruned, listing) = prune("--keep-last 20");
    assert_eq!(indices(&listing), Vec::from_iter(last - 19..=last));
    assert_eq!(foreseen["removed"], pruned["removed"]);

    let seconds: Vec<_> = items(&listing, "checkpoints").iter().map(|cut| cut["seconds"].as_f64().unwrap()).collect();
    let span = seconds[19] - f64::midpoint(seconds[4], seconds[5]);
    assert_eq!(indices(&prune(&format!("--keep-last 2 --keep-within {span}s")).2), Vec::from_iter(last - 14..=last));

    let limit = sandbox.json("prune r --dry-run --keep-last 8", &[])["bytes_after"].as_u64().unwrap();
    let kept = indices(&prune(&format!("--keep-last 12 --max-size {limit}B")).2);
    assert!(bytes_on_disk(&sandbox) <= limit && (2..12).contains(&kept.len()), "{kept:?}");

    assert_exact(&sandbox.json("verify r --replay", &[]), kept.len() - 1);
    sandbox.json("simulate r -a count", &[]);
    sandbox.json("report r", &[]);
    sandbox.simuboost("export r 0 --ram x", &[]).status(2).says(&[&format!("has {} to {last}", kept[0])]);
    sandbox
        .simuboost("prune r --max-size 1B", &[])
        .status(0)
        .says(&[&format!("kept checkpoint {last},"), "always stays"]);
    sandbox.json(&format!("export r {last} --ram ram2 --disk disk2"), &[]);
    sandbox.sh("cmp ram ram2; cmp disk disk2");
}

#[test]
fn prune_removes_nothing_from_under_a_simulation_or_an_export() {
    needs_x86_64!();
    let sandbox = churn();
    let last = recorded(&sandbox, 6);
    let assert_in_use = || {
        let pruned = sandbox.json("prune r --keep-last 1", &[]);
        assert!(pruned["in_use"] == 0 && pruned["removed"] == json!([]), "{pruned}");
    };
    hold_replays(&sandbox);
    let simulate = sandbox.spawn(sandbox.command("simulate r --json -a count --jobs 1 --qemu ./held-qemu", &[]));
    wait_for("a replay", || sandbox.path("held").exists().then_some(()));
    assert_in_use();
    sandbox.sh("rm hold");
    assert_exact(&simulate.finish().status(0).json(), last.try_into().unwrap());

    sandbox.sh("mkfifo pipe");
    let export = sandbox.spawn(sandbox.command("export r 1 --ram pipe", &[]));
    let mut pipe = std::fs::File::open(sandbox.path("pipe")).unwrap();
    assert_in_use();
    assert_eq!(std::io::copy(&mut pipe, &mut std::io::sink()).unwrap(), 16 << 20);
    export.finish().status(0);
    assert_eq!(sandbox.json("prune r --keep-last 1", &[])["kept"], json!([last]));
}

#[test]
fn no_prune_takes_an_interval_that_awaits_simulation() {
    needs_x86_64!();
    for (policy, from_outside) in [("--keep-last 2", false), ("", true)] {
        let sandbox = churn();
        // Holding the only worker makes the simulation fall behind.
        hold_replays(&sandbox);
        let words = format!("run --json -a count --jobs 1 --qemu ./held-qemu {CHURN} {policy}");
        let mut run = sandbox.spawn(sandbox.command(&words, &[]));
        run.await_checkpoint("r", 8);
        if from_outside {
            assert_eq!(sandbox.json("prune r --keep-last 1", &[])["in_use"], 0);
        }
        assert_eq!(indices(&sandbox.json("list r", &[]))[0], 0);
        sandbox.sh("rm hold");
        run.await_checkpoint("r", 16);
        sandbox.json("control r end", &[]);
        while from_outside && run.child.try_wait().unwrap().is_none() {
            sandbox.json("prune r --keep-last 1", &[]);
        }
        let run = run.finish().status(0).json();
        let kept = indices(&run);
        assert_exact(&run, (*kept.last().unwrap()).try_into().unwrap());
        assert!(from_outside || kept.len() == 2, "{kept:?}");
        sandbox.json("verify r", &[]);
    }
}

#[test]
fn a_recording_goes_on_beside_a_prune_and_refuses_a_repair() {
    needs_x86_64!();
    let sandbox = churn();
    let record = sandbox.spawn(sandbox.command(&format!("record --json {CHURN}"), &[]));
    for _ in 0..3 {
        await_churn(&sandbox, 6);
        let pruned = sandbox.json("prune r --keep-last 2", &[]);
        assert!(items(&pruned, "removed").len() >= 4, "{pruned}");
    }
    sandbox.simuboost("repair r", &[]).status(1).says(&["is being recorded"]);
    sandbox.simuboost(&format!("record {CHURN}"), &[]).status(1).says(&["already exists"]);
    await_churn(&sandbox, 5);
    record.signal(Signal::TERM);
    record.finish();
    assert_exact(&sandbox.json("verify r --replay", &[]), 4);
    assert_eq!(sandbox.sh("find r -perm /077 ! -name '*.log'"), "");
}

#[test]
fn a_rolling_size_limit_holds() {
    needs_x86_64!();
    let sandbox = churn();
    let record = sandbox.spawn(sandbox.command(&format!("record --json {CHURN} --max-size 2M"), &[]));
    wait_for("a first checkpoint", || (sandbox.checkpoints("r") > 0).then_some(()));
    wait_for("the limit to act", || (indices(&sandbox.json("list r", &[]))[0] > 20).then_some(()));
    record.signal(Signal::TERM);
    let listing = record.finish().json();
    assert!(bytes_on_disk(&sandbox) <= 2 << 20 && indices(&listing).len() > 1, "{listing}");
    sandbox.json("verify r", &[]);
}

#[test]
fn verify_names_files_and_checkpoints_and_repair_keeps_the_rest() {
    needs_x86_64!();
    let sandbox = churn();
    let last = recorded(&sandbox, 3);
    let pack = sandbox.sh("cd r; ls packs/* | head -1");
    sandbox.sh(&format!("truncate -s -1 r/{}; rm r/checkpoints/{last:08}.json", pack.trim()));
    let (manifest, rest) = (format!("{last:08}.json: it is missing (affects checkpoint {last})"), last - 1);
    sandbox.simuboost("verify r", &[]).status(1).says(&[pack.trim(), &format!("checkpoints 0 to {rest})"), &manifest]);
    sandbox.simuboost("prune r --keep-last 1", &[]).status(1).says(&[pack.trim()]);
    let verdict = format!("Lost checkpoint {last} and kept checkpoints 0 to {rest}.");
    sandbox.simuboost("repair r", &[]).status(0).says(&["rebuilt exactly", &verdict]);
    assert_exact(&sandbox.json("verify r --replay", &[]), rest.try_into().unwrap());
}

/// A seeded share of `make bench B=faults`.
#[test]
fn kills_power_loss_full_disks_and_damage_lose_nothing() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let mut command = sandbox.program("python3");
    let outcome = Outcome::of(command.arg(bench().join("faults.py")).arg("quick").env("SIMUBOOST", BINARY)).status(0);
    outcome.stderr.lines().filter_map(|line| line.strip_prefix("SKIPPED: ")).for_each(skip);
    let summary: Value = serde_json::from_str(outcome.stdout.lines().last().unwrap()).unwrap();
    assert!(
        summary["all_hold"] == true && items(&summary, "targets").len() >= 11,
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
}
