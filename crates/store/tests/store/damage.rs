//! Damage is found, named, and never read as data.

use std::fs;
use std::path::PathBuf;

use simuboost_store::{CheckpointId, Damage, Error, PageIndex, Plane, Store};

use crate::fixture::*;

fn found(run: &Run) -> Vec<(PathBuf, Vec<CheckpointId>)> {
    run.open().verify().unwrap().into_iter().map(|damage| (damage.file, damage.checkpoints)).collect()
}

#[test]
fn every_byte_of_every_file_is_covered() {
    let mut run = Run::new();
    let mut page = [3; 4096];
    for step in 0..2 {
        page[step] = 9;
        run.commit(&[(Plane::Ram, 1, page)]);
    }
    assert_eq!(run.files().len(), 5);
    for file in run.files() {
        let good = fs::read(&file).unwrap();
        let flipped = (0..good.len()).map(|offset| {
            let mut bytes = good.clone();
            bytes[offset] ^= 1 << (offset % 8);
            bytes
        });
        for bad in flipped.chain([vec![], good[..good.len() - 1].to_vec(), [&good[..], b"\n"].concat()]) {
            fs::write(&file, bad).unwrap();
            let Ok(store) = Store::open(run.dir.path(), Some(run.base.clone())) else {
                assert!(file.ends_with("store.json"));
                continue;
            };
            assert!(store.verify().unwrap().iter().any(|damage| damage.file == file), "{file:?}");
            let mut read = ZERO;
            let result =
                store.checkpoint(CheckpointId(1)).and_then(|last| last.read_page(Plane::Ram, PageIndex(1), &mut read));
            assert!(result.is_err() || read == page);
        }
        fs::write(&file, good).unwrap();
    }
    run.assert_intact();
}

#[test]
fn a_bad_pack_names_the_checkpoints_that_need_it() {
    let mut run = Run::new();
    run.commit(&ram(0..4, 1));
    run.commit(&[(Plane::Disk, 400, noise(1))]);
    run.commit(&ram(0..4, 2));
    run.commit(&[(Plane::Disk, 400, ZERO)]);
    let pack = files_under(&run.dir.path().join("packs"))[1].clone();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[2000] ^= 1;
    fs::write(&pack, bytes).unwrap();
    assert_eq!(found(&run), [(pack.clone(), ids(&[1, 2]))]);
    fs::remove_file(&pack).unwrap();
    assert_eq!(found(&run), [(pack, ids(&[1, 2]))]);
}

#[test]
fn a_lost_manifest_is_a_gap_that_spares_later_checkpoints() {
    let mut run = Run::new();
    (0..4).for_each(|step| drop(run.commit(&ram(step..step + 1, 1))));
    let manifests = files_under(&run.dir.path().join("checkpoints"));
    fs::remove_file(&manifests[1]).unwrap();
    fs::copy(&manifests[0], &manifests[2]).unwrap();
    assert_eq!(found(&run), [(manifests[1].clone(), ids(&[1])), (manifests[2].clone(), ids(&[2]))]);
    let mut page = ZERO;
    run.open().checkpoint(CheckpointId(3)).unwrap().read_page(Plane::Ram, PageIndex(1), &mut page).unwrap();
    assert!(page == run.states[3][&(Plane::Ram, 1)]);
}

#[test]
fn a_changed_or_absent_base_image_is_named() {
    let mut run = Run::new();
    run.commit(&[]);
    let id = run.commit_after_reading(&[PageIndex(2)], &[(Plane::Ram, 0, noise(BASE_SEED + 2))]).id;
    let read = |store: Store| store.checkpoint(id).unwrap().read_page(Plane::Ram, PageIndex(0), &mut [0; 4096]);
    assert!(matches!(read(Store::open(run.dir.path(), None).unwrap()), Err(Error::NoBaseImage)));

    run.base.bytes.lock().unwrap()[2 * 4096] ^= 1;
    assert!(matches!(read(run.open()), Err(Error::BaseImageChanged(PageIndex(2)))));
    assert_eq!(found(&run), [(Damage::BASE_IMAGE.into(), ids(&[1]))]);

    run.base.bytes.lock().unwrap().truncate(1000);
    let message = Store::open(run.dir.path(), Some(run.base.clone())).err().unwrap().to_string();
    assert!(message.contains("has 1000 bytes, but had 1229312"), "{message}");
}

#[test]
fn another_format_version_is_refused_with_both_numbers() {
    let run = Run::new();
    let header = run.dir.path().join("store.json");
    fs::write(&header, fs::read_to_string(&header).unwrap().replace(r#""version":1"#, r#""version":7"#)).unwrap();
    let message = Store::open(run.dir.path(), None).err().unwrap().to_string();
    assert!(message.contains("version 7") && message.contains("version 1"), "{message}");
}

#[test]
fn damage_to_the_parent_of_a_delta_is_laid_on_the_parent() {
    let mut run = Run::new();
    let mut page = noise(1);
    run.commit(&[(Plane::Ram, 0, page)]);
    page[0] ^= 1;
    assert!(run.commit(&[(Plane::Ram, 0, page)]).savings.delta > 0);
    let pack = files_under(&run.dir.path().join("packs"))[0].clone();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[2000] ^= 1;
    fs::write(&pack, bytes).unwrap();
    assert_eq!(found(&run), [(pack, ids(&[0, 1]))]);
}
