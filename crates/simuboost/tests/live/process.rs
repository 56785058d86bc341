//! gdb on one process, with no setup.

use crate::gdb::{debug_program, values};
use crate::*;

/// The walk-through of `docs/events.md`: its shell commands, and then what it types in gdb.
#[test]
fn the_manual_goes_from_a_crash_back_to_the_bad_write_on_each_qemu() {
    needs_x86_64!();
    let page = std::fs::read_to_string(repository().join("docs/events.md")).unwrap();
    let typed: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("(gdb) ")).collect();
    for qemu in qemus() {
        let sandbox = Sandbox::new();
        sandbox.compile(&repository().join("examples/crash.c"), "crash", "-g -O0");
        let guest = [&qemu, "--", "./crash", "Alexander the Great"];
        sandbox.simuboost("record --memory 128M --interval 50ms -o r --qemu", &guest).status(3);
        let events = sandbox.json("events r --kind process --qemu", &[&qemu]);
        let signal = items(&events, "events").iter().find(|event| event["name"] == "signal").unwrap();
        assert_eq!(signal["signal"], 11);

        let output = debug_program(&sandbox, &qemu, "0", &[], &typed.join("\n"));
        let (crash, cause) = output.split_once("atchpoint 1").unwrap_or_else(|| panic!("{output}"));
        for shown in ["SIGSEGV", "fputs", "in write_statement", "in main"] {
            assert!(crash.contains(shown), "no {shown} in {output}");
        }
        assert!(cause.contains("set_name") && cause.contains("account.name[i] = name[i]"), "{output}");

        // An event's number leads to its moment, and a fault stops where the kernel says that it happened.
        let write = sandbox.json("events r --process crash --name write --kind syscall", &[])["events"][3].clone();
        let start = format!("--instruction {}", write["instruction"]);
        let output = debug_program(&sandbox, &qemu, &start, &[], "backtrace\n continue\n print/d $pc");
        assert!(output.contains("write") && output.contains("in write_statement"), "{output}");
        assert_eq!(values(&output), [signal["pc"].to_string()], "{output}");
    }
}

#[test]
fn breakpoints_and_steps_stay_in_the_chosen_process() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let qemu = &qemus()[0];
    // Both copies have the same addresses, and run at the same time.
    sandbox.compile(&source("landmarks.c"), "first", "-g -O0 -no-pie");
    sandbox.sh("cp first second");
    sandbox.json(
        "record --memory 128M --interval 100ms -o r --qemu",
        &[qemu, "--", "sh", "-c", "./first & ./second; wait"],
    );

    let hits = "continue\n print number\n".repeat(3);
    let script =
        format!("break landmark\n {hits} delete\n break hot\n continue\n delete\n finish\n next\n next\n backtrace");
    let output = debug_program(&sandbox, qemu, "0 --process second", &[], &script);
    assert_eq!(values(&output)[..3], ["1", "2", "3"], "{output}");
    let (_, after_start) = output.split_once("Breakpoint 1,").unwrap();
    assert!(after_start.contains("#0  main ") && !after_start.contains("0xffffffff"), "{output}");

    sandbox.simuboost("restore r 0 --gdb 0 --process third --qemu", &[qemu]).status(2).says(&["no process \"third\""]);
}
