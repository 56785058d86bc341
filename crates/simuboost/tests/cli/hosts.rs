//! Machines unlike a developer's: no root, no QEMU and no network, or a shared file system.

use crate::sandbox::*;
use std::process::Command;

const RECORDING: &str = "--memory 128M --interval 50ms -o r -- sh -c";
const WORK: &str = "seq 20000 | sort -r | md5sum";

/// A command of a user with a home of their own, whose `PATH` has neither QEMU nor apt.
fn as_newcomer(sandbox: &Sandbox, words: &str, more: &[&str]) -> Outcome {
    let mut command = sandbox.command(words, more);
    command.env("XDG_DATA_HOME", sandbox.path("data")).env("SIMUBOOST_CACHE", sandbox.path("cache"));
    Outcome::of(command.env("PATH", sandbox.path("bin")))
}

#[test]
fn setup_brings_all_that_is_needed_and_refuses_what_debian_did_not_sign() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir bin; for name in gpgv sh seq sort md5sum dmesg grep; do ln -s $(command -v $name) bin; done");
    as_newcomer(&sandbox, "doctor", &[]).status(1).says(&["MISSING  QEMU", "`simuboost setup`"]);
    let download = as_newcomer(&sandbox, "setup --save saved.tar", &[]);
    if download.stderr.contains("cannot download") {
        return skip(&download.stderr);
    }
    download.status(0);

    for (damage, complaint) in [
        ("sed -i 's/^Label: Debian/Label: Other/' *InRelease", "not signed by Debian"),
        ("for file in *Packages.xz; do echo | xz >>$file; done", "Packages.xz does not match the hash"),
        ("for file in *e2fsprogs_1*; do echo >>$file; done", ".deb does not match the hash"),
        ("rm *InRelease", "lacks dists/"),
    ] {
        sandbox.sh(&format!("rm -rf x; mkdir x; cd x; tar -xf ../saved.tar; {damage}; tar -cf ../damaged.tar ."));
        as_newcomer(&sandbox, "setup --from damaged.tar", &[]).status(1).says(&[complaint]);
    }
    assert_eq!(
        sandbox.sh("ls -A data/simuboost; ls data/simuboost/x86_64/bin; rm -r data"),
        "x86_64\ndebugfs\nmke2fs\nqemu-system-x86_64\n"
    );

    as_newcomer(&sandbox, "setup --from saved.tar", &[]).status(0);
    as_newcomer(&sandbox, "doctor", &[]).status(0).says(&["data/simuboost/x86_64/bin/qemu-system-x86_64 10.0."]);
    let run = as_newcomer(&sandbox, &format!("run --json -a cache -a events {RECORDING}"), &[WORK]).status(0).json();
    assert_exact(&run, 2);
    assert_eq!(sandbox.read("r/console.log"), sandbox.sh(WORK));

    // That kernel is of the series in which `mitigations=off` overrides `pti=on`.
    let kernel = sandbox.sh("echo -n data/simuboost/x86_64/guest/boot/vmlinuz-6.12.*");
    let words = "record --memory 128M -o own-kernel --kernel";
    as_newcomer(&sandbox, words, &[&kernel, "--", "grep", "-w", "pti", "/proc/cpuinfo"]).status(0);
}

/// Runs commands as if all files were on another file system. `flags` choose it; see `locks.c`.
fn with_locks(sandbox: &Sandbox, flags: &str) -> impl Fn(&str, &[&str]) -> Command {
    sandbox.compile(&source("locks.c"), "locks.so", &format!("-shared -fPIC {flags}"));
    move |words, more| {
        let mut command = sandbox.command(words, more);
        command.env("LD_PRELOAD", sandbox.path("locks.so"));
        command
    }
}

#[test]
fn under_the_rules_of_nfs_a_simulation_resumes_and_a_run_is_pruned() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let command = with_locks(&sandbox, "");
    let run = Outcome::of(&mut command(&format!("run --json -a count {RECORDING}"), &[WORK])).status(0).json();
    assert_exact(&run, 2);
    Outcome::of(&mut command("simulate r -a cache", &[])).status(0);
    sandbox.sh("rm r/results/002-*/simulation.json");
    Outcome::of(&mut command("simulate r -a cache", &[])).status(0).says(&["resuming the simulation"]);
    Outcome::of(&mut command("prune r --keep-last 1", &[])).status(0);
    assert_eq!(sandbox.checkpoints("r"), 1);
}

#[test]
fn without_locks_only_what_is_unsafe_is_refused() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let command = with_locks(&sandbox, "-DNO_LOCKS");
    Outcome::of(&mut command("doctor", &[])).says(&["absent   file locks"]);
    // Both build the same entries of a cache that has only the kernel.
    sandbox.json("record --memory 128M -o warm -- true", &[]);
    let shared = cache_directory().display().to_string();
    sandbox.sh(&format!(
        "for kernel in '{shared}'/guests-*/kernel-distribution; do
                             own=cache/$(basename $(dirname $kernel)); mkdir -p $own; cp -a $kernel $own; done"
    ));
    let recorders = ["a", "b"].map(|name| {
        let mut recorder = command(&format!("record --memory 128M --interval 50ms -o {name} -- sh -c"), &[WORK]);
        recorder.env("SIMUBOOST_CACHE", sandbox.path("cache"));
        std::thread::spawn(move || Outcome::of(&mut recorder))
    });
    recorders.into_iter().for_each(|recorder| drop(recorder.join().unwrap().status(0)));
    assert_exact(&Outcome::of(&mut command("simulate a --json -a count", &[])).status(0).says(&["no locks"]).json(), 2);
    let recorded = sandbox.checkpoints("a");
    for words in ["prune a --keep-last 1", "repair a"] {
        Outcome::of(&mut command(words, &[])).status(1).says(&["has no locks", "-o flock"]);
    }
    assert_eq!(sandbox.checkpoints("a"), recorded);
}
