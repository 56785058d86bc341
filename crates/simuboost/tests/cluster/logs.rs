//! The log that the user asks for on the submitting host is also written by the nodes, and outlasts their jobs.

use crate::lab::*;

#[test]
fn verbose_and_the_log_filter_reach_the_nodes() {
    let lab = needs_cluster!();
    let log_of_node = |name: &str, words: &str| {
        let shared = lab.path("shared").join(name).display().to_string();
        // The jobs get nothing of the environment, as at some sites.
        let options = "--on slurm --jobs 1 --intervals 1 --fresh --transport pull --sbatch-arg=--export=PATH";
        lab.simuboost(&format!("{words} {options} --shared-dir"), &[&shared]).status(0).says(&["logs are kept in"]);
        lab.sh("producer", &format!("cat '{shared}'/logs/*/*.log; rm -r '{shared}'"))
    };
    let log = log_of_node("verbose", "simulate r -v");
    assert!(log.contains("replaying slot=0 interval=1") && log.contains("rr=replay"), "{log}");
    let log = log_of_node("filtered", "SIMUBOOST_LOG=simuboost_cluster=info simulate r");
    assert!(log.contains("replaying slot=0 interval=1") && !log.contains("rr=replay"), "{log}");
}
