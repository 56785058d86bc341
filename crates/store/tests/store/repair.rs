//! A repair keeps every checkpoint that can still be read, and leaves a store that verifies.

use std::fs;

use simuboost_store::{Error, Plane, Repair, Store};

use crate::fixture::*;

/// Checkpoint 0 has a pack with a plain frame, then compressed ones; checkpoint 1 replaces its plain pages.
fn stopped() -> Run {
    let mut run = Run::new();
    let compressible = (8..24).map(|index| (Plane::Ram, index, noise(index).map(|byte| byte & 3)));
    run.commit(&ram(0..8, 1).into_iter().chain(compressible).collect::<Vec<_>>());
    run.commit(&ram(0..8, 2));
    run.commit(&ram(0..8, 3));
    run.stop();
    run
}

#[test]
fn an_index_and_the_labels_are_rebuilt_from_each_other() {
    let run = stopped();
    let pack = run.packs()[0].clone();
    let good = fs::read(&pack).unwrap();
    let restored = Repair { restored: vec![pack.clone()], ..Repair::default() };
    let tail = 12 + 4 * usize::from(good[good.len() - 8]);
    for offset in (0..4).chain(good.len() - tail..good.len()) {
        flip(&pack, offset);
        assert_eq!(run.open().repair().unwrap(), restored, "{offset}");
        fs::write(&pack, &good[..offset.max(good.len() - tail)]).unwrap();
        assert_eq!(run.open().repair().unwrap(), restored, "{offset}");
    }
    assert_eq!(run.open().repair().unwrap(), Repair::default());
    run.assert_intact();
}

#[test]
fn frames_after_the_damage_are_found_without_an_index() {
    let run = stopped();
    let pack = run.packs()[0].clone();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[..4096].fill(0);
    bytes.pop();
    fs::write(&pack, bytes).unwrap();
    assert_eq!(run.open().verify().unwrap()[0].checkpoints, ids(&[0, 1, 2]));
    assert_eq!(run.open().repair().unwrap(), Repair { salvaged: vec![pack], lost: ids(&[0]), ..Repair::default() });
    run.assert_holds(&[1, 2]);
}

#[test]
fn only_the_checkpoints_that_need_a_damaged_page_are_lost() {
    let run = stopped();
    flip(&run.packs()[1], 5000);
    assert_eq!(run.open().repair().unwrap().lost, ids(&[1]));
    run.assert_holds(&[0, 2]);
    run.prune(2);
    run.assert_holds(&[2]);
}

#[test]
fn lost_manifests_are_noticed_at_either_end_and_then_accepted() {
    for (lost, kept) in [(1, 2), (2, 1)] {
        let run = stopped();
        run.prune(1);
        let manifest = run.dir.path().join(format!("checkpoints/{lost:08}.json"));
        fs::remove_file(&manifest).unwrap();
        let damage = run.open().verify().unwrap();
        assert!(
            matches!(&damage[..], [only] if only.file == manifest && only.checkpoints == ids(&[lost])),
            "{damage:?}"
        );
        assert_eq!(run.open().repair().unwrap().lost, ids(&[lost]));
        run.assert_holds(&[kept]);
    }
}

#[test]
fn a_checkpoint_can_come_back_with_its_pack() {
    let run = stopped();
    let pack = run.packs()[2].clone();
    let content = fs::read(&pack).unwrap();
    fs::remove_file(&pack).unwrap();
    assert_eq!(run.open().repair().unwrap().lost, ids(&[2]));
    fs::write(pack, content).unwrap();
    let checkpoints = run.dir.path().join("checkpoints");
    fs::rename(checkpoints.join("00000002-00000002.gone"), checkpoints.join("00000002.json")).unwrap();
    run.assert_intact();
}

#[test]
fn nothing_is_dropped_beside_a_writer_or_for_want_of_the_base_image() {
    let mut run = Run::new();
    run.commit_after_reading(&[simuboost_store::PageIndex(2)], &[(Plane::Ram, 0, noise(BASE_SEED + 2))]);
    assert!(matches!(run.open().repair(), Err(Error::BeingRecorded(_))));
    run.stop();
    assert!(matches!(Store::open(run.dir.path(), None).unwrap().repair(), Err(Error::NoBaseImage)));
    run.assert_intact();
}
