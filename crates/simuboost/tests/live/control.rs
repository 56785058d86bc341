//! Steering a live recording, from outside and from the guest.

use crate::*;
use std::io::Write;
use std::process::Stdio;

#[test]
fn checkpoints_stop_start_and_take_names() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let run = &format!("{}/r", "a long path ".repeat(12));
    let recorder = sandbox.spawn(sandbox.command(
        "record --json --memory 128M --interval 100ms -o",
        &[run, "--", "sh", "-c", "while :; do sleep 0.1; echo; done"],
    ));
    let control = |words: &[&str]| sandbox.json("control", &[&[run.as_str()], words].concat());
    wait_for("checkpoints", || (sandbox.checkpoints(run) > 2).then_some(()));
    assert_eq!(control(&[])["checkpointing"], "started");

    let stopped = control(&["stop"])["checkpoint"].as_u64().unwrap();
    let lines = || sandbox.read(format!("{run}/console.log")).len();
    let before = lines();
    wait_for("the guest to run on", || (lines() > before + 5).then_some(()));
    assert_eq!(control(&["status"])["checkpoint"], stopped);
    let named = control(&["checkpoint", "here"]);
    assert_eq!((&named["checkpoint"], &named["checkpointing"]), (&(stopped + 1).into(), &"stopped".into()));
    for (name, why) in [("here", "already has"), ("12", "neither a number"), ("a\nb", "one line")] {
        sandbox.simuboost("control", &[run, "checkpoint", name]).status(1).says(&[why]);
    }
    sandbox.simuboost("control", &[run, "screenshot", "s.ppm"]).status(1).says(&["--vga"]);
    assert_eq!(control(&["start"])["checkpoint"], stopped + 2);
    wait_for("more checkpoints", || (control(&[])["checkpoint"].as_u64() > Some(stopped + 3)).then_some(()));
    assert_eq!(control(&["end"])["checkpointing"], "ended");

    let listing = recorder.finish().status(0).json();
    assert_eq!(listing["checkpoints"][usize::try_from(stopped).unwrap() + 1]["name"], "here");
    sandbox.simuboost("list", &[run]).status(0).says(&["here"]);
    assert_exact(&sandbox.json("verify --replay", &[run]), 6);
    sandbox.simuboost("control", &[run]).status(1).says(&["nothing on this host is recording"]);
}

#[test]
fn a_disk_guest_marks_its_region_and_is_restored_at_its_prompt() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("run --json -a count --roi -o r", &shell_guest(&sandbox));
    command.stdin(Stdio::piped());
    let recorder = sandbox.spawn(command);
    let shown = |text: &str| wait_for(text, || sandbox.read("r/console.log").contains(text).then_some(()));
    let mut keyboard = recorder.child.stdin.as_ref().unwrap();
    shown("# ");
    writeln!(keyboard, "exec 3<>/dev/ttyS1; x=41; echo simuboost:end; echo $((x + 1))").unwrap();
    shown("42\r\n/ # ");
    assert_eq!(sandbox.json("control r", &[])["checkpointing"], "waiting");
    assert_eq!(sandbox.checkpoints("r"), 0);
    writeln!(keyboard, "echo simuboost:begin >&3; read go <&3; x=$((x + 2)); echo $x").unwrap();
    shown("43\r\n/ # ");
    sandbox.json("control r checkpoint prompt", &[]);
    writeln!(keyboard, "echo simuboost:end").unwrap();
    let run = recorder.finish().status(0).json();
    assert_eq!(run["ending"], "marked");
    assert_exact(&run, 2);
    assert!(output_after(&sandbox, "r", &run["checkpoints"][0]).starts_with("43"));
    // Booting takes hundreds of millions.
    assert!(run["results"]["count"]["instructions"].as_u64() < Some(30_000_000), "{}", run["results"]);

    sandbox.sh("echo 'echo was-$x; reboot -f' > typed");
    let mut restore = sandbox.command("restore r prompt", &[]);
    let restored = Outcome::of(restore.stdin(std::fs::File::open(sandbox.path("typed")).unwrap()))
        .status(0)
        .says(&["was-43", "reboot"]);
    assert!(restored.stdout.starts_with("/ # "));
}

#[test]
fn a_guest_that_never_marks_is_named() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox
        .simuboost("record --roi --memory 128M -o r -- true", &[])
        .status(1)
        .says(&["ended before the first checkpoint"]);
    assert!(!sandbox.path("r").exists());
}
