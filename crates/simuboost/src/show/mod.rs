//! Everything that the user sees.

pub mod comparison;
pub mod log;
mod progress;
mod signals;
mod streams;
pub mod tables;
mod terminal;

pub use progress::{Progress, TerminalUse, check_guest_output};

use serde::Serialize;
use std::io::{self, Write};
use std::sync::Once;
use streams::{STDERR, STDOUT};

/// Standard output.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a verb's result in the form that was asked for. A closed pipe is no error.
    pub fn print(self, document: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(document)? + "\n" } else { inert(&text()) };
        if text.is_empty() {
            return Ok(());
        }
        // Both streams may lead to one place, where the result has to come last.
        flush_messages();
        match STDOUT.run(move || write_all(io::stdout(), text.as_bytes())) {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) => anyhow::bail!("cannot write the result: {error}"),
            None => anyhow::bail!("interrupted while standard output was not being read"),
        }
    }
}

/// Tells the user something on standard error, without waiting for its reader.
pub fn say(text: &str) {
    progress::print_line(&format!("simuboost: {}", text.trim_end()));
    // Any step of any worker can meet this limit, so it is explained here, once.
    static OPEN_FILES: Once = Once::new();
    if text.contains("Too many open files") {
        OPEN_FILES.call_once(|| say("that is the hard limit of `ulimit -n`; have it raised, or use fewer --jobs"));
    }
}

/// Waits until all that was said has been written. This has to come before the process exits.
pub fn flush_messages() {
    STDERR.run(|| ());
}

/// A reader that has closed its pipe wants no more, which is no error.
fn write_all(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Text from a run must not steer the terminal.
fn inert(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}
