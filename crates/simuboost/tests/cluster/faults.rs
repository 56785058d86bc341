//! Nodes, links and the producer fail, and the result stays the same.

use crate::lab::*;
use crate::sandbox::*;
use rustix::process::Signal;

#[test]
fn a_node_is_killed_in_the_middle_of_an_interval() {
    let scene = scene!();
    scene.hold(&NODES);
    let simulation = scene.spawn("simulate r --on slurm --node-timeout 5s", &[]);
    scene.await_held(&NODES);
    scene.signal("n2", "", Signal::KILL);
    scene.release(&NODES);
    let simulation = simulation.finish().status(0).says(&["handed out again, because node n2"]).json();
    scene.assert_local(&simulation);
    assert_eq!(of_node(&simulation, "n2", "intervals"), 0);
}

#[test]
fn after_a_partition_heals_the_second_result_does_not_count() {
    let scene = scene!();
    scene.hold(&NODES);
    let simulation = scene.spawn("simulate r --on slurm --node-timeout 3s", &[]);
    scene.await_held(&NODES);
    scene.drop_packets("n1", &format!("ip saddr {PRODUCER}"));
    scene.drop_packets("producer", "ip saddr 192.0.2.11");
    // n1 finishes its interval alone, n2 repeats it and does the rest, and n3 keeps the simulation from ending.
    scene.release(&["n1", "n2"]);
    scene.hear("because node n1 has fallen silent");
    let intervals = items(&scene.json("list r", &[]), "checkpoints").len() - 1;
    let finished = || scene.sh("producer", "find r/results -name interval.json").lines().count();
    wait_for("all other intervals", || (finished() == intervals - 1).then_some(()));
    wait_for("n1's replay", || scene.processes("n1", "rr=replay").is_empty().then_some(()));
    assert!(scene.dropped_packets("producer") > 0);
    scene.heal("producer");
    scene.heal("n1");
    let delivered = || scene.sh("producer", "find \"$TMPDIR\"/simuboost-node-* -name job.json -newer cache || true");
    wait_for("n1's result", || (delivered().lines().count() == 1).then_some(()));
    scene.release(&["n3"]);
    let simulation = simulation.finish().status(0).json();
    scene.assert_local(&simulation);
    assert_eq!(simulation["cluster"]["duplicates"], 1, "{}", simulation["cluster"]);
    assert_eq!(sum_of_nodes(&simulation, "intervals"), intervals as u64);
}

#[test]
fn a_replay_that_pulls_outlasts_a_partition() {
    let scene = scene!();
    scene.hold(&["n1"]);
    let simulation =
        scene.spawn("simulate r --on slurm --transport pull --jobs 1 --node-timeout 2s", &["--sbatch-arg=-wn1"]);
    scene.await_held(&["n1"]);
    scene.drop_packets("n1", &format!("ip saddr {PRODUCER}"));
    scene.drop_packets("producer", "ip saddr 192.0.2.11");
    scene.release(&["n1"]);
    scene.hear("because node n1 has fallen silent");
    scene.heal("producer");
    scene.heal("n1");
    scene.assert_local(&simulation.finish().status(0).json());
}

#[test]
fn a_producer_that_is_killed_after_recording_resumes() {
    let scene = scene!();
    scene.hold(&["n1"]);
    let run = scene.spawn(&format!("run --on slurm --jobs 4 --nodes 4 {RECORDING} -o own"), &WORKLOAD);
    scene.await_held(&["n1"]);
    let ended = || scene.simuboost("list own", &[]).json()["ending"] == "duration";
    let any_finished = || !scene.sh("producer", "find own/results -name interval.json").is_empty();
    wait_for("the recording and an interval", || (ended() && any_finished()).then_some(()));
    run.signal(Signal::KILL);
    assert_eq!(run.finish().code, None);
    assert_eq!(scene.desks().len(), 1);
    wait_for("the orphaned jobs to end", || scene.sh("producer", "squeue -h").is_empty().then_some(()));
    scene.release(&["n1"]);

    let simulation = scene.spawn("simulate own --on slurm", &[]).finish().status(0).says(&["resuming"]).json();
    let resumed = items(&simulation, "intervals").iter().filter(|interval| interval["resumed"] == true).count();
    assert!((1..items(&simulation, "intervals").len()).contains(&resumed));
    scene.assert_local_of("own", &simulation);
    scene.await_tidy();
}
