//! Runs Slurm's programs. Only their plain formats are used, which every release prints alike.

use super::partition::JobSize;
use crate::SlurmOptions;
use crate::error::ClusterError;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Environment variables that start like this would filter or reformat the answers.
const FORMAT_VARIABLES: [&str; 3] = ["SINFO_", "SQUEUE_", "SCANCEL_"];
/// Slurm keeps a job's environment. Nodes get these over the encrypted connection instead.
const SECRETS: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const ENDED_STATES: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];
/// Stands for the state of a job that ended so long ago that Slurm no longer lists it.
const FORGOTTEN: &str = "forgotten";
const EXIT_LIMIT: Duration = Duration::from_secs(1);

/// Runs a program with this input, and gives what it printed.
pub(super) fn run(command: &mut Command, input: &[u8]) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    for (name, _) in std::env::vars_os() {
        if FORMAT_VARIABLES.iter().chain(&SECRETS).any(|start| name.as_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    tracing::debug!(program, args = ?command.get_args().collect::<Vec<_>>(), "running");
    // Ctrl-C must not end it between submitting a job and saying so.
    let started = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|cause| ClusterError::NoSlurm { program: program.clone(), cause })?;
    let written = child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(input));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        return Err(ClusterError::SlurmFailed { program, status: output.status, stderr }.into());
    }
    written?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn quoted(text: impl AsRef<OsStr>) -> Vec<u8> {
    let parts: Vec<_> = text.as_ref().as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&b"'\\''"[..])[..], b"'"].concat()
}

/// The script redirects its own output, because Slurm would read a `%` in the path as a pattern. It also sets the log
/// filter itself, because a site may keep the user's environment from jobs.
fn script(program: &Path, workers: u32, key_file: &Path, logs: &Path, log_filter: Option<&str>) -> Vec<u8> {
    let mut script = b"#!/bin/sh\n".to_vec();
    if let Some(filter) = log_filter {
        script.extend([b"export SIMUBOOST_LOG=", &quoted(filter)[..], b"\n"].concat());
    }
    script.extend([b"exec ", &quoted(program)[..], format!(" node --workers {workers} ").as_bytes()].concat());
    script.extend([&quoted(key_file)[..], b" >>", &quoted(logs), b"/\"$SLURM_JOB_ID\".log 2>&1\n"].concat());
    script
}

/// Submits a job that runs `simuboost node`, and gives its number.
pub(super) fn submit(
    options: &SlurmOptions,
    size: JobSize,
    name: &str,
    key_file: &Path,
    logs: &Path,
) -> io::Result<String> {
    let mut command = Command::new("sbatch");
    command.args(["--parsable", "--nodes=1", "--ntasks=1", "--requeue", "--output=/dev/null"]);
    command.arg(format!("--cpus-per-task={}", size.workers));
    // Slurm refuses two ways of asking for memory.
    if !options.arguments.iter().any(|argument| argument.as_bytes().starts_with(b"--mem")) {
        command.args(size.mebibytes.map(|mebibytes| format!("--mem={mebibytes}M")));
    }
    for (option, value) in
        [("partition", &options.partition), ("account", &options.account), ("time", &options.time_limit)]
    {
        command.args(value.as_ref().map(|value| format!("--{option}={value}")));
    }
    command.args(&options.arguments).arg(format!("--job-name={name}"));
    let script = script(&std::env::current_exe()?, size.workers, key_file, logs, options.log_filter.as_deref());
    let answer = run(&mut command, &script)?;
    let mut numbers = answer.lines().filter_map(|line| line.split(';').next()?.trim().parse::<u64>().ok());
    numbers
        .next_back()
        .map(|id| id.to_string())
        .ok_or_else(|| io::Error::other(format!("sbatch named no job: {answer:?}")))
}

/// A command that works on the user's jobs with this name.
fn named(program: &str, name: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(format!("--name={name}")).arg(format!("--user={}", rustix::process::getuid().as_raw()));
    command
}

#[derive(Clone)]
pub(super) struct JobState {
    /// Slurm's word for it, such as `RUNNING`.
    pub name: String,
    reason: String,
}

impl JobState {
    pub fn has_ended(&self) -> bool {
        self.name == FORGOTTEN || ENDED_STATES.contains(&self.name.as_str())
    }

    /// A note for the user, if the job has not started.
    pub fn describe_wait(&self, job: &str) -> Option<String> {
        (self.name == "PENDING").then(|| format!("waiting for Slurm, where job {job} is pending ({})", self.reason))
    }
}

pub(super) struct JobStates(HashMap<String, JobState>);

impl JobStates {
    pub fn of(&self, job: &str) -> JobState {
        self.0.get(job).cloned().unwrap_or_else(|| JobState { name: FORGOTTEN.into(), reason: String::new() })
    }
}

/// The states of the jobs with this name.
pub(super) fn states(name: &str) -> io::Result<JobStates> {
    let table = run(named("squeue", name).args(["--noheader", "--all", "--states=all", "--format=%i|%T|%r"]), &[])?;
    let job = |line: &str| match line.trim().splitn(3, '|').collect::<Vec<_>>()[..] {
        [id, state, reason] => Some((id.into(), JobState { name: state.into(), reason: reason.into() })),
        _ => None,
    };
    Ok(JobStates(table.lines().filter_map(job).collect()))
}

/// Gives jobs that have been told to leave a moment to do so. They then count as completed rather than cancelled.
pub(super) fn wait_for_exits(name: &str) {
    let deadline = Instant::now() + EXIT_LIMIT;
    let any_runs = || states(name).is_ok_and(|states| states.0.values().any(|state| state.name == "RUNNING"));
    loop {
        std::thread::sleep(EXIT_LIMIT / 4);
        if Instant::now() > deadline || !any_runs() {
            return;
        }
    }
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
        let script = script(Path::new("/bin/echo"), 3, &dir.join("key"), &dir, Some("it's $(touch y)"));
        run(Command::new("sh").env("SLURM_JOB_ID", "7").current_dir(&outer), &script).unwrap();
        let log = std::fs::read_to_string(dir.join("7.log")).unwrap();
        assert_eq!(log, format!("node --workers 3 {}/key\n", dir.display()));
        assert_eq!(std::fs::read_dir(&outer).unwrap().count(), 1);
    }
}
