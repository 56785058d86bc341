//! A child process with the library preloaded: the files that it inherits, its output and its end.

use crate::protocol::{CONTROL_FD, RAM_BYTES_VARIABLE};
use crate::{Error, failed};
use command_fds::{CommandFdExt, FdMapping};
use rustix::fs::{MemfdFlags, memfd_create};
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const QUOTED_BYTES: u64 = 2000;
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// A file in memory with no name.
pub fn memory_file(purpose: &str) -> Result<File, Error> {
    Ok(memfd_create(purpose, MemfdFlags::CLOEXEC).map_err(failed("create a file in memory"))?.into())
}

pub(crate) fn read_tail(file: &File, at_most: Option<u64>) -> std::io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let length = at_most.map_or(size, |limit| limit.min(size));
    let mut bytes = vec![0; usize::try_from(length).map_err(std::io::Error::other)?];
    file.read_exact_at(&mut bytes, size - length)?;
    Ok(bytes)
}

/// Shows a QEMU command line to a user who has asked for the log.
pub(crate) fn log_command(command: &Command) {
    tracing::debug!("starting QEMU: {command:?}");
}

/// The descriptors that QEMU inherits.
#[derive(Default)]
pub(crate) struct Inherited(Vec<FdMapping>);

impl Inherited {
    pub fn at(&mut self, child_fd: i32, file: impl AsFd) -> Result<i32, Error> {
        let parent_fd = file.as_fd().try_clone_to_owned().map_err(failed("pass a file to QEMU"))?;
        self.0.push(FdMapping { parent_fd, child_fd });
        Ok(child_fd)
    }

    pub fn number(&mut self, file: impl AsFd) -> Result<i32, Error> {
        self.at(self.0.iter().map(|mapping| mapping.child_fd).max().unwrap_or(CONTROL_FD) + 1, file)
    }

    pub fn path(&mut self, file: impl AsFd) -> Result<String, Error> {
        Ok(format!("/proc/self/fd/{}", self.number(file)?))
    }
}

/// Dropping it kills it.
pub(crate) struct Process {
    pub child: Child,
    pub output: File,
}

impl Process {
    /// The library starts when QEMU creates a block of `ram_bytes`.
    pub fn spawn(mut command: Command, mut files: Inherited, library: &File, ram_bytes: u64) -> Result<Self, Error> {
        let mut preload = OsString::from(files.path(library)?);
        if let Some(others) = std::env::var_os("LD_PRELOAD") {
            preload.extend([":".into(), others]);
        }
        let output = memory_file("simuboost-output")?;
        let shared = || output.try_clone().map_err(failed("pass a file to QEMU"));
        command
            .env("LD_PRELOAD", preload)
            .env(RAM_BYTES_VARIABLE, ram_bytes.to_string())
            .stdin(Stdio::null())
            .stdout(shared()?)
            .stderr(shared()?)
            // Ctrl-C is for the supervisor, which still needs QEMU for the last checkpoint.
            .process_group(0)
            .fd_mappings(files.0)
            .map_err(|collision| failed("pass files to QEMU")(std::io::Error::other(collision)))?;
        log_command(&command);
        let child = command.spawn().map_err(failed("start QEMU"))?;
        Ok(Self { child, output })
    }

    pub fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + timeout;
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }

    pub fn explain(&mut self, error: &Error) -> Error {
        let status = if matches!(error, Error::Gone) { self.wait(EXIT_GRACE) } else { None };
        let summary = status.map_or_else(|| error.to_string(), |status| format!("{error} ({status})"));
        let log = read_tail(&self.output, Some(QUOTED_BYTES)).unwrap_or_default();
        Error::Failed { summary, log: String::from_utf8_lossy(&log).trim().to_owned() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // QEMU may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
