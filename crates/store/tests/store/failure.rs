//! A checkpoint whose write fails leaves nothing behind, and the next one holds its pages.

use std::process::Command;
use std::{env, fs};

use serde_json::json;
use simuboost_store::{CheckpointId, Error, PageIndex, Plane};

use crate::fixture::*;

#[test]
fn a_failed_manifest_takes_its_packs_with_it() {
    let mut run = Run::new();
    run.commit(&ram(0..10, 1));
    let before = run.files();
    let puts = ram(5..100, 2);
    let (checkpoints, hidden) = (run.dir.path().join("checkpoints"), run.dir.path().join("hidden"));
    fs::rename(&checkpoints, &hidden).unwrap();
    let mut draft = run.writer.begin();
    puts.iter().for_each(|(plane, index, page)| draft.put(*plane, PageIndex(*index), page).unwrap());
    assert!(matches!(draft.commit(json!(null)), Err(Error::Io { .. })));
    fs::rename(&hidden, &checkpoints).unwrap();
    assert_eq!(run.files(), before);

    let manifest = run.commit(&puts);
    assert_eq!((manifest.id, manifest.savings.duplicate_earlier), (CheckpointId(1), 0));
    run.assert_intact();
}

/// Runs itself again under a limit on the size of files, which fails writes halfway as a full disk does.
#[test]
fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    const LIMITED: &str = "SIMUBOOST_TEST_LIMITED";
    if env::var_os(LIMITED).is_none() {
        let output = Command::new("sh")
            .args(["-c", r#"trap '' XFSZ; ulimit -f 1024; exec "$0" a_full_disk_is_a_clear_error"#])
            .arg(env::current_exe().unwrap())
            .env(LIMITED, "1")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && text.contains("1 passed"), "{text}");
        return;
    }
    let mut run = Run::new();
    run.commit(&ram(0..10, 1));
    let before = run.files();
    let puts = ram(0..1000, 2);
    let mut draft = run.writer.begin();
    let error = puts.iter().find_map(|(plane, index, page)| draft.put(*plane, PageIndex(*index), page).err());
    let message = error.expect("the limit is reached").to_string();
    assert!(message.starts_with("cannot write") && message.contains("packs"), "{message}");
    assert!(matches!(draft.put(Plane::Ram, PageIndex(0), &ZERO), Err(Error::DraftFailed)));
    assert!(matches!(draft.commit(json!(null)), Err(Error::DraftFailed)));
    assert_eq!(run.files(), before);
    run.assert_intact();

    run.commit(&puts[..100]);
    run.assert_intact();
}

#[test]
fn what_a_crash_leaves_is_not_damage() {
    let mut run = Run::new();
    run.commit(&ram(0..10, 1));
    run.commit(&ram(0..10, 2));
    run.states.pop();
    let checkpoints = run.dir.path().join("checkpoints");
    fs::rename(checkpoints.join("00000001.json"), checkpoints.join("partial.tmp")).unwrap();
    fs::rename(checkpoints.join("00000001.last"), checkpoints.join("00000000.last")).unwrap();
    fs::write(run.dir.path().join("packs/partial.tmp"), "half a frame").unwrap();
    run.assert_intact();
}
