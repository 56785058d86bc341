//! A QEMU of a version that is not tested.

use crate::sandbox::*;
use simuboost_engine::Arch;

/// Leaves `qemu`, which calls itself 9.9 and is `real` with its arguments passed through a `sed` script.
fn disguise(sandbox: &Sandbox, real: &str, edit: &str) {
    let script = format!(
        r#"#!/bin/sh
           [ "$1" = --version ] && exec echo QEMU emulator version 9.9.0
           for word; do
               shift
               case $word in *rr=replay*) word=$(unset LD_PRELOAD; echo "$word" | sed '{edit}') ;; esac
               set -- "$@" "$word"
           done
           exec '{real}' "$@""#
    );
    std::fs::write(sandbox.path("qemu"), script).unwrap();
    sandbox.sh("chmod +x qemu");
}

#[test]
fn one_that_replays_is_used_and_said_to_be_untested() {
    let sandbox = Sandbox::new();
    for arch in Arch::ALL {
        if sandbox.program(arch.program()).arg("--version").output().is_err() {
            skip(&format!("{} is missing", arch.program()));
            continue;
        }
        disguise(&sandbox, arch.program(), "");
        sandbox.simuboost("doctor --qemu ./qemu --arch", &[arch.name()]).says(&["9.9.0 is not among", "but it passed"]);
    }
    disguise(&sandbox, &qemus().pop().unwrap(), "");
    sandbox.sh("truncate -s 1M empty");
    let outcome = sandbox.simuboost("run --json --arch x86_64 --qemu ./qemu --disk empty --duration 50ms -o r", &[]);
    assert_exact(&outcome.status(0).says(&["but it passed"]).json(), 1);
}

#[test]
fn one_that_does_not_replay_is_refused_before_any_work() {
    let sandbox = Sandbox::new();
    disguise(&sandbox, &qemus()[0], "s/rr=replay/rr=unheard-of/");
    let plain = ["9.9.0", "7.2 and 10.0", "failed a short test", "unheard-of"];
    sandbox.simuboost("doctor --arch x86_64 --qemu ./qemu", &[]).status(1).says(&plain);
    sandbox.simuboost("record --arch x86_64 --qemu ./qemu -o r -- true", &[]).status(1).says(&plain);
    assert!(!sandbox.path("r").exists());
}
