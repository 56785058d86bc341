//! What the processor did, where QEMU does not report it, and which code is to blame.

use crate::sandbox::*;
use serde_json::Value;

/// As in `effects.c`.
const ROUNDS: u64 = 20_000;

fn record(sandbox: &Sandbox, qemu: &str) {
    sandbox.compile(&source("effects.c"), "effects", "-g -no-pie");
    sandbox.json("record --memory 128M --interval 10ms -o r --qemu", &[qemu, "--", "./effects"]);
}

fn function<'a>(result: &'a Value, name: &str) -> &'a Value {
    let found = items(result, "functions").iter().find(|function| function["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {result}"))
}

/// Interrupts disturb the caches now and then.
#[track_caller]
fn assert_per_round(count: &Value, expected: u64) {
    assert!(number(count).abs_diff(expected * ROUNDS) < ROUNDS / 100, "{count} for {expected} in each round");
}

#[test]
fn hints_masks_and_second_pages_reach_the_caches_on_each_qemu() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        record(&sandbox, &qemu);
        let analyses = "-a count -a cache:by=line,top=9999 -a branch:by=function,top=9999 -a profile:top=9999 \
                        -a branch:predictor=tage,by=function,top=9999";
        let simulation = sandbox.json(&format!("simulate r --jobs 2 {analyses} --qemu"), &[&qemu]);
        assert_exact(&simulation, 2);
        let results = &simulation["results"];

        let misses = |name| &function(&results["cache"], name)["misses"];
        for (name, expected) in [("within_page", 1), ("across_pages", 2), ("prefetched", 0), ("masked", 1)] {
            eprintln!("{name} on {qemu}");
            assert_per_round(&misses(name)["l1d"], expected);
        }
        for level in ["l1d", "l2", "llc"] {
            assert_per_round(&misses("flushed")[level], 1);
        }
        let lines = items(&results["cache"], "lines");
        assert!(lines.iter().take(3).any(|line| line["file"].as_str().unwrap().ends_with("effects.c")), "{lines:?}");

        let user = &results["count"]["user"];
        let not_retired = number(&user["instructions"]) - number(&user["retired"]);
        assert!((50 * ROUNDS..51 * ROUNDS).contains(&not_retired), "{user}");

        for predictor in ["branch", "branch-2"] {
            let wrong = |name| number(&function(&results[predictor], name)["misses"]["conditional"]);
            assert!(wrong("random_branches").abs_diff(ROUNDS / 2) < ROUNDS / 20, "{}", wrong("random_branches"));
            assert!(wrong("counted_down") < ROUNDS / 20);
        }
        assert_eq!([&results["branch"]["exact"], &results["branch-2"]["exact"]], [true, false]);

        let inclusive = |name| number(&function(&results["profile"], name)["inclusive"]);
        assert!(inclusive("counted_down") >= 100 * ROUNDS && inclusive("caller") > inclusive("counted_down"));
        let stacks = sandbox.read(format!("{}/profile.folded", simulation["output_dir"].as_str().unwrap()));
        assert!(stacks.contains(";main;caller;counted_down "), "{stacks:.2000}");
    }
}

#[test]
fn a_branch_before_an_interrupt_is_exported_as_taken() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    record(&sandbox, &qemus()[0]);
    sandbox.json("simulate r -a trace:values=off --qemu", &[&qemus()[0]]);
    sandbox.json("trace r -o r.champsimtrace.zst", &[]);
    sandbox.sh("zstd -qd r.champsimtrace.zst");
    let trace = std::fs::read(sandbox.path("r.champsimtrace")).unwrap();
    let records: Vec<_> = trace.chunks(64).collect();
    let pc = |record: &[u8]| u64::from_le_bytes(record[..8].try_into().unwrap());
    let symbol = sandbox.sh("nm -S effects | grep counted_down");
    let [start, size] = [0, 1].map(|at| u64::from_str_radix(symbol.split(' ').nth(at).unwrap(), 16).unwrap());
    let is_in_function = |record: &[u8]| (start..start + size).contains(&pc(record));
    let is_its_branch = |record: &[u8]| is_in_function(record) && record[8] == 1;

    let interrupted = records.windows(2).filter(|pair| is_its_branch(pair[0]) && pc(pair[1]) >> 63 == 1).count();
    assert!(interrupted > 0, "no interrupt came right after the branch");
    assert_eq!(records.iter().filter(|record| is_its_branch(record) && record[9] == 0).count(), 1);
}

#[test]
fn cachegrind_finds_the_same_misses_and_its_tools_read_ours() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let example = repository().join("examples/columns.c");
    sandbox.compile(&example, "columns", "-g");
    let geometry = "--D1=32768,8,64 --I1=32768,8,64 --LL=8388608,16,64";
    sandbox.sh(&format!("valgrind --tool=cachegrind --cache-sim=yes {geometry} --cachegrind-out-file=peer ./columns"));
    let run = sandbox.json("run --memory 128M -a cache:by=line -o r --qemu", &[&qemus()[0], "--", "./columns"]);

    // After the line's number come three columns each for instructions, reads and writes, with L1 misses in the middle.
    let peer = sandbox.read("peer");
    let peer_misses = |name: &str| -> u64 {
        let lines = peer.split(&format!("fn={name}\n")).nth(1).unwrap().lines();
        let rows = lines.map_while(|line| line.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>().ok());
        rows.map(|row| row[5] + row[8]).sum()
    };
    for name in ["fill", "add_up"] {
        let (ours, theirs) = (number(&function(&run["results"]["cache"], name)["misses"]["l1d"]), peer_misses(name));
        assert!(ours.abs_diff(theirs) < theirs / 50, "{name}: {ours} against {theirs}");
    }

    let annotated = sandbox.sh(&format!("callgrind_annotate {}/callgrind.out", run["output_dir"].as_str().unwrap()));
    assert!(annotated.contains("columns.c:add_up") && annotated.contains("sum += "), "{annotated}");

    let fixed = std::fs::read_to_string(example).unwrap().replace("[j][i]", "[i][j]");
    std::fs::write(sandbox.path("fixed.c"), fixed).unwrap();
    sandbox.compile(&sandbox.path("fixed.c"), "columns", "-g");
    sandbox.json("run --memory 128M -a cache:by=line -o fixed --qemu", &[&qemus()[0], "--", "./columns"]);
    let comparison = sandbox.json("compare r fixed -o page.html", &[]);
    let cache = &comparison["analyses"][0];
    let total = items(cache, "totals").iter().find(|total| total["name"] == "l1d misses").unwrap();
    assert!(total["ratio"].as_f64().unwrap() < 0.5, "{total}");
    assert_eq!(cache["functions"][0]["name"], "add_up");
    assert!(sandbox.read("page.html").contains("add_up"));
    sandbox.simuboost("compare r fixed", &[]).status(0).says(&["l1d misses by function", "dtlb misses by function"]);
}

#[test]
fn traces_go_to_other_simulators_with_their_weights() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let qemu = &qemus()[0];
    record(&sandbox, qemu);
    let count = sandbox.json("simulate r -a count --qemu", &[qemu])["results"]["count"].clone();

    // A command that has `expr` turn the bytes of its input into records.
    let piped = sandbox.json("simulate r --pieces 3 --qemu", &[qemu, "--pipe", "expr $(wc -c) / 64 - {warmup}"]);
    let parts = items(&piped["results"]["pipe"], "parts");
    assert!(parts.len() == 3 && parts.iter().all(|part| part["output"]["value"] == part["instructions"]), "{parts:?}");
    assert_eq!(parts.iter().map(|part| number(&part["instructions"])).sum::<u64>(), count["instructions"]);
    sandbox.simuboost("simulate r --serial --qemu", &[qemu, "--pipe", "exit 9"]).status(1).says(&["exit 9", "failed"]);

    let written = sandbox.json("simpoints r --window 500k --window-warmup 100k --clusters 3 -o points --qemu", &[qemu]);
    let points = items(&written, "points");
    let weights: f64 = points.iter().map(|point| point["weight"].as_f64().unwrap()).sum();
    assert!(points.len() > 1 && (weights - 1.0).abs() < 1e-9, "{written}");
    for point in points {
        let bytes = sandbox.sh(&format!("xz -dc points/{} | wc -c", point["file"].as_str().unwrap()));
        assert_eq!(bytes.trim().parse(), Ok(64 * (number(&point["warmup"]) + number(&point["instructions"]))));
    }
}
