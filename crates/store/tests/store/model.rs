//! Whatever is put, every way of reading agrees with a plain copy.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use simuboost_store::{CheckpointId, Error, Layout, PAGE_SIZE, PageIndex, Plane, Store, Writer};

use crate::fixture::*;

#[derive(Clone, Debug)]
enum Content {
    Zero,
    Noise(u64),
    Base(u64),
    Unchanged,
    Edit(usize, u8),
    Shifted(u64, usize),
    Pointers(u64, u64),
}

fn position() -> impl Strategy<Value = (Plane, u64)> {
    prop_oneof![
        prop::sample::select(vec![0, 1, 255, 256, 65_535, 65_536, 69_999]).prop_map(|index| (Plane::Ram, index)),
        (14..16u64).prop_map(|index| (Plane::Firmware, index)),
        prop::sample::select(vec![0, 1, 2, BASE_BLOCKS, 599]).prop_map(|index| (Plane::Disk, index)),
    ]
}

fn content() -> impl Strategy<Value = Content> {
    prop_oneof![
        1 => Just(Content::Zero),
        1 => (0..6u64).prop_map(Content::Noise),
        1 => (0..3u64).prop_map(Content::Base),
        1 => Just(Content::Unchanged),
        1 => (0..6u64, 0..PAGE_SIZE).prop_map(|(seed, by)| Content::Shifted(seed, by)),
        1 => (any::<u64>(), 0..200u64).prop_map(|(first, step)| Content::Pointers(first, step)),
        12 => (0..PAGE_SIZE, any::<u8>()).prop_map(|(offset, byte)| Content::Edit(offset, byte)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn reads_agree_with_a_plain_copy(
        drafts in prop::collection::vec((prop::collection::btree_map(position(), content(), 0..12), 0..6u8), 1..40),
    ) {
        let mut run = Run::new();
        for (contents, dice) in drafts {
            let puts = pages_for(&run, contents);
            if dice == 0 {
                let mut dropped = run.writer.begin();
                puts.iter().for_each(|(plane, index, page)| dropped.put(*plane, PageIndex(*index), page).unwrap());
            } else {
                run.commit_after_reading(&[PageIndex(dice.into())], &puts);
            }
        }
        run.assert_intact();
        check_queries(&run);
    }
}

fn pages_for(run: &Run, contents: BTreeMap<(Plane, u64), Content>) -> Vec<Put> {
    let state = run.states.last().cloned().unwrap_or_default();
    let puts = contents.into_iter().rev().map(|((plane, index), content)| {
        let mut page = run.expected(&state, plane, index);
        match content {
            Content::Zero => page = ZERO,
            Content::Noise(seed) => page = noise(seed),
            Content::Base(block) => page = noise(BASE_SEED + block),
            Content::Unchanged => {}
            Content::Edit(offset, byte) => page[offset] = byte,
            Content::Shifted(seed, by) => {
                page = noise(seed);
                page.rotate_left(by / 4 * 4);
            }
            Content::Pointers(first, step) => {
                for (word, number) in page.as_chunks_mut().0.iter_mut().zip(0..) {
                    *word = first.wrapping_add(number * step).to_le_bytes();
                }
            }
        }
        (plane, index, page)
    });
    puts.collect()
}

fn check_queries(run: &Run) {
    let store = run.open();
    let checkpoints: Vec<_> = store.checkpoints().unwrap().iter().map(|&id| store.checkpoint(id).unwrap()).collect();
    for plane in Plane::ALL {
        let touched = run.states.iter().flat_map(State::keys).filter(|key| key.0 == plane).map(|key| key.1);
        let indices: Vec<_> = touched.chain([3]).collect::<BTreeSet<_>>().into_iter().map(PageIndex).collect();
        let differing = |a: &State, b: &State| -> Vec<_> {
            let differs = |index: &PageIndex| run.expected(a, plane, index.0) != run.expected(b, plane, index.0);
            indices.iter().copied().filter(differs).collect()
        };
        for (number, (checkpoint, state)) in checkpoints.iter().zip(&run.states).enumerate() {
            assert_eq!(checkpoint.manifest().meta, json!({"step": number}));
            assert_eq!(checkpoint.occupied(plane).unwrap(), differing(state, &State::new()));
            for other in [number / 2, number.saturating_sub(1)] {
                assert_eq!(checkpoint.diff(&checkpoints[other], plane).unwrap(), differing(state, &run.states[other]));
            }
            let mut delivered = Vec::new();
            let check = |index: PageIndex, page: &_| {
                let mut expected = run.expected(state, plane, index.0);
                assert!(*page == expected);
                assert_eq!(checkpoint.is_zero(plane, index).unwrap(), expected == ZERO);
                assert!(checkpoint.matches(plane, index, &expected).unwrap());
                expected[77] ^= 1;
                assert!(!checkpoint.matches(plane, index, &expected).unwrap());
                delivered.push(index);
                Ok(())
            };
            checkpoint.read_pages(plane, &indices, check).unwrap();
            delivered.sort();
            assert_eq!(delivered, indices);
        }
    }
}

#[test]
fn attachments_belong_to_one_checkpoint() {
    let mut run = Run::new();
    let lengths = [0, 1, 4096, 9000, 8193, 9000, 1_200_000, 5];
    let bytes = |length| (0..).flat_map(noise).take(length).collect::<Vec<_>>();
    for length in lengths {
        let mut draft = run.writer.begin();
        draft.attach("log", &bytes(length)).unwrap();
        draft.attach("zeros", &vec![0; length]).unwrap();
        draft.commit(json!(null)).unwrap();
    }
    let bare = run.commit(&[]).id;
    let store = run.open();
    for (id, length) in (0..).map(CheckpointId).zip(lengths) {
        assert!(store.checkpoint(id).unwrap().attachment("log").unwrap() == bytes(length));
        assert!(store.checkpoint(id).unwrap().attachment("zeros").unwrap() == vec![0; length]);
    }
    assert!(matches!(store.checkpoint(bare).unwrap().attachment("log"), Err(Error::NoAttachment { .. })));
}

#[test]
fn a_reader_follows_the_writer_from_another_thread() {
    let mut run = Run::new();
    let store = run.open();
    let (sender, receiver) = std::sync::mpsc::sync_channel(0);
    let reader = std::thread::spawn(move || {
        let check = |id: &CheckpointId| {
            assert_eq!(store.verify().unwrap(), []);
            let mut page = ZERO;
            store.checkpoint(*id).unwrap().read_page(Plane::Ram, PageIndex(3), &mut page).unwrap();
            page == ram(3..4, id.0.into())[0].2
        };
        receiver.iter().filter(check).count()
    });
    for seed in 0..20 {
        sender.send(run.commit(&ram(0..20, seed)).id).unwrap();
    }
    drop(sender);
    assert_eq!(reader.join().unwrap(), 20);
}

#[test]
fn files_are_private_and_a_store_can_be_moved() {
    let mut run = Run::new();
    let manifest = run.commit(&ram(0..3, 1));
    for file in run.files() {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    let elsewhere = tempfile::tempdir_in(run.dir.path().parent().unwrap()).unwrap();
    std::fs::rename(run.dir.path(), elsewhere.path()).unwrap();
    let store = Store::open(elsewhere.path(), None).unwrap();
    assert_eq!(store.manifest(manifest.id).unwrap(), manifest);
    assert_eq!(store.verify().unwrap(), []);
}

#[test]
fn wrong_requests_are_refused_by_name() {
    let (mut run, mut other) = (Run::new(), Run::new());
    let ours = run.commit(&[]).id;
    let theirs = other.commit(&[]).id;
    let checkpoint = run.open().checkpoint(ours).unwrap();
    let beyond = checkpoint.is_zero(Plane::Firmware, PageIndex(16)).unwrap_err();
    assert_eq!(beyond.to_string(), "page 16 is outside the 16 pages of firmware");
    assert!(matches!(run.open().checkpoint(CheckpointId(1)), Err(Error::NoCheckpoint { .. })));
    assert!(matches!(
        checkpoint.diff(&other.open().checkpoint(theirs).unwrap(), Plane::Ram),
        Err(Error::DifferentRuns)
    ));
    assert!(matches!(Writer::create(run.dir.path(), LAYOUT, None), Err(Error::AlreadyExists(_))));
    let empty = tempfile::tempdir().unwrap();
    assert!(matches!(Store::open(empty.path(), None), Err(Error::NotAStore(_))));
    let huge = Layout { disk_pages: u64::MAX, ..LAYOUT };
    assert!(matches!(Writer::create(empty.path(), huge, None), Err(Error::PlaneTooLarge { .. })));
    run.assert_intact();
}
