//! Real gdb, forwards and backwards.

use crate::*;
use std::os::unix::process::CommandExt;

/// A guest that writes to its disk first, which QEMU must allow although it is gdb that resumes it.
const GUEST: [&str; 6] = ["--copy", "landmarks", "--", "sh", "-c", "echo > written; sync; exec ./landmarks"];

/// Runs gdb's commands against `restore r ...`, and gives its output.
fn debug(sandbox: &Sandbox, qemu: &str, start: &str, script: &str) -> String {
    debug_program(sandbox, qemu, start, &["landmarks"], script)
}

/// The same, where gdb is given these files.
pub fn debug_program(sandbox: &Sandbox, qemu: &str, start: &str, files: &[&str], script: &str) -> String {
    let mut server = sandbox.spawn(sandbox.command(&format!("restore r {start} --gdb 0 --qemu"), &[qemu]));
    let connect = wait_for("the port", || {
        let said = sandbox.read("stderr");
        assert!(server.child.try_wait().unwrap().is_none(), "{said}");
        Some(said.split_once("type: ")?.1.split_once('\n')?.0.to_owned())
    });
    if rustix::process::geteuid().is_root() {
        let call = format!("exec 3<>/dev/tcp/127.0.0.1/{}; cat <&3", connect.rsplit(':').next().unwrap());
        Outcome::of(sandbox.program("bash").args(["-c", &call]).uid(NOBODY)).status(0);
        // Another thread writes the message, so it may follow the end of the connection.
        wait_for("the refusal", || sandbox.read("stderr").contains("not this user's").then_some(()));
    }
    let mut gdb = sandbox.program("gdb");
    gdb.args(["-batch", "-nx"]).args(files).args(["-ex", &connect]);
    for line in script.lines() {
        gdb.args(["-ex", line.trim()]);
    }
    let outcome = Outcome::of(&mut gdb);
    server.finish().status(0);
    outcome.stdout + &outcome.stderr
}

/// The values that gdb printed.
pub fn values(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| Some(line.strip_prefix('$')?.split_once(" = ")?.1)).collect()
}

/// The instruction counts and checkpoints that `monitor when` gave.
fn moments(output: &str) -> Vec<(u64, u64)> {
    let moment = |line: &str| {
        let (count, checkpoint) = line.strip_prefix("instruction ")?.split_once(", checkpoint ")?;
        Some((count.parse().ok()?, checkpoint.parse().ok()?))
    };
    output.lines().filter_map(moment).collect()
}

#[test]
fn gdb_goes_to_a_breakpoint_and_back_across_checkpoints() {
    needs_x86_64!();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.compile(&source("landmarks.c"), "landmarks", "-g -static -no-pie");
        let run =
            sandbox.json("record --memory 128M --interval 30ms -o r --qemu", &[&[qemu.as_str()], &GUEST[..]].concat());
        let script =
            "break landmark\n continue\n monitor when\n continue\n continue\n continue\n print number\n monitor when
            reverse-continue\n print number\n reverse-continue\n reverse-continue\n print number\n monitor when
            break hot\n reverse-continue\n print steps\n delete
            watch passed\n continue\n continue\n print passed\n reverse-continue\n print passed\n delete
            set var passed = 9\n monitor quit\n reverse-continue\n monitor when\n continue\n monitor when";
        let output = debug(&sandbox, &qemu, "0", script);
        assert_eq!(values(&output), ["4", "3", "1", "2999999", "2", "1"], "{output}");
        let [first, fourth, first_again, beginning, end] = moments(&output)[..] else { panic!("{output}") };
        assert!(first == first_again && first.1 < fourth.1, "{output}");
        let checkpoints = items(&run, "checkpoints");
        assert_eq!((beginning.0, Some(end.0)), (0, checkpoints[checkpoints.len() - 1]["instructions"].as_u64()));
        assert_eq!(output.matches("No more reverse-execution history").count(), 2, "{output}");
        assert!(output.contains("Cannot access memory") && output.contains("monitor seek N"), "{output}");

        // Single steps over a checkpoint lead back through the same places.
        let cut = checkpoints[usize::try_from(fourth.1).unwrap()]["instructions"].as_u64().unwrap();
        let [forth, back] = ["stepi", "reverse-stepi"].map(|step| format!("{step}\n print/x $pc\n").repeat(6));
        let script = format!("monitor when\n print/x $pc\n {forth} monitor when\n {back} monitor when");
        let output = debug(&sandbox, &qemu, &format!("--instruction {}", cut - 2), &script);
        let (places, times) = (values(&output), moments(&output));
        assert!(places.len() == 13 && places.iter().eq(places.iter().rev()) && places[0] != places[1], "{output}");
        assert!(times[0] == (cut - 2, fourth.1 - 1) && times[1].1 == fourth.1 && times[2] == times[0], "{output}");
    }
}

#[test]
fn gdb_replays_a_fast_recording_across_its_joined_intervals() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("landmarks.c"), "landmarks", "-g -static -no-pie");
    let qemu = &qemus()[0];
    let words = "record --mode fast --accel tcg --memory 128M --interval 60ms -o r --qemu";
    sandbox.json(words, &[&[qemu.as_str()], &GUEST[..]].concat());
    let script = "break landmark\n continue\n monitor when\n continue\n continue\n continue\n print number
        monitor when\n reverse-continue\n print number\n reverse-continue\n reverse-continue\n print number
        monitor when\n delete\n continue";
    let output = debug(&sandbox, qemu, "0", script);
    assert!(sandbox.read("stderr").contains("simulated once first"));
    assert_eq!(values(&output), ["4", "3", "1"], "{output}");
    let [first, fourth, first_again] = moments(&output)[..] else { panic!("{output}") };
    assert!(first == first_again && first.1 < fourth.1, "{output}");
    assert!(output.contains("No more reverse-execution history"), "{output}");

    let later = debug(&sandbox, qemu, "0", "break landmark\n continue\n monitor when");
    assert!(!sandbox.read("stderr").contains("simulated once first"));
    assert_eq!(moments(&later), [first], "{later}");
}

#[test]
fn an_idle_guest_steps_back_through_its_sleep() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("landmarks.c"), "landmarks", "-static");
    let words = "record --memory 128M --interval 100ms -o r --qemu";
    sandbox.spawn(sandbox.command(words, &[&qemus()[0], "--", "sleep", "999"])).end_after("r", 5).status(0);
    let [forth, back] = ["stepi", "reverse-stepi"].map(|step| format!("{step}\n print/x $pc\n").repeat(5));
    let output = debug(&sandbox, &qemus()[0], "3", &format!("reverse-stepi 3\n print/x $pc\n {forth}{back} continue"));
    let places = values(&output);
    assert!(places.len() == 11 && places.iter().eq(places.iter().rev()), "{output}");
    assert!(output.contains("No more reverse-execution history"), "{output}");
    sandbox
        .simuboost("restore r --instruction 900G --gdb 0 --qemu", &[&qemus()[0]])
        .status(2)
        .says(&["outside the run"]);
}
