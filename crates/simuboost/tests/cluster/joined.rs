//! Joined intervals of a fast recording: whoever searches for the landmarks, every later simulation uses what was found.

use crate::lab::*;
use crate::sandbox::*;
use serde_json::Value;

const RECORDING: &str = "--mode fast --accel tcg --memory 128M --interval 50ms";
const ANALYSES: &str = "-a count -a cache";
/// What `-v` logs after each search.
const SEARCHED: &str = "searched span=";

/// Records and simulates the run `own`. Its guest never ends, so that a busy machine does not make more intervals.
fn run(lab: &Lab, options: &str) -> Value {
    let words = format!("run {RECORDING} {ANALYSES} -o own {options}");
    let running = lab.spawn_plain(&words, &["--", "md5sum", "/dev/zero"]);
    lab.end_recording("own");
    running.finish().status(0).json()
}

/// Simulates `run` on the producer, which must give what `first` gave and search for nothing.
#[track_caller]
fn assert_repeats_without_a_search(lab: &Lab, run: &str, first: &Value) {
    let again = lab.simuboost(&format!("simulate -v --fresh {ANALYSES}"), &[run]).status(0);
    assert!(!again.stderr.contains(SEARCHED), "{}", again.stderr);
    assert_eq!(again.json()["results"], first["results"]);
    assert_eq!(again.json()["joined_fraction"], first["joined_fraction"]);
}

#[test]
fn nodes_join_intervals_and_the_producer_repeats_their_execution() {
    let lab = needs_cluster!();
    let first = run(&lab, "--on slurm --jobs 2");
    let intervals = items(&first, "intervals");
    assert!(intervals.len() >= 3 && intervals.iter().all(|interval| interval["node"].is_string()), "{intervals:?}");
    assert!(first["exact"] == false && first["joined_fraction"].as_f64().unwrap() >= 0.9, "{intervals:?}");
    assert!(number(&first["results"]["cache"]["l1d"]["misses"]) > 0);
    assert_repeats_without_a_search(&lab, "own", &first);

    // The nodes get the stored joins too, and so their logs show replays but no search.
    let shared = lab.path("shared/joined").display().to_string();
    let words = format!("simulate own -v --on slurm --jobs 2 --fresh {ANALYSES} --shared-dir");
    assert_eq!(lab.json(&words, &[&shared])["results"], first["results"]);
    let log = lab.sh("producer", &format!("cat '{shared}'/logs/*/*.log; rm -r '{shared}'"));
    assert!(log.contains("rr=replay") && !log.contains(SEARCHED), "{log}");

    lab.sh("producer", "rm own/results/joins/000000-000001.join");
    lab.simuboost("simulate own -v -a count --intervals 0", &[]).status(0).says(&[SEARCHED]);
}

#[test]
fn joins_go_with_a_run_to_s3_and_back() {
    let lab = needs_cluster!();
    if !lab.has_s3() {
        return;
    }
    let first = run(&lab, "--store s3://runs/joined");
    assert_repeats_without_a_search(&lab, "s3://runs/joined", &first);
    lab.json("copy s3://runs/joined back", &[]);
    lab.sh("producer", "test -s back/results/joins/000000-000001.join; diff -r own/results/joins back/results/joins");
    assert_eq!(lab.json("copy own back", &[])["files"], 0);
}
