//! Runs in S3 and in a shared directory.

use crate::lab::*;
use crate::sandbox::*;
use rustix::process::Signal;

/// Nodes got nothing from the producer but orders and small files.
#[track_caller]
fn assert_read_from_store(simulation: &serde_json::Value) {
    let cluster = &simulation["cluster"];
    assert!(
        cluster["transport"] == "store" && cluster["served_bytes"] == 0 && cluster["pushed_bytes"] == 0,
        "{cluster}"
    );
    assert!(sum_of_nodes(simulation, "fetched_bytes") > 0);
}

#[test]
fn a_run_in_s3_is_simulated_with_the_original_gone() {
    let scene = scene!();
    if !scene.has_s3() {
        return;
    }
    let url = "s3://runs/a b/ü+&%20";
    assert!(number(&scene.json("copy r", &[url])["files"]) > 20);
    assert_eq!(scene.json("copy r", &[url])["files"], 0);
    scene.sh("producer", "rm -r r");
    let simulation = scene.json(&format!("simulate --on slurm {ANALYSES}"), &[url]);
    scene.assert_local(&simulation);
    assert_read_from_store(&simulation);

    scene.sh("producer", "rm -r cache/runs");
    assert_exact(&scene.json("simulate --intervals 3..5 --jobs 1", &[url]), 2);
    assert!(items(&scene.json("list", &[url]), "checkpoints").len() > 5);
    assert!(number(&scene.json("export --ram ram", &[url, "3"])["ram"]["bytes"]) > 0);
    assert_eq!(scene.json("restore --duration 200ms", &[url, "3"])["guest_failed"], false);
    scene.simuboost("repair", &[url]).status(2).says(&["simuboost copy"]);
}

#[test]
fn a_run_comes_back_from_s3_unchanged() {
    let scene = scene!();
    if !scene.has_s3() {
        return;
    }
    // One file that goes in several parts, and more files than one listing has.
    let results = scene.json("simulate r --intervals 0", &[])["output_dir"].as_str().unwrap().to_owned();
    scene.sh(
        "producer",
        &format!("cd '{results}'; head -c 33M /dev/urandom >large; mkdir many; cd many; touch $(seq 1001)"),
    );
    scene.json("copy r s3://runs/round-trip", &[]);
    scene.json("copy s3://runs/round-trip back", &[]);
    scene.sh("producer", "diff -r -x '*.last' r back");
    assert_eq!(scene.json("verify back", &[])["ok"], true);

    let fails = |words: &str, says: &[&str]| scene.simuboost(words, &[]).status(1).says(says);
    fails("copy r s3://absent/r", &["s3://absent/r", "NoSuchBucket"]);
    fails("simulate s3://runs/absent", &["s3://runs/absent is no run"]);
    fails("AWS_SECRET_ACCESS_KEY=wrong copy r s3://runs/r", &["SignatureDoesNotMatch"]);
    fails("AWS_ACCESS_KEY_ID= copy r s3://runs/r", &["no S3 credentials"]);
    fails("AWS_CA_BUNDLE=/dev/null copy r s3://runs/r", &["certificate"]);
    fails("record -o own --store s3://runs/round-trip -- true", &["never overwritten"]);
    assert!(!scene.work("own").exists());
}

#[test]
fn a_store_that_stands_still_does_not_stall_the_recorder_or_lose_to_retention() {
    let scene = scene!();
    if !scene.has_s3() {
        return;
    }
    let words = "record --memory 128M --interval 80ms --duration 2s --keep-last 2 -o s3://runs/stalled";
    let mut recorder = scene.spawn_plain(words, &WORKLOAD);
    let working_copy = || scene.sh("producer", "find cache/runs -name run.json -printf %h 2>/dev/null || true");
    let dir = wait_for("the recording to begin", || Some(working_copy()).filter(|dir| !dir.is_empty()));
    scene.signal("store", "minio", Signal::STOP);
    let listing = wait_for("the recording to end", || {
        Some(scene.simuboost("list", &[&dir]).json()).filter(|listing| listing["ending"] == "duration")
    });
    let stalled = recorder.child.try_wait().unwrap().is_none() && !scene.path("s3/runs/stalled/checkpoints").exists();
    scene.signal("store", "minio", Signal::CONT);
    assert!(stalled);
    recorder.finish().status(0);
    assert_eq!(scene.sh("producer", "find cache/runs -name '*.pack' -o -name root.img"), "");
    let recorded = number(&items(&listing, "checkpoints").last().unwrap()["index"]) + 1;
    assert!(recorded > 4);
    assert_eq!(scene.json("copy s3://runs/stalled back", &[])["checkpoints"], recorded);
    assert_eq!(scene.json("verify back", &[])["ok"], true);
}

#[test]
fn nodes_read_a_shared_directory_that_is_filled_while_recording() {
    let scene = scene!();
    let store = scene.path("shared/filled").display().to_string();
    let words = format!("run --on slurm {RECORDING} {ANALYSES} -o own --store");
    let simulation = scene.json(&words, &[&[&*store], &WORKLOAD[..]].concat());
    assert_read_from_store(&simulation);
    assert_eq!(scene.json("verify", &[&store])["ok"], true);
    scene.assert_local_of(&store, &simulation);

    let words = "simulate r --on slurm --jobs 1 --transport store";
    scene.simuboost(words, &[]).status(1).says(&["is refused", "r/store.json"]);
}

#[test]
fn nodes_and_stores_get_a_base_image_that_only_the_producer_has() {
    let scene = scene!();
    let boot_sector = source("boot_sector.s");
    scene.sh(
        "producer",
        &format!(
            "cc -c -o boot.o '{}'; objcopy -O binary -j .text boot.o boot.img; truncate -s 3M boot.img
             qemu-img create -q -f qcow2 -b boot.img -F raw top.qcow2",
            boot_sector.display()
        ),
    );
    scene.json("record --memory 32M --interval 100ms --disk top.qcow2 -o own", &[]);
    let local = scene.json("simulate own -a count", &[]);
    assert_eq!(
        scene.json("simulate own -a count --on slurm --jobs 1 --transport pull", &[])["results"],
        local["results"]
    );
    let store = scene.path("shared/disk-guest").display().to_string();
    scene.json("copy own", &[&store]);
    scene.sh("producer", "rm -r own top.qcow2 boot.img");
    let simulation = scene.json("simulate -a count --on slurm --transport store", &[&store]);
    assert_eq!(simulation["results"], local["results"]);
    assert_read_from_store(&simulation);

    scene.sh("producer", &format!("printf x | dd of='{store}/image/00000000' bs=1 seek=9 conv=notrunc status=none"));
    scene.simuboost("simulate --intervals 0", &[&store]).status(1).says(&["image/00000000", "does not match its hash"]);
}

#[test]
fn rolling_retention_takes_nothing_from_nodes_or_the_store() {
    let scene = scene!();
    let store = scene.path("shared/whole").display().to_string();
    let words = format!("run --on slurm --transport pull --keep-last 2 {RECORDING} {ANALYSES} -o own --store");
    let simulation = scene.json(&words, &[&[&*store], &WORKLOAD[..]].concat());
    assert!(number(&items(&scene.json("list own", &[]), "checkpoints")[0]["index"]) > 0);
    assert_eq!(scene.json("verify", &[&store])["ok"], true);
    scene.assert_local_of(&store, &simulation);
}
