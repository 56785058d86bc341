//! A store from a stranger: each limit is a quick refusal, and no forgery crashes a reader, a prune or a repair.
//!
//! `SIMUBOOST_FUZZ_SEEDS=A..B` runs the fuzzer on other seeds than its few usual ones.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};
use simuboost_store::{CheckpointId, Error, PageIndex, Plane, Pruner, Result, Store, Writer};

use crate::fixture::*;
use crate::forge::*;

const LAST: &str = "checkpoints/00000002.json";

/// Has every kind of frame, record and entry.
fn varied() -> Run {
    let mut run = Run::new();
    let compressible = |index| (Plane::Ram, index, noise(index).map(|byte| byte & 3));
    let mut puts: Vec<_> = ram(0..8, 1).into_iter().chain((300..304).map(compressible)).collect();
    puts.extend([(Plane::Disk, 1, ZERO), (Plane::Firmware, 2, noise(BASE_SEED + 2))]);
    run.commit_after_reading(&[PageIndex(2)], &puts);
    for step in 1..3 {
        let mut draft = run.writer.begin();
        for (plane, index, page) in puts.iter_mut().step_by(2) {
            page[step] ^= 1;
            page.rotate_left(if *index == 2 { 400 } else { 0 });
            draft.put(*plane, PageIndex(*index), page).unwrap();
        }
        draft.attach("log", &[&puts[0].2[..], b"and more"].concat()).unwrap();
        draft.commit(json!(null)).unwrap();
    }
    run.stop();
    run
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("a refusal").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_few_nodes_cannot_claim_billions_of_pages() {
    let run = varied();
    let forger = Forger::new(run.dir.path());
    let root = forger.write_map(9, 4, forger.entry(&ZERO, 0, 0), repeating);
    forger.edit("store.json", |header| header["layout"]["ram_pages"] = json!(1_u64 << 32));
    forger.edit(LAST, |manifest| {
        manifest["roots"][0] = root.into();
        manifest["attachments"]["log"] = json!({"bytes": u32::MAX, "root": "0"});
    });
    let checkpoint = run.open().checkpoint(CheckpointId(2)).unwrap();
    assert_refused(checkpoint.occupied(Plane::Ram), "occurs twice in one page map");
    assert_refused(checkpoint.attachment("log"), "occurs twice in one attachment");
    assert!(run.open().verify().unwrap().iter().any(|damage| damage.problem.contains("occurs twice")));
}

#[test]
fn sizes_beyond_the_limits_are_refused_unread() {
    let run = varied();
    let (forger, last) = (Forger::new(run.dir.path()), CheckpointId(2));
    let grow = |path| fs::File::options().write(true).open(path).unwrap().set_len(1 << 40).unwrap();
    let (number, mut frames) = take_pack(&run.packs()[2]);
    frames.iter_mut().for_each(|frame| frame.1 = zstd::bulk::compress(&vec![0; 64 << 20], 1).unwrap());
    forger.write_pack(number, &frames);
    assert_refused(run.open().checkpoint(last).unwrap().occupied(Plane::Ram), "cannot be decompressed");
    grow(run.packs()[2].clone());
    assert!(run.open().verify().unwrap().iter().any(|damage| damage.problem.contains("more than the limit")));

    let attachments = (0..4097).map(|name| (name.to_string(), json!({"bytes": 0, "root": "0"})));
    forger.edit(LAST, |manifest| manifest["attachments"] = attachments.collect());
    assert_refused(run.open().checkpoint(last), "limit of 4096 attachments");
    grow(run.dir.path().join(LAST));
    assert_refused(run.open().checkpoint(last), "more than the limit of 16777216");
    forger.edit("store.json", |header| header["layout"]["disk_pages"] = json!(u64::MAX));
    assert_refused(Store::open(run.dir.path(), None), "more than the limit of 4294967296");
}

#[test]
fn links_and_pipes_are_neither_read_nor_written_through() {
    let (run, outside) = (varied(), directory());
    let (pack, manifest, secret) = (run.packs()[2].clone(), run.dir.path().join(LAST), outside.path().join("secret"));
    fs::rename(&pack, &secret).unwrap();
    let content = fs::read(&secret).unwrap();
    for name in [pack.to_str().unwrap(), "packs/rewrite.tmp", "writer.lock", "draft.lock"] {
        symlink(&secret, run.dir.path().join(name)).unwrap();
    }
    fs::remove_file(&manifest).unwrap();
    assert!(Command::new("mkfifo").arg(&manifest).status().unwrap().success());
    let damage = run.open().verify().unwrap();
    assert_eq!(damage.iter().map(|damage| &damage.file).collect::<Vec<_>>(), [&manifest, &pack]);
    assert!(damage.iter().all(|damage| damage.problem == "it is not a regular file"));
    assert_eq!(run.open().repair().unwrap().lost, ids(&[2]));
    run.prune(1);
    assert_eq!(run.open().verify().unwrap(), []);
    assert!(fs::read(&secret).unwrap() == content);

    fs::rename(run.dir.path().join("packs"), outside.path().join("packs")).unwrap();
    symlink(outside.path().join("packs"), run.dir.path().join("packs")).unwrap();
    assert_refused(Pruner::open(run.dir.path()), "symbolic link");
}

fn extreme(random: &mut Rng) -> u64 {
    let near = [0, 1 << 3, 1 << 8, 1 << 10, 1 << 12, 1 << 16, 1 << 31, 1 << 32, 1 << 63, random.u64(..)];
    near[random.usize(..near.len())].wrapping_add_signed(random.i64(-1..=2))
}

/// Mostly near the ends, where the counts, parents and lengths are.
fn mutate_bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        let near = random.usize(..24).min(bytes.len());
        let at = [near, bytes.len() - near, random.usize(..=bytes.len())][random.usize(..3)];
        let value = extreme(random).to_le_bytes();
        let value = &value[..1 << random.u8(..4)];
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, value.iter().copied())),
            2..5 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            _ => bytes.iter_mut().skip(at).zip(value).for_each(|(byte, new)| *byte = *new),
        }
    }
}

fn mutate_json(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Array(items) if !items.is_empty() && random.u8(..8) > 0 => {
            let position = random.usize(..items.len());
            mutate_json(&mut items[position], random);
        }
        Value::Object(fields) if !fields.is_empty() && random.u8(..16) > 0 => {
            let position = random.usize(..fields.len());
            mutate_json(fields.values_mut().nth(position).unwrap(), random);
        }
        Value::String(text) => {
            let entry = u128::from_str_radix(text, 16).unwrap_or(0);
            *text = format!("{:x}", if random.bool() { entry ^ 1 << random.u8(64..128) } else { any_entry(random) });
        }
        _ => *value = extreme(random).into(),
    }
}

/// With no digest, or with one that is wrong.
fn any_entry(random: &mut Rng) -> u128 {
    let record = random.u64(..5) << 32 | random.u64(..6) << 16 | random.u64(..10);
    u128::from(if random.u8(..4) > 0 { record } else { extreme(random) }) << 64 | random.u128(..2)
}

fn forge(run: &Run, random: &mut Rng) {
    let (forger, pack) = (Forger::new(run.dir.path()), run.packs()[random.usize(..3)].clone());
    let manifest = format!("checkpoints/{:08}.json", random.u8(..3));
    match random.u8(..12) {
        0 => forger.edit("store.json", |header| mutate_json(&mut header["layout"], random)),
        1..3 => forger.edit(&manifest, |manifest| mutate_json(manifest, random)),
        3 => {
            let [first, last] = [(); 2].map(|()| extreme(random) & u64::from(u32::MAX));
            let names = [format!("{first:08}-{last:08}.gone"), format!("{last:08}.last"), format!("{last}.last")];
            fs::write(run.dir.path().join("checkpoints").join(&names[random.usize(..3)]), "").unwrap();
        }
        4..6 => {
            let (number, plane) = (random.u32(4..1 << 31), random.usize(..3));
            let root = forger.write_map(number, random.u32(1..4), forger.entry(&ZERO, 0, 0), |below| {
                let mut node = ZERO;
                for _ in 0..random.usize(..4) {
                    let position = if random.bool() { random.usize(..2) } else { random.usize(..256) };
                    node.as_chunks_mut().0[position] =
                        if random.bool() { below } else { any_entry(random) }.to_le_bytes();
                }
                node
            });
            // An earlier forgery may have left no roots.
            forger.edit(&manifest, |manifest| {
                if let Some(old) = manifest.pointer_mut(&format!("/roots/{plane}")) {
                    *old = root.into();
                }
            });
        }
        _ => {
            let (number, mut frames) = take_pack(&pack);
            let position = random.usize(..frames.len());
            let (label, stored) = &mut frames[position];
            match zstd::bulk::decompress(stored, 1 << 16) {
                _ if random.u8(..6) == 0 => *label ^= 1 << random.u8(16..32),
                Ok(mut content) if random.u8(..6) > 0 => {
                    mutate_bytes(&mut content, random);
                    *stored = zstd::bulk::compress(&content, 1).unwrap();
                }
                _ => mutate_bytes(stored, random),
            }
            forger.write_pack(number, &frames);
        }
    }
}

fn read_everything(store: &Store, id: CheckpointId) -> Result<()> {
    let checkpoint = store.checkpoint(id)?;
    match checkpoint.attachment("log") {
        Ok(_) | Err(Error::NoAttachment { .. }) => {}
        Err(error) => return Err(error),
    }
    Plane::ALL
        .into_iter()
        .try_for_each(|plane| checkpoint.read_pages(plane, &checkpoint.occupied(plane)?, |_, _| Ok(())))
}

/// Tells whether the forgery was noticed.
fn survive(seed: u64) -> bool {
    let (run, random) = (varied(), &mut Rng::with_seed(seed));
    (0..random.u8(1..4)).for_each(|_| forge(&run, random));
    if random.u8(..4) == 0 {
        let pack = &run.packs()[random.usize(..3)];
        let mut bytes = fs::read(pack).unwrap();
        mutate_bytes(&mut bytes, random);
        fs::write(pack, bytes).unwrap();
    }
    let Ok(store) = Store::open(run.dir.path(), Some(run.base.clone())) else { return true };
    let damage = store.verify().unwrap();
    for id in store.checkpoints().unwrap() {
        let affected = damage.iter().any(|damage| damage.checkpoints.contains(&id));
        let read = read_everything(&store, id);
        assert!(affected || read.is_ok(), "verify passed checkpoint {id}: {read:?}");
        // A refusal is as good as a success here. Only a panic is wrong.
        let _ = store.checkpoint(id).and_then(|parent| {
            let dir = directory();
            let mut writer = Writer::fork(&parent, dir.path())?;
            let mut draft = writer.begin();
            draft.put(Plane::Ram, PageIndex(0), &noise(5))?;
            draft.commit(json!(null))
        });
    }
    if random.bool() {
        let pruner = Pruner::open(run.dir.path()).unwrap();
        let _ = pruner.remove_before(CheckpointId(1)).and_then(|_| pruner.sweep());
    }
    store.repair().unwrap();
    assert_eq!(store.verify().unwrap(), [], "after a repair");
    run.prune(2);
    assert_eq!(store.verify().unwrap(), [], "after a prune");
    !damage.is_empty()
}

#[test]
fn fuzzed_stores_are_read_or_refused_and_verify_after_a_repair() {
    let seeds = std::env::var("SIMUBOOST_FUZZ_SEEDS").unwrap_or("0..300".into());
    let [first, end] = <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    let outcomes: Vec<_> = (first..end).map(|seed| (seed, std::panic::catch_unwind(|| survive(seed)).ok())).collect();
    let failed: Vec<_> = outcomes.iter().filter(|(_, outcome)| outcome.is_none()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "seeds {failed:?}");
    assert!(outcomes.iter().filter(|(_, noticed)| *noticed == Some(true)).count() >= outcomes.len() / 2);
}
