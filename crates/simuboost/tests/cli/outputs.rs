//! The files that a command writes: they are listed, are on the last checkpoint's disk, and can be fetched.

use crate::sandbox::*;
use serde_json::json;

#[test]
fn the_last_disk_has_what_was_not_synced_and_the_flush_is_in_no_interval() {
    needs_x86_64!();
    let script = "mkdir d; head -c 2097152 /dev/urandom > d/noise; md5sum d/noise; echo more >> old; cat same >/tmp/x";
    for guest in ["", "--isolate --copy old --copy same"] {
        let sandbox = Sandbox::new();
        sandbox.sh("echo old > old; echo same > same");
        let words = format!("run --json -a profile:top=9999 --memory 128M --interval never {guest} -o r -- sh -c");
        let run = sandbox.simuboost(&words, &[script]).status(0).json();
        assert_exact(&run, 1);
        assert_eq!(items(&run, "checkpoints").len(), 2);
        assert_eq!(run["changed_files"], json!([{"path": "d/noise", "bytes": 2 << 20}, {"path": "old", "bytes": 9}]));
        let profile = run["results"]["profile"].to_string();
        assert!(profile.contains("ext4_da_write_begin") && !profile.contains("ksys_sync"));
        assert!(number(&sandbox.json("diff r 0 1", &[])["disk"]["pages"]) >= 512);

        sandbox.json("export r last --files all --disk image", &[]);
        assert_eq!(sandbox.sh("cd all; md5sum d/noise"), sandbox.read("r/console.log"));
        assert_eq!(sandbox.sh("ls all; cat all/old old"), "d\nold\nold\nmore\nold\n");
        sandbox.sh("PATH=$PATH:/usr/sbin debugfs -R \"cat $PWD/d/noise\" image | cmp - all/d/noise");
        sandbox.json("export r last --files some /tmp/x same d", &[]);
        assert_eq!(sandbox.sh("cd some; cat x same; ls d"), "same\nsame\nnoise\n");
        sandbox.simuboost("export r last --files some absent", &[]).status(1).says(&["absent", "no such file"]);
    }
}

#[test]
fn the_terminal_names_the_files_and_the_command_that_fetches_them() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let outcome = sandbox.simuboost("record --memory 128M -o", &["my run", "--", "touch", "made"]).status(0);
    let advice = outcome.says(&["1 file (made)"]).stdout.split('`').nth(1).unwrap().to_owned();
    sandbox.sh(&advice.replace("simuboost", BINARY));
    assert!(sandbox.path("made").exists());
}

#[test]
fn a_checkpoint_in_the_middle_gives_files_that_were_only_in_the_page_cache() {
    needs_x86_64!();
    for mode in ["", "--mode fast --accel tcg"] {
        let sandbox = Sandbox::new();
        let words = format!("record --memory 128M --interval never {mode} -o r -- sh -c");
        let script = format!("echo only-in-ram > f; echo written; {SPIN}");
        let recorder = sandbox.spawn(sandbox.command(&words, &[&script]));
        wait_for("the file", || sandbox.read("r/console.log").contains("written").then_some(()));
        sandbox.json("control r checkpoint middle", &[]);
        recorder.end_after("r", 1).status(0);
        assert_eq!(sandbox.json("diff r 0 middle", &[])["disk"]["pages"], 0);
        sandbox.json("export r middle --files out", &[]);
        assert_eq!(sandbox.read("out/f"), "only-in-ram\n");
        assert_eq!(sandbox.json("export r 0 --files none", &[])["files"], json!([]));
    }
}
