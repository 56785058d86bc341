//! The commands of the manual's page on clusters and of the tutorial, with the names of this cluster.

use crate::lab::*;
use crate::pages::{commands, run};

#[test]
fn from_login_to_result() {
    let lab = needs_cluster!();
    let shared = lab.path("shared/sort").display().to_string();
    let names = [
        ("s3://lab/", "s3://runs/manual-"),
        ("/shared/sort", &shared),
        ("/scratch/sort", "./scratch"),
        ("96 --partition batch", "3 --partition main"),
        (" -- sort", " --memory 128M -- sort"),
    ];
    std::os::unix::fs::symlink(crate::sandbox::repository().join("examples"), lab.work("examples")).unwrap();
    let needed_by_tutorial = |line: &String| ["columns", "--on slurm"].iter().any(|mark| line.contains(mark));
    let tutorial =
        commands("docs/tutorial.md").into_iter().filter(|line| needed_by_tutorial(line) && !line.contains("fixed"));
    for line in
        commands("docs/cluster.md").into_iter().chain(tutorial).filter(|line| !line.contains("s3:") || lab.has_s3())
    {
        let mut shell = lab.on("producer");
        shell.env("SIMUBOOST_CACHE", lab.work("cache"));
        run(shell, &names.iter().fold(line, |line, (theirs, ours)| line.replace(theirs, ours)));
    }
    assert!(lab.work("scratch.run/results").exists() && lab.path("shared/sort/run.json").exists());
    lab.await_cleanup();
}
