//! `restore` in exact mode.

use crate::*;
use std::io::Write;
use std::process::Stdio;

#[test]
fn every_checkpoint_goes_on_to_the_same_output_on_each_qemu() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let expected = sandbox.sh(CHAIN);
    for (number, qemu) in qemus().iter().enumerate() {
        let run = sandbox.json(
            &format!("record --memory 128M --interval 300ms -o r{number} --qemu"),
            &[qemu, "--", "sh", "-c", "rm -f f; eval \"$0\"", CHAIN],
        );
        assert!(items(&run, "checkpoints").len() >= 3);
        assert_eq!(sandbox.read(format!("r{number}/console.log")), expected);
        assert_all_finish(&sandbox, &format!("r{number}"), &["--qemu", qemu]);
    }
    let qemu = &qemus()[0];
    sandbox.simuboost("restore r0 999 --qemu", &[qemu]).status(2).says(&["no checkpoint 999", "has 0 to"]);
    sandbox.simuboost("restore r0 0 --interval 1s --qemu", &[qemu]).status(2).says(&["-o NEW_RUN"]);
}

#[test]
fn a_new_run_outlives_its_parent_and_verifies() {
    needs_x86_64!();
    for (position, qemu) in qemus().iter().enumerate() {
        let sandbox = Sandbox::new();
        let parent =
            sandbox.json("record --memory 128M --interval 150ms -o parent --qemu", &[qemu, "--", "sh", "-c", CHAIN]);
        let printed = sandbox.read("parent/console.log").len() as u64;
        let is_amid_output = |checkpoint: &&Value| (1..printed).contains(&number(&checkpoint["console_bytes"]));
        let amid_output: Vec<_> = items(&parent, "checkpoints").iter().filter(is_amid_output).collect();
        let middle = amid_output[amid_output.len() / 2];
        let rest = output_after(&sandbox, "parent", middle);
        assert!(!rest.is_empty() && rest != sandbox.read("parent/console.log"));
        let trackers = [["auto", "compare"], ["auto", "cow"]][position % 2];
        let trackers =
            trackers.into_iter().filter(|&tracker| tracker != "cow" || sandbox.has("cow tracker")).collect::<Vec<_>>();
        for tracker in &trackers {
            let child = sandbox
                .json(&format!("restore parent {} -o {tracker} --tracker {tracker} --qemu", middle["index"]), &[qemu]);
            assert_eq!(sandbox.read(format!("{tracker}/console.log")), rest);
            let [own, whole] = [&child, &parent].map(|run| run["checkpoints"][0]["stored_bytes"].as_u64().unwrap());
            assert!(own < whole / 20, "the first checkpoint took {own} bytes, and the parent's {whole}");
        }
        sandbox.json("prune parent --keep-last 1", &[]);
        sandbox.json("verify auto", &[]);
        sandbox.sh("rm -r parent");
        for tracker in trackers {
            assert_exact(&sandbox.json(&format!("verify {tracker} --replay --qemu"), &[qemu]), 1);
        }
        assert_eq!(sandbox.simuboost("restore auto 0 --restore eager --qemu", &[qemu]).status(0).stdout, rest);
    }
}

#[test]
fn a_command_takes_new_input_from_a_named_checkpoint() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let mut command =
        sandbox.command("record --memory 128M -o r -- sh -c", &["read a; echo got $a; read b; echo $a $b; exit 5"]);
    command.stdin(Stdio::piped());
    let mut recorder = sandbox.spawn(command);
    writeln!(recorder.child.stdin.as_ref().unwrap(), "first").unwrap();
    wait_for("the first line", || sandbox.read("r/console.log").contains("got first").then_some(()));
    sandbox.json("control r checkpoint", &["between, \"ü\""]);
    writeln!(recorder.child.stdin.take().unwrap(), "second").unwrap();
    recorder.finish().status(3).says(&["first second"]);

    std::fs::write(sandbox.path("input"), b"other\xff\n").unwrap();
    let mut again = sandbox.command("restore r", &["between, \"ü\""]);
    let output = again.stdin(std::fs::File::open(sandbox.path("input")).unwrap()).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"first other\xff\n"[..]));
}
