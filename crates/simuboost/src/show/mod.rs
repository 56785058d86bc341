//! Everything that the user sees.

mod progress;
pub mod tables;
mod terminal;

pub use progress::Progress;

use serde::Serialize;
use std::io::{self, Write};

/// Standard output.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a verb's result in the form that was asked for. A closed pipe is no error.
    pub fn print(self, document: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(document)? + "\n" } else { inert(&text()) };
        let mut stdout = io::stdout();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                anyhow::bail!("cannot write the result: {error}")
            }
            _ => Ok(()),
        }
    }
}

/// Text from a run must not steer the terminal.
fn inert(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}
