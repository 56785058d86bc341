//! Slurm's programs. Only their plain formats are used, which every release prints alike.

use super::partition::Shape;
use crate::SlurmOptions;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// These would filter or reformat the answers.
const DEFAULTS: [&str; 3] = ["SINFO_", "SQUEUE_", "SCANCEL_"];
/// Slurm keeps a job's environment. Nodes get these over the encrypted connection instead.
const SECRETS: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// Gives what it printed.
pub(super) fn run(command: &mut Command, input: &[u8]) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    for (name, _) in std::env::vars_os() {
        if DEFAULTS.iter().chain(&SECRETS).any(|start| name.as_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    // Ctrl-C must not end it between submitting a job and saying so.
    let started = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| {
        io::Error::other(format!(
            "cannot run {program}: {error}; --on slurm needs a host from which jobs are submitted"
        ))
    })?;
    let _its_status_tells = child.stdin.take().map(|mut stdin| stdin.write_all(input));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{program} failed ({}): {}", output.status, said.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn quoted(text: impl AsRef<OsStr>) -> Vec<u8> {
    let parts: Vec<_> = text.as_ref().as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&b"'\\''"[..])[..], b"'"].concat()
}

/// The script redirects its own output, because Slurm would read a `%` in the path as a pattern.
fn script(program: &Path, workers: u32, ticket: &Path, logs: &Path) -> Vec<u8> {
    let verb = format!(" node --workers {workers} ");
    let parts: [&[u8]; 7] = [
        b"#!/bin/sh\nexec ",
        &quoted(program),
        verb.as_bytes(),
        &quoted(ticket),
        b" >>",
        &quoted(logs),
        b"/\"$SLURM_JOB_ID\".log 2>&1\n",
    ];
    parts.concat()
}

/// Gives the job's number.
pub(super) fn submit(
    options: &SlurmOptions,
    shape: Shape,
    name: &str,
    ticket: &Path,
    logs: &Path,
) -> io::Result<String> {
    let mut command = Command::new("sbatch");
    command.args(["--parsable", "--nodes=1", "--ntasks=1", "--requeue", "--output=/dev/null"]);
    command.arg(format!("--cpus-per-task={}", shape.workers));
    // Slurm refuses two ways of asking for memory.
    if !options.arguments.iter().any(|argument| argument.as_bytes().starts_with(b"--mem")) {
        command.args(shape.mebibytes.map(|mebibytes| format!("--mem={mebibytes}M")));
    }
    for (option, value) in
        [("partition", &options.partition), ("account", &options.account), ("time", &options.time_limit)]
    {
        command.args(value.as_ref().map(|value| format!("--{option}={value}")));
    }
    command.args(&options.arguments).arg(format!("--job-name={name}"));
    let answer = run(&mut command, &script(&std::env::current_exe()?, shape.workers, ticket, logs))?;
    let mut numbers = answer.lines().filter_map(|line| line.split(';').next()?.trim().parse::<u64>().ok());
    numbers
        .next_back()
        .map(|id| id.to_string())
        .ok_or_else(|| io::Error::other(format!("sbatch named no job: {answer:?}")))
}

fn named(program: &str, name: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(format!("--name={name}")).arg(format!("--user={}", rustix::process::getuid().as_raw()));
    command
}

/// The state of each job with this name that Slurm still remembers, and the reason for it.
pub(super) fn states(name: &str) -> io::Result<HashMap<String, (String, String)>> {
    let table = run(named("squeue", name).args(["--noheader", "--all", "--states=all", "--format=%i|%T|%r"]), &[])?;
    let job = |line: &str| match line.trim().splitn(3, '|').collect::<Vec<_>>()[..] {
        [id, state, reason] => Some((id.into(), (state.into(), reason.into()))),
        _ => None,
    };
    Ok(table.lines().filter_map(job).collect())
}

pub(super) fn cancel(name: &str) -> io::Result<()> {
    run(named("scancel", name).arg("--quiet"), &[]).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_text_in_the_script() {
        let outer = tempfile::tempdir().unwrap();
        let dir = outer.path().join("it's $(touch x) `y` %j \"ü\"\n#SBATCH -p z");
        std::fs::create_dir(&dir).unwrap();
        let script = script(Path::new("/bin/echo"), 3, &dir.join("ticket"), &dir);
        run(Command::new("sh").env("SLURM_JOB_ID", "7").current_dir(&outer), &script).unwrap();
        let log = std::fs::read_to_string(dir.join("7.log")).unwrap();
        assert_eq!(log, format!("node --workers 3 {}/ticket\n", dir.display()));
        assert_eq!(std::fs::read_dir(&outer).unwrap().count(), 1);
    }
}
