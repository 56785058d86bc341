//! Other people's plugins.

use crate::sandbox::*;
use std::path::Path;

fn counted(dir: &serde_json::Value) -> u64 {
    let text = std::fs::read_to_string(Path::new(dir.as_str().unwrap()).join("opcodes.txt")).unwrap();
    text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn the_example_plugin_writes_each_interval_and_merges_on_each_qemu() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/plugin/opcodes.c");
        sandbox.compile(&example, "op,codes.so", "-shared -fPIC");
        let merge = "sum() { for dir; do cat \"$dir/opcodes.txt\"; done | awk '{ n += $NF } END { printf \"%.0f\", n }'; }; sum";
        let words = "run --json --memory 128M --interval 200ms --plugin op,codes.so,out={out} -o r,1 --merge";
        let script = "while :; do seq 500 | sort | wc; sleep 0.1; done";
        let run = sandbox.spawn(sandbox.command(words, &[merge, "--qemu", &qemu, "--", "sh", "-c", script]));
        let run = run.end_after("r,1", 3).status(0).json();
        assert_exact(&run, 4);
        let each: Vec<_> = items(&run, "intervals").iter().map(|interval| counted(&interval["output_dir"])).collect();
        assert_eq!(run["results"]["merge"], each.iter().sum::<u64>());
        let instructions = total(&run, "intervals", "instructions");
        assert!(each.iter().sum::<u64>().abs_diff(instructions) < instructions / 100);

        let words = "simulate r,1 --intervals 2 --warmup 1 -a count --plugin op,codes.so,out={out} --qemu";
        let warm = sandbox.json(words, &[&qemu]);
        assert!(
            counted(&items(&warm, "intervals")[0]["output_dir"]).abs_diff(each[1] + each[2]) < (each[1] + each[2]) / 50
        );
        assert!(warm["results"]["count"]["instructions"].as_u64().unwrap().abs_diff(each[2]) <= each[2] / 50);
    }
}

#[test]
fn a_plugin_that_cannot_load_or_crashes_is_named() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("faulty_plugin.c"), "future.so", "-shared -fPIC -DVERSION=999");
    sandbox.simuboost("run --plugin future.so -o r -- true", &[]).status(1).says(&["future.so", "999"]);
    assert!(!sandbox.path("r").exists());
    sandbox.compile(&source("faulty_plugin.c"), "crash.so", "-shared -fPIC");
    sandbox.simuboost("run --memory 128M --plugin crash.so -o r -- true", &[]).status(1).says(&[
        "crash.so",
        "signal",
        "no results",
    ]);
    assert_exact(&sandbox.json("verify r --replay", &[]), 1);
}
