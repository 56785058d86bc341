//! `copy` between directories, which needs no cluster.

use crate::sandbox::*;

fn record(sandbox: &Sandbox, name: &str) {
    sandbox.compile(&source("boot_sector.s"), "boot.o", "-c -Wa,--defsym,ROUNDS=0");
    sandbox.sh("[ -e boot.img ] || { objcopy -O binary -j .text boot.o boot.img; truncate -s 1M boot.img; }");
    let recorder = sandbox.spawn(sandbox.command("record --memory 32M --interval 20ms --disk boot.img -o", &[name]));
    recorder.end_after(name, 10).status(0);
}

#[test]
fn a_copy_sends_only_what_is_missing_and_keeps_both_sides_results() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    record(&sandbox, "r");
    sandbox.json("copy r c", &[]);
    assert_eq!(sandbox.json("copy r c", &[])["files"], 0);
    assert_eq!(sandbox.sh("find c -perm /077"), "");
    sandbox.sh("rm c/checkpoints/00000003.json c/packs/00000002-*");
    assert_eq!(sandbox.json("copy r c", &[])["files"], 2);
    assert_eq!(sandbox.json("verify c", &[])["ok"], true);

    sandbox.json("simulate r --intervals 1 -a count", &[]);
    sandbox.json("simulate c --intervals 2 -a count", &[]);
    sandbox.json("copy r c", &[]);
    assert_eq!(sandbox.json("copy r c", &[])["files"], 0);
    sandbox.sh("diff -r r/results/001-count c/results/002-count; test -d c/results/001-count/000002-000003");
}

#[test]
fn a_copy_spreads_no_damage_and_overwrites_nothing() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    record(&sandbox, "r");
    record(&sandbox, "other");
    sandbox.sh("mkdir papers; echo mine > papers/thesis");
    for taken in ["other", "papers"] {
        sandbox.simuboost("copy r", &[taken]).status(1).says(&[taken, "never overwritten"]);
    }
    assert_eq!(sandbox.sh("ls papers"), "thesis\n");
    sandbox.simuboost("copy r ftp://host/r", &[]).status(2).says(&["s3://BUCKET/NAME"]);

    sandbox.sh("ln -sf ../papers/thesis other/kernel.log");
    sandbox.simuboost("copy other leak", &[]).status(1).says(&["kernel.log", "symbolic link"]);
    assert!(!sandbox.path("leak/kernel.log").exists());

    sandbox.sh("printf damage | dd of=$(echo r/packs/00000003-*) bs=1 seek=9 conv=notrunc status=none");
    sandbox.simuboost("copy r c", &[]).status(1).says(&["packs/00000003-", "damaged"]);
    assert_eq!(sandbox.sh("find c -name '00000003-*' -o -name '.*'"), "");
}

#[test]
fn copies_of_a_pruned_run_stay_whole() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let overwrite = "while :; do head -c 300k /dev/urandom >f; sync; sleep 0.1; done";
    let recorder = sandbox.spawn(sandbox.command("record --memory 128M --interval 50ms -o r -- sh -c", &[overwrite]));
    recorder.end_after("r", 16).status(0);
    let all = sandbox.json("copy r whole", &[])["checkpoints"].clone();
    sandbox.json("prune r --keep-last 2", &[]);
    assert_ne!(sandbox.sh("ls r/packs"), sandbox.sh("ls whole/packs"));
    for (words, checkpoints) in [("r whole", &all), ("r part", &2.into()), ("whole part", &all)] {
        assert_eq!(sandbox.json(&format!("copy {words}"), &[])["checkpoints"], *checkpoints);
        assert_eq!(sandbox.json("verify", &[words.split(' ').nth(1).unwrap()])["ok"], true);
    }
    assert_eq!(sandbox.sh("ls part/packs"), sandbox.sh("ls whole/packs"));
}
