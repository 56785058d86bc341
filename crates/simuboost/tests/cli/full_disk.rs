//! The run's disk is full for a while, or for good: the recording goes on without a loss, or says what is lost.

use crate::sandbox::*;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;

/// Prints its numbers after one line of input, and ends after another. They go through the guest's disk.
const PRINT_ON_REQUEST: &str =
    "echo ready; read line; seq 5000 > f; sync; echo 1 > /proc/sys/vm/drop_caches; cat f; read line";

/// A recorder whose run is on a small filesystem. When it ends, the run is copied to `r` in the sandbox.
struct SmallDisk<'a> {
    recorder: Background<'a>,
    /// The filesystem, as seen from outside the recorder's mount namespace.
    mount: PathBuf,
}

impl<'a> SmallDisk<'a> {
    fn record(sandbox: &'a Sandbox, words: &str, more: &[&str]) -> Option<Self> {
        if Outcome::of(sandbox.program("unshare").args(["-rm", "mount", "-t", "tmpfs", "none", "."])).code != Some(0) {
            skip("cannot mount a small filesystem in a namespace");
            return None;
        }
        // The recorder must not outlive a test that fails.
        let script = "mkdir small; mount -t tmpfs -o size=200M none small
            setpriv --pdeathsig KILL \"$0\" record -o small/r \"$@\"; status=$?; cp -r small/r r; exit $status";
        let mut command = sandbox.program("unshare");
        command
            .args(["-rm", "sh", "-c", script, BINARY])
            .args(words.split_whitespace())
            .args(more)
            .stdin(Stdio::piped());
        let recorder = sandbox.spawn(command);
        let mount = format!("/proc/{}/cwd/small", recorder.child.id()).into();
        Some(Self { recorder, mount })
    }

    fn fill(&self) {
        let mut filler = File::create(self.mount.join("filler")).unwrap();
        let error = io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.mount.join("filler")).unwrap();
    }

    fn type_line(&mut self) {
        self.recorder.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
}

fn await_text(sandbox: &Sandbox, stream: &str, text: &str) {
    wait_for(text, || sandbox.read(stream).contains(text).then_some(()));
}

/// Returns once the command has printed something that could not be written.
fn print_on_full_disk<'a>(sandbox: &'a Sandbox, options: &str) -> Option<SmallDisk<'a>> {
    let words = format!("{options} --memory 128M --interval never -- sh -c");
    let mut disk = SmallDisk::record(sandbox, &words, &[PRINT_ON_REQUEST])?;
    await_text(sandbox, "stdout", "ready");
    disk.fill();
    disk.type_line();
    await_text(sandbox, "stderr", "output waits in memory");
    Some(disk)
}

#[test]
fn output_that_meets_a_full_disk_arrives_later() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let Some(mut disk) = print_on_full_disk(&sandbox, "") else { return };
    disk.free();
    disk.type_line();
    let shown = disk.recorder.finish().status(0).stdout;
    let printed = sandbox.sh("echo ready; seq 5000");
    assert!(shown.starts_with(&printed), "{shown}");
    assert_eq!(sandbox.read("r/console.log"), printed);
    assert_exact(&sandbox.json("verify r --replay", &[]), 1);
}

#[test]
fn output_that_can_never_be_written_is_reported_as_lost() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    // The host files that a guest has read would make room when it ends.
    let Some(mut disk) = print_on_full_disk(&sandbox, "--isolate") else { return };
    disk.type_line();
    let outcome = disk.recorder.finish().status(1);
    let lost = sandbox.sh("echo ready; seq 5000").len() - sandbox.read("r/console.log").len();
    outcome.says(&[&format!("the last {lost} bytes of the guest's output are lost"), "No space left"]);
}

#[test]
fn a_group_goes_on_after_a_checkpoint_that_did_not_fit() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    sandbox.compile(&source("boot_sector.s"), "boot.o", "-c -Wa,--defsym,ROUNDS=0");
    sandbox.sh("objcopy -O binary -j .text boot.o boot.img; truncate -s 1M boot.img");
    fs::write(sandbox.path("pair.toml"), "memory = '32M'\ndisk = 'boot.img'\n[machine.a]\n[machine.b]").unwrap();
    let Some(mut disk) = SmallDisk::record(&sandbox, "--config pair.toml --interval 100ms", &[]) else { return };
    let run = disk.mount.join("r").to_str().unwrap().to_owned();
    disk.recorder.await_checkpoint(&run, 2);
    disk.fill();
    await_text(&sandbox, "stderr", "the next will hold its pages");
    let last_before = number(&sandbox.json("control", &[&run])["checkpoint"]);
    disk.free();
    disk.recorder.end_after(&run, last_before + 2).status(0).says(&["No space left"]);
    assert_exact(&sandbox.json("verify r --replay --trust", &[]), 4);
}
