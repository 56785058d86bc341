//! The built-in analyses give the serial run's answers however a recording is cut, and the answers are right.

use crate::sandbox::*;
use rustc_hash::FxHasher;
use serde_json::Value;
use simuboost_analysis::trace::Trace;
use std::fs;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

const ANALYSES: &str =
    "-a count -a cache -a workingset:window=1M -a trace:chunk=4M -a bbv:window=500k -a profile:top=9999";

/// Stores a value that can be looked for, and has a function of a known length: 2 × 100,000 + 2 instructions.
const PROGRAM: &str = r#"
    #include <stdio.h>
    __asm__(".text; .type countdown, @function; countdown: mov $100000, %eax; 1: dec %eax; jnz 1b; ret;"
            ".size countdown, . - countdown");
    void countdown(void);
    volatile unsigned long mark;
    int main(void) { countdown(); mark = 0x5eed0fca11ab1e; return printf("%p\n", (void *)&mark) < 0; }"#;

const SCRIPT: &str = "for i in 1 2 3; do ./known; seq 300 | sort -r | gzip > f$i; sync; done";

fn results_dir(sandbox: &Sandbox, simulation: &Value) -> PathBuf {
    sandbox.path(simulation["output_dir"].as_str().unwrap())
}

/// The number of records, and a hash of every field of all of them.
fn digest(dir: &Path) -> (u64, u64) {
    let (mut records, mut hasher) = (0, FxHasher::default());
    let read = Trace::open(dir).unwrap().read(0..u64::MAX, |record| {
        records += 1;
        record.hash(&mut hasher);
        Ok::<_, simuboost_analysis::Error>(())
    });
    read.unwrap();
    (records, hasher.finish())
}

#[test]
fn every_analysis_equals_the_serial_run_in_pieces_and_in_stretches_on_each_qemu() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        fs::write(sandbox.path("known.c"), PROGRAM).unwrap();
        sandbox.compile(&sandbox.path("known.c"), "known", "-no-pie");
        let guest = [&qemu, "--", "sh", "-c", SCRIPT];
        sandbox.json("record --memory 128M --interval 10ms --copy known -o r --qemu", &guest);
        let simulate = |how: &str| sandbox.json(&format!("simulate r {how} {ANALYSES} --qemu"), &[&qemu]);

        let serial = simulate("--serial");
        let (results, serial_dir) = (&serial["results"], results_dir(&sandbox, &serial));
        let serial_digest = digest(&serial_dir);
        assert_eq!(serial_digest.0, number(&results["trace"]["records"]));
        let csv = |dir: &Path, range: &str| {
            sandbox.simuboost("trace --format csv --range", &[range, dir.to_str().unwrap()]).status(0).stdout
        };
        let intervals = sandbox.checkpoints("r") - 1;
        for (how, pieces) in [("--pieces 1", 1), ("--pieces 2", 2), ("--pieces 7", 7), ("--jobs 2", intervals)] {
            let parallel = simulate(how);
            assert_exact(&parallel, pieces);
            let has_continued = items(&parallel, "intervals").iter().any(|interval| interval["continued"] == true);
            assert_eq!(has_continued, how == "--jobs 2");
            let (dir, case) = (results_dir(&sandbox, &parallel), format!("with {how} on {qemu}"));
            for (analysis, expected) in results.as_object().unwrap() {
                assert!(parallel["results"][analysis] == *expected, "{analysis} differs {case}");
            }
            for file in [items(&results["bbv"], "files"), items(&results["profile"], "files")].concat() {
                let read = |dir: &Path| fs::read(dir.join(file.as_str().unwrap())).unwrap();
                assert!(read(&dir) == read(&serial_dir), "{file} differs {case}");
            }
            assert_eq!(digest(&dir), serial_digest, "the trace differs {case}");

            let last_cut = number(&items(&parallel, "intervals")[pieces - 1]["results"]["trace"]["first"]);
            let around = format!("{}..{}", last_cut.saturating_sub(50), last_cut + 50);
            assert_eq!(csv(&dir, &around), csv(&serial_dir, &around));
        }

        for analysis in ["trace", "bbv", "profile"] {
            assert_eq!(results[analysis]["instructions"], results["count"]["instructions"]);
        }
        let trace_bytes = number(&serial["intervals"][0]["results"]["trace"]["bytes"]);
        assert!(33 * trace_bytes <= 32 * serial_digest.0, "the trace takes {trace_bytes} bytes");
        assert!(items(&results["bbv"], "simpoints").len() > 1);
        check_profile(&results["profile"], results["trace"]["values"] == true);
        check_filtered_trace(&sandbox, &qemu);
    }
}

/// A QEMU that is new enough to offer values also offers CR3.
fn check_profile(profile: &Value, knows_processes: bool) {
    let function = |name: &str| {
        let found = items(profile, "functions").iter().find(|function| function["name"] == name);
        found.unwrap_or_else(|| panic!("the profile lacks {name}"))
    };
    let is_in = |entry: &Value, key: &str, file: &str| entry[key].as_str().unwrap().ends_with(file);
    assert_eq!(function("countdown")["instructions"], 3 * 200_002);
    assert!(is_in(function("main"), "object", "/known"));
    assert!(is_in(function("printf"), "object", "/libc.so.6"));
    assert_eq!(function("do_syscall_64")["object"], "[kernel]");
    assert_eq!(function("virtio_queue_rq")["kernel"], true);
    let unknown = items(profile, "objects").iter().filter(|object| object["name"] == "[unknown]");
    assert!(
        unknown.map(|object| number(&object["instructions"])).sum::<u64>() < number(&profile["instructions"]) / 100
    );

    if knows_processes {
        let known = items(profile, "programs").iter().find(|program| is_in(program, "program", "/known")).unwrap();
        assert_eq!(known["processes"], 3);
        assert!(number(&known["user"]) > 3 * 200_002 && number(&known["kernel"]) > 0);
    }
}

/// The guest's program printed the address that it stores to.
fn check_filtered_trace(sandbox: &Sandbox, qemu: &str) {
    let console = sandbox.read("r/console.log");
    let address = console.lines().next().unwrap().trim();
    let end = u64::from_str_radix(&address[2..], 16).unwrap() + 8;
    let request = format!("simulate r --pieces 2 -a trace:privilege=user,vaddr={address}..{end} --qemu");
    let has_values = sandbox.json(&request, &[qemu])["results"]["trace"]["values"] == true;
    let csv = sandbox.simuboost("trace r --format csv", &[]).status(0).stdout;
    let stores = csv.lines().filter(|row| row.contains(&format!(",store,{address},")));
    let tail = if has_values { ",8,0,0x5eed0fca11ab1e," } else { ",8,0,," };
    let marks = stores.filter(|row| row.ends_with(tail)).count();
    // Without values, the loader's clearing of the variable looks the same.
    assert!(marks == 3 || marks > 3 && !has_values, "{csv}");
}
