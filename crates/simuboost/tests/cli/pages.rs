//! The commands that the manual shows.

use crate::sandbox::*;
use std::process::Command;

/// The lines of a page's `sh` blocks, and those after a prompt in its `console` blocks.
pub fn commands(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap().replace("\\\n", "");
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let shown = |(kind, block): (&str, &str)| -> Vec<String> {
        let lines = block.lines().map(str::trim).filter(|line| !line.is_empty());
        match kind {
            "sh" => lines.map(Into::into).collect(),
            "console" => lines.filter_map(|line| line.strip_prefix("$ ")).map(Into::into).collect(),
            _ => Vec::new(),
        }
    };
    blocks.flat_map(shown).collect()
}

/// Runs one with `shell`, which is a program that starts its arguments. A page may use a run's name more than once.
pub fn run(mut shell: Command, line: &str) -> Outcome {
    let made = line.split(" -o ").nth(1).and_then(|rest| rest.split(' ').next()).filter(|name| name.ends_with(".run"));
    let script = format!(
        "PATH=$(dirname '{BINARY}'):$PATH:/usr/sbin; rm -rf {}; {line}",
        made.filter(|name| !name.contains('/')).unwrap_or_default()
    );
    eprintln!("$ {line}");
    Outcome::of(shell.args(["bash", "-o", "pipefail", "-c", &script])).status(0)
}
