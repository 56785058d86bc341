//! Nobody reads standard output and standard error, as behind a pager: the recording goes on, and signals end it.

use crate::sandbox::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use std::io::{PipeReader, Read, Write};

/// Starts a recorder whose two streams lead to a pipe that is full of zeros from the start.
fn record_unread<'a>(sandbox: &'a Sandbox, words: &str) -> (Background<'a>, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    while poll(&mut [PollFd::new(&writer, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
        writer.write_all(&[0; 4096]).unwrap();
    }
    let mut command = sandbox.command(&format!("{words} --memory 128M --interval 100ms -o r -- seq 1000000000"), &[]);
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    let mut recorder = sandbox.spawn_redirected(command);
    recorder.await_checkpoint("r", 0);
    wait_for("the guest's output", || (!sandbox.read("r/console.log").is_empty()).then_some(()));
    (recorder, reader)
}

#[test]
fn checkpoints_go_on_and_one_signal_ends_the_process() {
    needs_x86_64!();
    for words in ["record --json --verbose", "run -a count"] {
        let sandbox = Sandbox::new();
        let (mut recorder, _reader) = record_unread(&sandbox, words);
        recorder.await_checkpoint("r", sandbox.checkpoints("r") as u64 + 3);
        recorder.signal(Signal::TERM);
        recorder.finish().status(1);
        assert_eq!(sandbox.json("list r", &[])["ending"], "interrupted");
    }
}

#[test]
fn the_recording_ends_without_its_reader_which_still_gets_everything() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let (recorder, mut reader) = record_unread(&sandbox, "record --json");
    sandbox.json("control r end", &[]);
    assert_eq!(sandbox.json("list r", &[])["ending"], "detached");
    let mut shown = String::new();
    reader.read_to_string(&mut shown).unwrap();
    recorder.finish().status(0);
    // A line of progress may come between two parts of the output.
    let digits = |text: &str| {
        let lines = text.lines().take_while(|line| *line != "{");
        String::from_iter(lines.filter(|line| line.bytes().all(|byte| byte.is_ascii_digit())))
    };
    assert_eq!(digits(&shown), digits(&sandbox.read("r/console.log")));
}
