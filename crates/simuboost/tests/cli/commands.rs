//! `-- COMMAND` as users type it.

use crate::sandbox::*;
use std::fs;
use std::io::Write;
use std::process::Stdio;

#[test]
fn a_real_program_gives_its_output_files_and_results() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let sql = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000) \
               select i from n; select sum(i) from t;";
    let outcome = sandbox
        .simuboost("run --json -a count -a cache --interval 100ms --copy-out test.db -o r -- sqlite3 test.db", &[sql])
        .status(0)
        .says(&["200010000", "tracker"]);
    let run = outcome.json();
    assert_exact(&run, 2);
    assert_eq!((&run["exact"], &run["command_status"]), (&true.into(), &0.into()));
    assert_eq!(sandbox.read("r/console.log"), "200010000\n");
    assert_eq!(sandbox.sh("sqlite3 test.db 'select count(*) from t'"), "20000\n");
    let (count, cache) = (&run["results"]["count"], &run["results"]["cache"]);
    assert!(
        number(&count["instructions"]).abs_diff(total(&run, "intervals", "instructions"))
            < number(&count["instructions"]) / 100
    );
    assert!(number(&count["loads"]) > number(&count["stores"]) && number(&count["stores"]) > 0);
    for level in ["l1i", "l1d", "l2", "llc"] {
        assert!(
            number(&cache[level]["accesses"]) >= number(&cache[level]["misses"]) && number(&cache[level]["misses"]) > 0
        );
    }
    assert!(total(&run, "checkpoints", "dirty_disk_bytes") > 0);

    // A moved run is whole, and every verb reads it.
    sandbox.sh("cp -r r moved; rm -r r");
    sandbox.simuboost("verify moved", &[]).status(0).says(&["intact"]);
    sandbox.simuboost("list moved", &[]).status(0).says(&["disk-backed", "delta", "the command ended with status 0"]);
    sandbox.simuboost("plan moved", &[]).status(0);
    sandbox.simuboost("report moved", &[]).status(0);
    assert!(sandbox.read("moved/report.html").contains("sqlite3"));
    let part = sandbox.json("simulate moved -a count --intervals 1..2", &[]);
    assert_eq!(
        part["results"]["count"]["instructions"],
        items(&run, "intervals")[1]["results"]["count"]["instructions"]
    );
    sandbox.simuboost("simulate moved --intervals 1..999", &[]).status(2).says(&["1..999"]);
    sandbox.simuboost("export moved 999 --ram x", &[]).status(2).says(&["no checkpoint 999"]);
    sandbox.simuboost("export moved 0 --disk moved/root.img", &[]).status(2).says(&["the run needs"]);
}

#[test]
fn awkward_paths_and_arguments_stay_text() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let name = "a b,share=off,'q\"ü%d";
    let (run, scratch) = (format!("{name}/{}", "long".repeat(40)), sandbox.path(format!("tmp {name}")));
    fs::create_dir(&scratch).unwrap();
    fs::write(sandbox.path(format!("in {name}")), "copied\n").unwrap();
    let script = "cat \"in $1\"; echo \"$1|$V\"; exit 7";
    let more = ["-o", &run, "--copy", &format!("in {name}"), "--env", "V=x=y, z", "--", "sh", "-c", script, "sh", name];
    let outcome = Outcome::of(sandbox.command("run -a count --memory 128m", &more).env("TMPDIR", &scratch)).status(3);
    assert!(outcome.stdout.starts_with(&format!("copied\n{name}|x=y, z\n")), "{outcome:?}");
    outcome.says(&["with status 7", "repeated the recording exactly"]);
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0, "temporary files were left");
}

#[test]
fn standard_input_arrives_early_and_late() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("run --json --memory 128M --interval 200ms -o r -- cat", &[]);
    command.stdin(Stdio::piped());
    let mut run = sandbox.spawn(command);
    let mut input = run.child.stdin.take().unwrap();
    input.write_all(b"early\n").unwrap();
    wait_for("the output to appear as it is written", || (sandbox.read("stderr").contains("early\n")).then_some(()));
    let late = "late \x03\x04\r\x1d ü".repeat(40);
    input.write_all(late.as_bytes()).unwrap();
    drop(input);
    assert_exact(&run.finish().status(0).json(), 1);
    assert_eq!(sandbox.read("r/console.log"), format!("early\n{late}"));
}

#[test]
fn a_config_file_as_windows_saves_it() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let text = "\u{feff}memory = \"0.125GiB\"\r\ncommand = [\"printenv\", \"N\"]\r\n[env]\r\nN = 5\r\n";
    fs::write(sandbox.path("guest.toml"), text).unwrap();
    assert_eq!(sandbox.json("record --config guest.toml -o r", &[])["memory_bytes"], 128 << 20);
    assert_eq!(sandbox.read("r/console.log"), "5\n");
}

#[test]
fn a_config_value_means_the_same_in_quotes() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let text = "memory = '128M'\nshift = '4'\ncpus = 1.0\nkeep-free-pages = 'no'\ncommand = [true]";
    fs::write(sandbox.path("guest.toml"), text).unwrap();
    sandbox.json("record --config guest.toml -o r", &[]);
    assert!(sandbox.read("r/run.json").contains("\"shift\": 4"));
    for (line, problem) in [
        ("shift = 'three'", "\"three\" is not a whole number"),
        ("shift = 300", "300 is too large"),
        ("cpus = [2]", "expected one value"),
        ("vga = 'maybe'", "neither true nor false"),
    ] {
        fs::write(sandbox.path("guest.toml"), line).unwrap();
        sandbox.simuboost("record --config guest.toml -o s -- true", &[]).status(2).says(&["line 1", problem]);
    }
}

#[test]
fn automatic_intervals_cover_the_run() {
    needs_x86_64!();
    let run = Sandbox::new().json("run --memory 128M --interval auto --duration 3s -o r -- sh -c", &[SPIN]);
    assert_exact(&run, 2);
    assert_eq!(items(&run, "checkpoints").last().unwrap()["instructions"], total(&run, "intervals", "instructions"));
}

#[test]
fn the_plan_for_the_published_example() {
    let words = "plan --workload 1h --simulation-slowdown 100 --logging-slowdown 1.08 --pause 100ms --load 1.32s";
    let plan = Sandbox::new().json(words, &[]);
    assert_eq!(format!("{:.1}", plan["speedup"].as_f64().unwrap()), "84.3");
}
