//! What goes to Slurm, what comes back from it, and nodes that cannot do the work.

use crate::lab::*;
use crate::sandbox::*;
use rustix::process::Signal;
use std::os::unix::fs::PermissionsExt;

#[test]
fn options_reach_sbatch_and_ctrl_c_cancels_the_jobs() {
    let lab = needs_cluster!();
    let shared = lab.path("shared/it's 100%j $(a, \"ü\")");
    let words = "simulate r --on slurm --jobs 4 --partition other --account lab --time-limit 2:30:00 --transport pull";
    lab.hold(&NODES);
    let simulation = lab.spawn(words, &["--sbatch-arg", "--comment=a b;c", "--shared-dir", shared.to_str().unwrap()]);
    lab.await_held(&NODES);
    let queue = lab.sh("producer", "squeue -h -o '%T %P %a %l %k' | sort | uniq -c | xargs");
    assert_eq!(queue, "1 PENDING other lab 2:30:00 a b;c 3 RUNNING other lab 2:30:00 a b;c\n");
    simulation.signal(Signal::INT);
    assert_eq!(simulation.finish().status(1).json()["interrupted"], true);
    assert_eq!(lab.sh("producer", "squeue -h -t pending,running"), "");
    assert_eq!(std::fs::read_dir(shared).unwrap().count(), 0);
    assert!(NODES.iter().all(|node| lab.local(node, "hold").exists()));
    wait_for("QEMU to end", || NODES.iter().all(|node| lab.processes(node, "rr=replay").is_empty()).then_some(()));
}

#[test]
fn a_preempted_job_comes_back_and_an_ended_one_is_replaced() {
    let lab = needs_cluster!();
    lab.hold(&["n1", "n2"]);
    let simulation = lab.spawn("simulate r --on slurm --jobs 2 --transport pull", &["--sbatch-arg=--exclude=n3"]);
    lab.await_held(&["n1", "n2"]);
    // These replays will be killed, so the files come back only when their successors are held.
    for node in ["n1", "n2"] {
        std::fs::remove_file(lab.local(node, "held")).unwrap();
    }
    // The first is what preemption does, and the second what the time limit does.
    lab.sh(
        "producer",
        "scontrol requeue $(squeue -h -w n1 -o %i); scancel --full --signal TERM $(squeue -h -w n2 -o %i)",
    );
    lab.await_message("takes its place");
    lab.await_held(&["n1", "n2"]);
    lab.release(&["n1", "n2"]);
    let simulation = simulation.finish().status(0).json();
    lab.assert_local(&simulation);
    let jobs: Vec<_> = items(&simulation["cluster"], "nodes").iter().map(|node| node["job"].to_string()).collect();
    assert_eq!((jobs.len(), std::collections::BTreeSet::from_iter(&jobs).len()), (4, 3), "{jobs:?}");
}

#[test]
fn a_node_with_another_qemu_or_none_is_refused_by_name() {
    let lab = needs_cluster!();
    let install = |host, qemu: &str| {
        std::fs::write(lab.local(host, "qemu"), format!("#!/bin/sh\nexec '{qemu}' \"$@\"\n")).unwrap();
        std::fs::set_permissions(lab.local(host, "qemu"), PermissionsExt::from_mode(0o755)).unwrap();
    };
    let (qemus, qemu) = (qemus(), lab.path("local/qemu"));
    let simulate =
        |words: &str| lab.simuboost(&format!("simulate r --on slurm {words}"), &["--qemu", qemu.to_str().unwrap()]);
    install("producer", &qemus[0]);
    simulate("--jobs 1 --sbatch-arg=-wn3").status(1).says(&[
        "no Slurm job is left",
        "node n3 is refused",
        "local/qemu",
    ]);

    let Some(other) = qemus.get(1) else { return skip("there is only one QEMU") };
    install("n1", other);
    install("n2", &qemus[0]);
    let outcome =
        simulate(ANALYSES).status(0).says(&["node n1 is refused: the run was recorded with QEMU", "node n3 is"]);
    lab.assert_local(&outcome.json());
    assert!(items(&outcome.json(), "intervals").iter().all(|interval| interval["node"] == "n2"));
}

#[test]
fn a_request_that_cannot_work_says_why_and_leaves_nothing() {
    let lab = needs_cluster!();
    let fails = |words: &str, status, says: &[&str]| lab.simuboost(words, &[]).status(status).says(says);
    fails("simulate r --partition main", 2, &["--on slurm"]);
    fails("simulate r --on slurm --nodes 3 --jobs 2", 2, &["--nodes 3"]);
    fails("simulate r --on slurm --multicast-group 192.0.2.1", 2, &["not a group"]);
    fails("simulate r --on slurm --partition gpu", 1, &["\"gpu\"", "main, other"]);
    fails("simulate r --on slurm --address 192.0.2.99", 1, &["cannot listen on 192.0.2.99"]);
    fails("PATH=/nowhere simulate r --on slurm", 1, &["cannot run sinfo"]);
    fails("run --on slurm --memory 128M --time-limit soon -o own -- true", 1, &["sbatch", "--time"]);
    assert!(!lab.work("own").exists());
    fails("simulate r --on slurm --jobs 1 --shared-dir hidden", 1, &["no Slurm job is left", "--shared-dir"]);
    fails("simulate r --on slurm --jobs 1 --address 127.0.0.1", 1, &["cannot reach the submitting host", "--address"]);
    lab.await_cleanup();
}

/// A real limit on a user's jobs takes Slurm's accounting database, so a script in front of `sbatch` sets this one.
#[test]
fn refused_jobs_are_tried_again_and_reserved_memory_is_not_asked_for() {
    let lab = needs_cluster!();
    let sbatch = lab.sh("producer", "mkdir bin; touch limited; command -v sbatch");
    let script = format!(
        "#!/bin/sh
         if [ -e limited ] && squeue -h | grep -q .; then echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1; fi
         exec {} \"$@\"",
        sbatch.trim()
    );
    std::fs::write(lab.work("bin/sbatch"), script).unwrap();
    let path = lab.sh("producer", "chmod +x bin/sbatch; echo $PWD/bin:$(dirname $(command -v sinfo)):/usr/bin:/bin");
    lab.hold(&NODES);
    let simulation = lab.spawn(&format!("PATH={path} simulate r --on slurm --jobs 3 --node-cache 100G"), &[]);
    lab.await_message("Slurm refused 2 of 3 jobs");
    // Each node has 16,000 MiB, and keeps 1,000 from jobs.
    assert_eq!(lab.sh("producer", "rm limited; squeue -h -o %m | sort -u"), "15000M\n");
    lab.await_held(&NODES);
    lab.release(&NODES);
    lab.assert_local(&simulation.finish().status(0).says(&["QOSMaxSubmit", "has now accepted"]).json());
}
