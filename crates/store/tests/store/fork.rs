//! A fork shares what it needs of its parent, and outlives it.

use std::os::unix::fs::MetadataExt;

use simuboost_store::{CheckpointId, Error, PageIndex, Plane};

use crate::fixture::*;

/// Checkpoint 2 needs the first pack only as the parent of a delta, and does not need the second or the fourth.
fn parent() -> Run {
    let mut run = Run::new();
    let mut page = noise(1);
    run.commit(&[(Plane::Ram, 0, page)]);
    run.commit(&[(Plane::Firmware, 0, noise(2))]);
    page[0] ^= 1;
    let puts = [(Plane::Ram, 0, page), (Plane::Ram, 1, noise(BASE_SEED)), (Plane::Firmware, 0, ZERO)];
    assert!(run.commit_after_reading(&[PageIndex(0)], &puts).savings.delta > 0);
    run.commit(&ram(0..4, 3));
    run
}

#[test]
fn a_fork_takes_the_packs_that_it_needs_and_outlives_its_parent() {
    for dir in [directory(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()] {
        let parent = parent();
        let mut child = parent.fork(2, dir);
        let same_filesystem = parent.dir.path().metadata().unwrap().dev() == child.dir.path().metadata().unwrap().dev();
        let links: Vec<_> =
            files_under(&child.dir.path().join("packs")).iter().map(|pack| pack.metadata().unwrap().nlink()).collect();
        assert_eq!(links, [if same_filesystem { 2 } else { 1 }; 2]);

        let [ours, theirs] = [&child, &parent].map(|run| run.open().checkpoint(CheckpointId(0)).unwrap());
        assert!(matches!(ours.diff(&theirs, Plane::Ram), Err(Error::DifferentRuns)));
        drop(parent);
        child.commit(&ram(1..3, 4));
        child.assert_intact();
    }
}
