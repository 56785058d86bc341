//! What the guest did: `events` and `search`.

use crate::sandbox::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A thread's calls, each with its result if it has returned.
type Calls = Vec<(String, Option<i64>)>;

/// Reads the output of `strace -ff`. A failure has the result -1.
fn calls_of_strace(text: &str) -> Calls {
    let call = |line: &str| {
        let name = line.split_once('(')?.0;
        let result = line.rsplit_once(" = ")?.1.split(' ').next()?;
        let number = result.strip_prefix("0x").map_or_else(|| result.parse(), |hex| i64::from_str_radix(hex, 16));
        Some((name.to_owned(), number.ok()))
    };
    text.lines().filter(|line| !line.starts_with(['+', '-'])).map(|line| call(line).expect(line)).collect()
}

fn calls_by_thread(events: &[Value]) -> BTreeMap<u64, Calls> {
    let mut threads = BTreeMap::<_, Calls>::new();
    for call in events.iter().filter(|event| event["kind"] == "syscall") {
        // strace is not told the result of a call by which a thread kills itself.
        let is_fatal = call["name"] == "tgkill" && call["arguments"][2] == 9;
        let result = if call["error"].is_string() { Some(-1) } else { call["result"].as_i64().filter(|_| !is_fatal) };
        threads.entry(number(&call["tid"])).or_default().push((call["name"].as_str().unwrap().into(), result));
    }
    threads
}

#[test]
fn the_log_equals_the_serial_one_and_that_of_strace_on_each_qemu() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.compile(&source("calls.c"), "calls", "-pthread");
        let guest = [&qemu, "--", "sh", "-c", "mkdir peer; strace -ff -o peer/thread ./calls"];
        let run = sandbox.json("record --memory 128M --interval 20ms --copy-out peer -o r --qemu", &guest);
        let log = |how: &str| {
            let simulation = sandbox.json(&format!("simulate r {how} -a events --qemu"), &[&qemu]);
            sandbox.json("events", &[simulation["output_dir"].as_str().unwrap()])
        };
        let (serial, parallel) = (log("--serial"), log("--jobs 2"));
        assert!(serial == parallel, "the logs differ on {qemu}");
        let events = items(&parallel, "events");

        let ours = calls_by_thread(events);
        let files: Vec<_> = std::fs::read_dir(sandbox.path("peer")).unwrap().map(|file| file.unwrap().path()).collect();
        assert_eq!(files.len(), 4, "the program, its thread and its two children");
        for file in files {
            let theirs = calls_of_strace(&sandbox.read(&file));
            let own = &ours[&file.extension().unwrap().to_str().unwrap().parse().unwrap()];
            // The first process makes some calls for strace before it is traced.
            let traced = own.iter().position(|call| *call == theirs[0]).unwrap();
            assert!(traced == 0 || theirs[0].0 == "execve");
            assert_eq!(own[traced..], theirs, "{file:?} on {qemu}");
        }

        let after_sleep = events.iter().filter(|event| event["process"] == "calls");
        let mut after_sleep = after_sleep.skip_while(|event| event["name"] != "clock_nanosleep");
        let [asleep, awake] = [(); 2].map(|()| number(&after_sleep.next().unwrap()["instruction"]));
        let cuts = items(&run, "checkpoints").iter().map(|checkpoint| number(&checkpoint["instructions"]));
        assert!(cuts.filter(|cut| (asleep..awake).contains(cut)).count() > 0, "no call spans a cut");
        check_filters(&sandbox);
    }
}

fn check_filters(sandbox: &Sandbox) {
    let select = |filter: &str| sandbox.json(&format!("events r --process calls {filter}"), &[])["events"].clone();
    let field = |events: &Value, name: &str| -> Vec<_> {
        events.as_array().unwrap().iter().map(|event| event[name].clone()).collect()
    };
    let files = select("--kind file --path /work/");
    assert_eq!(field(&files, "name"), ["create", "write", "rename", "open", "remove"]);
    assert!(files[2]["new_path"].as_str().unwrap().ends_with("/work/final"), "{files}");
    assert_eq!(field(&select("--name exec"), "arguments"), [json!(["./calls"]), json!(["./calls", "two words"])]);
    let exits = select("--kind process --name exit");
    assert_eq!([&exits[0]["result"], &exits[1]["signal"], &exits[2]["result"]], [7, 9, 0]);

    let text = sandbox.simuboost("events r --process calls", &[]).status(0);
    assert!(!text.stdout.contains('\x1b'));
    text.says(&["127.0.0.1", "4444", "\"missing\", O_RDONLY, 0) = -1 ENOENT", "killed by SIGKILL", "odd\\u{1b}[2J"]);
    sandbox.simuboost("events r --process nobody", &[]).status(2).says(&["no process \"nobody\""]);

    sandbox.json("report r", &[]);
    let page = sandbox.read("r/report.html");
    assert!(page.contains("work/final") && page.contains("&lt;b&gt;") && !page.contains("[2J<b>"));
}

#[test]
fn a_search_finds_when_text_first_appeared_in_ram_and_on_disk() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    // The text is in no command, and in the file it lies across two blocks.
    let script = "echo ready; read go; { head -c 4090 /dev/zero; echo NEEDLE-IN-HAY | tr A-Z a-z; } > plain
        tail -c 14 plain > /dev/shm/copy
        echo WIDE-NEEDLE | tr A-Z a-z | iconv -t UTF-16LE > wide; sync";
    let mut command = sandbox.command("record --memory 128M --interval 50ms -o r --qemu", &[&qemus()[0]]);
    command.args(["--", "sh", "-c", script]).stdin(std::process::Stdio::piped());
    let mut recording = sandbox.spawn(command);
    recording.await_checkpoint("r", 3);
    drop(recording.child.stdin.take());
    recording.finish().status(0);

    let found = sandbox.json("search r --text needle-in-hay", &[]);
    let matches = items(&found, "matches");
    assert!(matches.iter().all(|found| number(&found["checkpoint"]) > 3), "{found}");
    assert!(matches.iter().any(|found| found["place"] == "ram"), "{found}");
    assert!(
        matches.iter().any(|found| found["place"] == "disk" && number(&found["address"]) % 4096 == 4090),
        "{found}"
    );
    let pages_of_one_checkpoint = (128 << 20) / 4096;
    assert!(number(&found["scanned_pages"]) < pages_of_one_checkpoint, "pages were scanned again: {found}");

    let same = sandbox.json("search r --hex", &["6E 65 65 64 6c 65 2d 69 6e 2d 68 61 79"]);
    assert_eq!(items(&same, "matches").len(), matches.len());
    let wide = sandbox.json("search r --text wide-needle", &[]);
    assert!(items(&wide, "matches").iter().any(|found| found["encoding"] == "utf-16le"), "{wide}");
    sandbox.simuboost("search r --hex abc", &[]).status(2).says(&["hexadecimal"]);
}
