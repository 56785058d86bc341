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
    let lab = needs_cluster!();
    if !lab.has_s3() {
        return;
    }
    let url = "s3://runs/a b/ü+&%20";
    assert!(number(&lab.json("copy r", &[url])["files"]) > 20);
    assert_eq!(lab.json("copy r", &[url])["files"], 0);
    lab.sh("producer", "rm -r r");
    let simulation = lab.json(&format!("simulate --on slurm {ANALYSES}"), &[url]);
    lab.assert_local(&simulation);
    assert_read_from_store(&simulation);

    lab.sh("producer", "rm -r cache/runs");
    assert_exact(&lab.json("simulate --intervals 3..5 --jobs 1", &[url]), 2);
    assert!(items(&lab.json("list", &[url]), "checkpoints").len() > 5);
    assert!(number(&lab.json("export --ram ram", &[url, "3"])["ram"]["bytes"]) > 0);
    assert_eq!(lab.json("restore --duration 200ms", &[url, "3"])["guest_failed"], false);
    lab.simuboost("repair", &[url]).status(2).says(&["simuboost copy"]);
}

#[test]
fn a_run_comes_back_from_s3_unchanged() {
    let lab = needs_cluster!();
    if !lab.has_s3() {
        return;
    }
    // One file that goes in several parts, and more files than one listing has.
    let results = lab.json("simulate r --intervals 0", &[])["output_dir"].as_str().unwrap().to_owned();
    lab.sh(
        "producer",
        &format!("cd '{results}'; head -c 33M /dev/urandom >large; mkdir many; cd many; touch $(seq 1001)"),
    );
    // A copy that was killed in the middle of that file has left an unfinished upload.
    let large = format!("round-trip/results/{}/large", results.rsplit('/').next().unwrap());
    let s3 = |method: &str, path: &str| {
        let signing = r#"--aws-sigv4 aws:amz:us-east-1:s3 --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY""#;
        let curl =
            format!(r#"curl -sSf --cacert "$AWS_CA_BUNDLE" -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' {signing}"#);
        lab.sh("producer", &format!(r#"{curl} -X {method} "$AWS_ENDPOINT_URL/runs/{path}""#))
    };
    let unfinished = || s3("GET", &format!("?prefix={}&uploads=", large.replace('/', "%2F"))).contains("<Upload>");
    s3("POST", &format!("{large}?uploads="));
    assert!(unfinished());
    lab.json("copy r s3://runs/round-trip", &[]);
    assert!(!unfinished());
    lab.json("copy s3://runs/round-trip back", &[]);
    lab.sh("producer", "diff -r -x '*.last' r back");
    assert_eq!(lab.json("verify back", &[])["ok"], true);

    let fails = |words: &str, says: &[&str]| lab.simuboost(words, &[]).status(1).says(says);
    fails("copy r s3://absent/r", &["s3://absent/r", "NoSuchBucket"]);
    fails("simulate s3://runs/absent", &["s3://runs/absent is no run"]);
    fails("AWS_SECRET_ACCESS_KEY=wrong copy r s3://runs/r", &["SignatureDoesNotMatch"]);
    fails("AWS_ACCESS_KEY_ID= copy r s3://runs/r", &["no S3 credentials"]);
    fails("AWS_CA_BUNDLE=/dev/null copy r s3://runs/r", &["certificate"]);
    fails("record -o own --store s3://runs/round-trip -- true", &["never overwritten"]);
    assert!(!lab.work("own").exists());
}

#[test]
fn keys_that_the_server_refuses_are_renewed() {
    let lab = needs_cluster!();
    if !lab.has_s3() {
        return;
    }
    lab.sh(
        "producer",
        r#"keys() { printf '{"Version": 1, "AccessKeyId": "%s", "SecretAccessKey": "%s"}' $1 "$AWS_SECRET_ACCESS_KEY"; }
           keys expired >keys; keys "$AWS_ACCESS_KEY_ID" >renewed
           printf '[default]\ncredential_process = cat keys; cp renewed keys\n' >config"#,
    );
    let copy = lab.simuboost("AWS_ACCESS_KEY_ID= AWS_CONFIG_FILE=config copy -v r s3://runs/renewed", &[]);
    copy.status(0).says(&["renewing the S3 keys"]);
    assert_eq!(lab.json("copy r s3://runs/renewed", &[])["files"], 0);
    let expired = lab.simuboost("AWS_ACCESS_KEY_ID=expired copy r s3://runs/renewed", &[]);
    expired.status(1).says(&["InvalidAccessKeyId", "credential_process"]);
}

#[test]
fn a_store_that_stands_still_does_not_stall_the_recorder_or_lose_to_retention() {
    let lab = needs_cluster!();
    if !lab.has_s3() {
        return;
    }
    let words = format!("record {ENDLESS_RECORDING} --keep-last 2 -o s3://runs/stalled");
    let mut recorder = lab.spawn_plain(&words, &WORKLOAD);
    let working_copy = || lab.sh("producer", "find cache/runs -name run.json -printf %h 2>/dev/null || true");
    let dir = wait_for("the recording to begin", || Some(working_copy()).filter(|dir| !dir.is_empty()));
    lab.signal("store", "minio", Signal::STOP);
    lab.end_recording(&dir);
    let listing = lab.json("list", &[&dir]);
    let stalled = recorder.child.try_wait().unwrap().is_none() && !lab.path("s3/runs/stalled/checkpoints").exists();
    lab.signal("store", "minio", Signal::CONT);
    assert!(stalled);
    recorder.finish().status(0);
    assert_eq!(lab.sh("producer", "find cache/runs -name '*.pack' -o -name root.img"), "");
    let recorded = number(&items(&listing, "checkpoints").last().unwrap()["index"]) + 1;
    assert!(recorded > INTERVALS);
    assert_eq!(lab.json("copy s3://runs/stalled back", &[])["checkpoints"], recorded);
    assert_eq!(lab.json("verify back", &[])["ok"], true);
}

#[test]
fn nodes_read_a_shared_directory_that_is_filled_while_recording() {
    let lab = needs_cluster!();
    let store = lab.path("shared/filled").display().to_string();
    let words = format!("run --on slurm {ENDLESS_RECORDING} {ANALYSES} -o own --store");
    let run = lab.spawn_plain(&words, &[&[&*store], &WORKLOAD[..]].concat());
    lab.end_recording("own");
    let simulation = run.finish().status(0).json();
    assert_read_from_store(&simulation);
    assert_eq!(lab.json("verify", &[&store])["ok"], true);
    lab.assert_local_of(&store, &simulation);

    let words = "simulate r --on slurm --jobs 1 --transport store";
    lab.simuboost(words, &[]).status(1).says(&["is refused", "r/store.json"]);
}

#[test]
fn nodes_and_stores_get_a_base_image_that_only_the_producer_has() {
    let lab = needs_cluster!();
    let boot_sector = source("boot_sector.s");
    lab.sh(
        "producer",
        &format!(
            "cc -c -o boot.o '{}'; objcopy -O binary -j .text boot.o boot.img; truncate -s 3M boot.img
             qemu-img create -q -f qcow2 -b boot.img -F raw top.qcow2",
            boot_sector.display()
        ),
    );
    lab.json("record --memory 32M --interval 100ms --disk top.qcow2 -o own", &[]);
    let local = lab.json("simulate own -a count", &[]);
    assert_eq!(
        lab.json("simulate own -a count --on slurm --jobs 1 --transport pull", &[])["results"],
        local["results"]
    );
    let store = lab.path("shared/disk-guest").display().to_string();
    lab.json("copy own", &[&store]);
    lab.sh("producer", "rm -r own top.qcow2 boot.img");
    let simulation = lab.json("simulate -a count --on slurm --transport store", &[&store]);
    assert_eq!(simulation["results"], local["results"]);
    assert_read_from_store(&simulation);

    lab.sh("producer", &format!("printf x | dd of='{store}/image/00000000' bs=1 seek=9 conv=notrunc status=none"));
    lab.simuboost("simulate --intervals 0", &[&store]).status(1).says(&["image/00000000", "does not match its hash"]);
}

#[test]
fn rolling_retention_takes_nothing_from_nodes_or_the_store() {
    let lab = needs_cluster!();
    let store = lab.path("shared/whole").display().to_string();
    let words = format!("run --on slurm --transport pull --keep-last 2 {ENDLESS_RECORDING} {ANALYSES} -o own --store");
    let run = lab.spawn_plain(&words, &[&[&*store], &WORKLOAD[..]].concat());
    lab.end_recording("own");
    let simulation = run.finish().status(0).json();
    assert!(number(&items(&lab.json("list own", &[]), "checkpoints")[0]["index"]) > 0);
    assert_eq!(lab.json("verify", &[&store])["ok"], true);
    lab.assert_local_of(&store, &simulation);
}
