//! A prune frees what only old checkpoints needed, and nothing that a reader, the writer or a fork still uses.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use simuboost_store::{CheckpointId, Error, PageIndex, Plane, Pruner};

use crate::fixture::*;

/// The second checkpoint replaces every other page of the first, so no frame of the first pack is wholly dead.
fn interleaved() -> Run {
    let mut run = Run::new();
    run.commit(&ram(0..400, 1));
    run.commit(&ram(0..400, 2).into_iter().step_by(2).collect::<Vec<_>>());
    run
}

#[test]
fn space_comes_back_from_inside_frames_as_foreseen() {
    let run = interleaved();
    let (_, foreseen) = Pruner::open(run.dir.path()).unwrap().fit(&ids(&[1]), u64::MAX).unwrap();
    assert!(run.bytes() > 600 * PAGE);
    assert_eq!(run.prune(1), ids(&[0]));
    assert!((400 * PAGE..404 * PAGE).contains(&run.bytes()), "{}", run.bytes());
    assert!(foreseen.abs_diff(run.bytes()) < 4 * PAGE, "{foreseen}");
    run.assert_holds(&[1]);
}

#[test]
fn a_size_limit_takes_the_newest_that_fit_and_one_at_least() {
    let mut run = Run::new();
    (0..5).for_each(|step| drop(run.commit(&ram(0..100, step))));
    let pruner = Pruner::open(run.dir.path()).unwrap();
    let fitting = [0, 250, 350, 9999].map(|pages| pruner.fit(&ids(&[0, 1, 2, 3, 4]), pages * PAGE).unwrap().0);
    assert_eq!(fitting, [1, 2, 3, 5]);
}

#[test]
fn the_writer_forgets_what_is_pruned_and_remembers_the_rest() {
    let mut run = interleaved();
    run.prune(1);
    let old = ram(0..4, 1);
    let mut similar = old[2].2;
    similar.rotate_left(64);
    let puts = [(Plane::Ram, 900, old[0].2), (Plane::Ram, 901, old[1].2), (Plane::Ram, 902, similar)];
    let savings = run.commit(&puts).savings;
    assert_eq!((savings.duplicate_earlier, savings.delta), (PAGE, 0));
    run.assert_holds(&[1, 2]);
}

#[test]
fn a_notice_that_did_not_fit_on_the_disk_makes_the_writer_forget_everything() {
    let mut run = interleaved();
    run.prune(1);
    let notice = run.dir.path().join("draft.lock");
    fs::write(&notice, vec![0; fs::read(&notice).unwrap().len()]).unwrap();
    let old = ram(0..2, 1);
    assert_eq!(run.commit(&[(Plane::Ram, 900, old[0].2), (Plane::Ram, 901, old[1].2)]).savings.duplicate_earlier, 0);
    run.assert_holds(&[1, 2]);
}

#[test]
fn an_open_checkpoint_stops_a_prune_and_survives_the_rewriting_of_its_packs() {
    let mut run = interleaved();
    run.commit(&ram(0..2, 3));
    run.commit(&ram(0..2, 4));
    let (warm, cold) = (run.open(), run.open());
    // One reader has the first pack open, and the other knows only its old name.
    for store in [&warm, &cold] {
        drop(store.checkpoint(CheckpointId(0)).unwrap());
    }
    let readers = [warm, cold].map(|store| store.checkpoint(CheckpointId(1)).unwrap());
    let mut page = ZERO;
    readers[0].read_page(Plane::Ram, PageIndex(1), &mut page).unwrap();
    let first_pack = run.packs()[0].clone();
    assert_eq!(run.prune(3), ids(&[0]));
    assert!(!first_pack.exists());
    for (reader, index) in readers.iter().flat_map(|reader| (0..400).map(move |index| (reader, index))) {
        reader.read_page(Plane::Ram, PageIndex(index), &mut page).unwrap();
        assert!(page == run.states[1][&(Plane::Ram, index)]);
    }
    drop(readers);
    assert_eq!(run.prune(99), ids(&[1, 2]), "the newest stays");
    run.assert_holds(&[3]);
}

#[test]
fn packs_that_a_fork_shares_are_not_copied_and_the_fork_outlives_their_pruning() {
    let mut parent = interleaved();
    let child = parent.fork(0, directory());
    parent.prune(1);
    assert_eq!(parent.packs()[0].metadata().unwrap().nlink(), 2);
    parent.commit(&ram(0..400, 3));
    parent.prune(2);
    assert_eq!(child.packs()[0].metadata().unwrap().nlink(), 1);
    parent.assert_holds(&[2]);
    child.assert_intact();
}

#[test]
fn damage_is_neither_given_a_new_hash_nor_swept_around() {
    let run = interleaved();
    let pack = run.packs()[0].clone();
    flip(&pack, 6000);
    let pruner = Pruner::open(run.dir.path()).unwrap();
    pruner.remove_before(CheckpointId(1)).unwrap();
    assert!(matches!(pruner.sweep(), Err(Error::Damaged { file, .. }) if file == pack));

    let mut run = interleaved();
    run.commit(&ram(0..400, 3));
    let (before, newest) = (run.packs(), run.dir.path().join("checkpoints/00000002.json"));
    fs::remove_file(&newest).unwrap();
    assert!(
        matches!(Pruner::open(run.dir.path()).unwrap().sweep(), Err(Error::Damaged { file, .. }) if file == newest)
    );
    assert_eq!(run.packs(), before);
}

#[test]
fn both_versions_of_a_pack_that_a_crash_leaves_are_sound_and_one_is_swept() {
    let run = interleaved();
    let old = run.packs()[0].clone();
    let content = fs::read(&old).unwrap();
    run.prune(1);
    let after = run.packs();
    fs::write(&old, content).unwrap();
    run.assert_holds(&[1]);
    run.prune(1);
    assert_eq!(run.packs(), after);
}

/// Few distinct pages, so that the writer keeps meeting content that a prune is removing.
fn recurring(random: &mut fastrand::Rng) -> Vec<Put> {
    let page = |index| {
        let mut page = noise(random.u64(..150));
        if random.bool() {
            page[random.usize(..4096)] ^= 1;
        }
        (Plane::Ram, index, page)
    };
    (0..32).step_by(3).map(page).collect()
}

#[test]
fn a_writer_two_prunes_and_a_reader_work_at_once() {
    let (mut run, done) = (Run::new(), AtomicBool::new(false));
    run.commit(&[]);
    let (dir, store) = (run.dir.path().to_owned(), run.open());
    let prune = || {
        let mut removed = 0;
        while !done.load(Relaxed) {
            let pruner = Pruner::open(&dir).unwrap();
            removed += pruner.remove_before(CheckpointId(u32::MAX)).unwrap().len();
            pruner.sweep().unwrap();
        }
        removed
    };
    std::thread::scope(|scope| {
        let pruners = [scope.spawn(prune), scope.spawn(prune)];
        let work = scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while run.states.len() < 300 || store.checkpoints().unwrap()[0].0 < 200 {
                run.commit(&recurring(&mut random));
                if run.states.len() % 10 == 0 {
                    assert_eq!(store.verify().unwrap(), []);
                }
            }
        });
        let worked = work.join();
        done.store(true, Relaxed);
        assert!(pruners.map(|pruner| pruner.join().unwrap()).iter().sum::<usize>() >= 200);
        worked.unwrap();
    });
    run.assert_holds(&Vec::from_iter(store.checkpoints().unwrap().iter().map(|id| id.0)));
}

#[test]
fn a_thousand_checkpoints_of_which_twenty_stay_level_off() {
    let (mut run, mut random) = (Run::new(), fastrand::Rng::with_seed(2));
    let mut sizes = Vec::new();
    for step in 0..1000_u32 {
        let mut state = run.states.last().cloned().unwrap_or_default();
        let mut change = |index: u64| {
            let mut page =
                state.remove(&(Plane::Ram, index)).filter(|_| random.bool()).unwrap_or(noise(random.u64(..)));
            page[random.usize(..4096)] ^= 1;
            (Plane::Ram, index, page)
        };
        let first = u64::from(step) * 7 % 60;
        run.commit(&[change(first), change(first + 1), change(first + 4)]);
        if step % 25 == 24 {
            run.prune(step - 19);
            run.states[..step as usize - 19].iter_mut().for_each(State::clear);
            sizes.push((run.bytes(), run.files().len()));
        }
    }
    let peak = |sizes: &[(u64, usize)]| sizes.iter().fold((0, 0), |a, b| (b.0.max(a.0), b.1.max(a.1)));
    let (early, late) = (peak(&sizes[10..20]), peak(&sizes[30..]));
    assert!(late.0 < early.0 * 6 / 5 && late.1 < early.1 * 6 / 5, "{sizes:?}");
    run.assert_holds(&Vec::from_iter(980..1000));
}
