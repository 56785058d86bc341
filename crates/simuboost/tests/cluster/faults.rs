//! Nodes, links and the producer fail, and the result stays the same.

use crate::lab::*;
use crate::sandbox::*;
use rustix::process::Signal;

#[test]
fn a_node_is_killed_in_the_middle_of_an_interval() {
    let lab = needs_cluster!();
    lab.hold(&NODES);
    let simulation = lab.spawn("simulate r --on slurm --node-timeout 5s", &[]);
    lab.await_held(&NODES);
    lab.signal("n2", "", Signal::KILL);
    lab.release(&NODES);
    let simulation = simulation.finish().status(0).says(&["handed out again, because node n2"]).json();
    lab.assert_local(&simulation);
    assert_eq!(of_node(&simulation, "n2", "intervals"), 0);
}

#[test]
fn after_a_partition_heals_the_second_result_does_not_count() {
    let lab = needs_cluster!();
    lab.hold(&NODES);
    let simulation = lab.spawn("simulate r --on slurm --node-timeout 3s", &[]);
    lab.await_held(&NODES);
    lab.drop_packets("n1", &format!("ip saddr {PRODUCER}"));
    lab.drop_packets("producer", "ip saddr 192.0.2.11");
    // n1 finishes its interval alone, n2 repeats it and does the rest, and n3 keeps the simulation from ending.
    lab.release(&["n1", "n2"]);
    lab.await_message("because node n1 has fallen silent");
    let intervals = items(&lab.json("list r", &[]), "checkpoints").len() - 1;
    let finished = || lab.sh("producer", "find r/results -name interval.json").lines().count();
    wait_for("all other intervals", || (finished() == intervals - 1).then_some(()));
    wait_for("n1's replay", || lab.processes("n1", "rr=replay").is_empty().then_some(()));
    assert!(lab.dropped_packets("producer") > 0);
    lab.stop_dropping_packets("producer");
    lab.stop_dropping_packets("n1");
    let delivered = || lab.sh("producer", "find \"$TMPDIR\"/simuboost-node-* -name job.json -newer cache || true");
    wait_for("n1's result", || (delivered().lines().count() == 1).then_some(()));
    lab.release(&["n3"]);
    let simulation = simulation.finish().status(0).json();
    lab.assert_local(&simulation);
    assert_eq!(simulation["cluster"]["duplicates"], 1, "{}", simulation["cluster"]);
    assert_eq!(sum_of_nodes(&simulation, "intervals"), intervals as u64);
}

#[test]
fn a_replay_that_pulls_outlasts_a_partition() {
    let lab = needs_cluster!();
    lab.hold(&["n1"]);
    let simulation =
        lab.spawn("simulate r --on slurm --transport pull --jobs 1 --node-timeout 2s", &["--sbatch-arg=-wn1"]);
    lab.await_held(&["n1"]);
    lab.drop_packets("n1", &format!("ip saddr {PRODUCER}"));
    lab.drop_packets("producer", "ip saddr 192.0.2.11");
    lab.release(&["n1"]);
    lab.await_message("because node n1 has fallen silent");
    lab.stop_dropping_packets("producer");
    lab.stop_dropping_packets("n1");
    lab.assert_local(&simulation.finish().status(0).json());
}

#[test]
fn a_producer_that_is_killed_after_recording_resumes() {
    let lab = needs_cluster!();
    lab.hold(&["n1"]);
    let run = lab.spawn(&format!("run --on slurm --jobs 4 --nodes 4 {ENDLESS_RECORDING} -o own"), &WORKLOAD);
    lab.end_recording("own");
    lab.await_held(&["n1"]);
    let any_finished = || !lab.sh("producer", "find own/results -name interval.json").is_empty();
    wait_for("a finished interval", || any_finished().then_some(()));
    run.signal(Signal::KILL);
    assert_eq!(run.finish().code, None);
    assert_eq!(lab.job_dirs().len(), 1);
    wait_for("the orphaned jobs to end", || lab.sh("producer", "squeue -h").is_empty().then_some(()));
    lab.release(&["n1"]);

    let simulation = lab.spawn("simulate own --on slurm", &[]).finish().status(0).says(&["resuming"]).json();
    let resumed = items(&simulation, "intervals").iter().filter(|interval| interval["resumed"] == true).count();
    assert!((1..items(&simulation, "intervals").len()).contains(&resumed));
    lab.assert_local_of("own", &simulation);
    lab.await_cleanup();
}
