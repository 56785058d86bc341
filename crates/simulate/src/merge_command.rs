//! `--merge`: the user's own rule for joining a plugin's intervals.

use serde_json::Value;
use simuboost_run::{Error, Result};
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// The directories are arguments, never part of the shell text. Output that is JSON becomes JSON.
pub(crate) fn run(command: &OsStr, dirs: impl Iterator<Item = PathBuf>) -> Result<Value> {
    let mut script = command.to_owned();
    script.push(" \"$@\"");
    let output = Command::new("sh")
        .arg("-c")
        .arg(script)
        .arg("merge")
        .args(dirs)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| Error::MergeCommand(format!("{command:?} did not start: {error}")))?;
    if !output.status.success() {
        return Err(Error::MergeCommand(format!(
            "{command:?} failed ({}); the intervals are kept, so simulating again only merges",
            output.status
        )));
    }
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| String::from_utf8_lossy(&output.stdout).into()))
}
