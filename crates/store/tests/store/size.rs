//! Each technique saves what it should, and is credited for it.

use serde_json::json;
use simuboost_store::{PageIndex, Plane, Savings};

use crate::fixture::*;

#[test]
fn savings_name_their_technique() {
    let mut run = Run::new();
    let first = run.commit_after_reading(
        &[PageIndex(5)],
        &[
            (Plane::Disk, 400, noise(1)),
            (Plane::Ram, 0, ZERO),
            (Plane::Ram, 1, noise(1)),
            (Plane::Ram, 2, noise(BASE_SEED + 5)),
            (Plane::Ram, 3, noise(2)),
            (Plane::Ram, 4, noise(2)),
        ],
    );
    assert_eq!(
        first.savings,
        Savings { zero: PAGE, disk_backed: 2 * PAGE, duplicate_within: PAGE, ..Savings::default() }
    );
    let second = run.commit(&[(Plane::Ram, 1, ZERO), (Plane::Ram, 3, noise(2)), (Plane::Ram, 9, noise(2))]);
    assert_eq!(second.savings, Savings { free: PAGE, duplicate_earlier: 2 * PAGE, ..Savings::default() });
    let mut edited = noise(2);
    edited[100] ^= 1;
    let third = run.commit(&[(Plane::Ram, 3, edited)]);
    assert!(third.savings.delta > 3900, "{third:?}");
    let fourth = run.commit(&[(Plane::Ram, 20, [9; 4096])]);
    assert!(fourth.savings.compression > 3900 && fourth.savings.delta == 0, "{fourth:?}");

    assert_eq!([first, second, third, fourth].iter().map(|manifest| manifest.stored_bytes).sum::<u64>(), run.bytes());
    run.assert_intact();
}

#[test]
fn copies_of_the_base_image_are_references_and_are_read_in_order() {
    let mut run = Run::new();
    let blocks: Vec<_> = (0..BASE_BLOCKS).map(PageIndex).collect();
    let puts: Vec<_> = (0..BASE_BLOCKS).map(|n| (Plane::Ram, n, noise(BASE_SEED + n * 7 % BASE_BLOCKS))).collect();
    let manifest = run.commit_after_reading(&blocks, &puts);
    assert!(manifest.stored_bytes < BASE_BLOCKS * PAGE / 100, "{manifest:?}");

    run.base.reads.lock().unwrap().clear();
    run.open().checkpoint(manifest.id).unwrap().read_pages(Plane::Ram, &blocks, |_, _| Ok(())).unwrap();
    assert_eq!(*run.base.reads.lock().unwrap(), blocks.iter().map(|block| block.0 * PAGE).collect::<Vec<_>>());
}

#[test]
fn small_scattered_changes_stay_small() {
    let mut run = Run::new();
    let mut puts = ram(0..2048, 1);
    run.commit(&puts);
    let mut stored = 0;
    for step in 0..40 {
        let mut draft = run.writer.begin();
        for (_, index, page) in puts.iter_mut().step_by(16) {
            page[step * 8] ^= 1;
            draft.put(Plane::Ram, PageIndex(*index), page).unwrap();
        }
        stored += draft.commit(json!(null)).unwrap().stored_bytes;
    }
    assert!(stored / (40 * 128) < 80, "{} bytes a page", stored / (40 * 128));
    assert_eq!(run.open().verify().unwrap(), []);
}

#[test]
fn a_similar_attachment_costs_little() {
    let mut run = Run::new();
    let mut devices: Vec<u8> = (0..).flat_map(noise).take(50_000).collect();
    let [first, second] = [0, 1].map(|_| {
        devices[30_000] ^= 1;
        let mut draft = run.writer.begin();
        draft.attach("devices", &devices).unwrap();
        draft.commit(json!(null)).unwrap().stored_bytes
    });
    assert!(first > 50_000 && second < 1000, "{first} then {second}");
}

#[test]
fn a_copy_across_page_boundaries_is_a_delta() {
    let mut run = Run::new();
    let blocks: Vec<u8> = (0..40).flat_map(|block| noise(BASE_SEED + block)).collect();
    let shifted = |plane, first: u64, by: usize| -> Vec<Put> {
        (first..).zip(blocks[by..].as_chunks().0).map(|(index, page)| (plane, index, *page)).collect()
    };
    let read: Vec<_> = (0..40).map(PageIndex).collect();
    let cache = run.commit_after_reading(&read, &shifted(Plane::Ram, 0, 1288));
    let journal = run.commit(&shifted(Plane::Disk, 400, 2564));
    for manifest in [cache, journal] {
        assert!(manifest.stored_bytes < 39 * PAGE / 10, "{manifest:?}");
    }
    run.assert_intact();
}
