//! The coordinator's end of a machine's serial ports: `console.log` and `kernel.log`, and the output that a user sees.
//!
//! Output that cannot be written, because the disk is full, waits in memory and is tried again. What is shown is read
//! back from `console.log` by a thread of its own, so a slow listener holds up nothing and takes no memory.

use crate::message::SerialLine;
use crate::thread::Thread;
use simuboost_run::{Context, Error, Event, RecordError, Result, on};
use simuboost_vm::{CONSOLE_LOG, KERNEL_LOG};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const ECHO_INTERVAL: Duration = Duration::from_millis(20);
/// A line of a group's machine that is longer is shown in parts.
const MAX_LINE_BYTES: usize = 4096;
/// With more output than this waiting for one log, the recording fails.
const MAX_UNWRITTEN_BYTES: usize = 256 << 20;

/// Dropping it waits until all of `console.log` has been shown.
pub(crate) struct Console {
    logs: Arc<Logs>,
    /// In a group, each line that is shown starts with this.
    prefix: Option<String>,
    /// Dropping the sender makes the thread show the rest and return.
    echo: Option<(Sender<()>, Thread)>,
}

/// The logs of both serial ports.
pub(crate) struct Logs([Mutex<Log>; 2]);

struct Log {
    file: File,
    /// For a nameless file, its directory.
    path: PathBuf,
    in_run: bool,
    unwritten: Vec<u8>,
    /// Whether the user has been told that writing fails.
    failure_noted: bool,
}

impl Console {
    /// The logs are created in `home`, or else as nameless temporary files. A machine of a group has a `name`.
    pub(crate) fn create(home: Option<&Path>, name: Option<&str>) -> Result<Self> {
        let logs = Logs([Log::create(home, CONSOLE_LOG)?.into(), Log::create(home, KERNEL_LOG)?.into()]);
        Ok(Self { logs: Arc::new(logs), prefix: name.map(|name| format!("[{name}] ")), echo: None })
    }

    pub(crate) fn logs(&self) -> Arc<Logs> {
        Arc::clone(&self.logs)
    }

    /// Starts to show `prompt` and then the console's output, unless that has been done.
    pub(crate) fn show(&mut self, prompt: &str, context: &Context) -> Result<()> {
        if self.echo.is_none() {
            let log = self.logs.lock(SerialLine::Console);
            let file = log.file.try_clone().map_err(on("read", &log.path))?;
            let echo = Echo { prefix: self.prefix.clone(), unfinished: Vec::new(), context: context.clone() };
            let prompt = prompt.to_owned();
            let (open, closed) = channel();
            self.echo = Some((open, Thread::start("echo", move || echo.follow(&prompt, &file, &closed))?));
        }
        Ok(())
    }

    /// Tries again to write what is waiting. Fails if that has become too much.
    pub(crate) fn check(&self, context: &Context) -> Result<()> {
        // A log that is locked is being written, which the coordinator must not wait for.
        for mut log in self.logs.0.iter().filter_map(|log| log.try_lock().ok()) {
            match log.flush() {
                Ok(()) => log.failure_noted = false,
                Err(cause) if log.unwritten.len() > MAX_UNWRITTEN_BYTES => return Err(log.loss(cause)),
                Err(_) if log.failure_noted => {}
                Err(cause) => {
                    log.failure_noted = true;
                    context.note(format!(
                        "the guest's output waits in memory until {:?} can be written: {cause}",
                        log.path
                    ));
                }
            }
        }
        Ok(())
    }

    /// Once the machine has ended: makes the logs whole and durable, or says what is lost.
    pub(crate) fn close(&self) -> Result<()> {
        let console = self.logs.lock(SerialLine::Console).close();
        let kernel = self.logs.lock(SerialLine::Kernel).close();
        console.and(kernel)
    }
}

impl Logs {
    pub(crate) fn append(&self, line: SerialLine, bytes: &[u8]) {
        let mut log = self.lock(line);
        log.unwritten.extend_from_slice(bytes);
        // After a failure the bytes are still there, and `Console::check` reports it.
        let _ = log.flush();
    }

    fn lock(&self, line: SerialLine) -> MutexGuard<'_, Log> {
        self.0[line as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log {
    fn create(home: Option<&Path>, name: &str) -> Result<Self> {
        let path = home.map_or_else(std::env::temp_dir, |home| home.join(name));
        let file = match home {
            Some(_) => File::options().read(true).write(true).create(true).truncate(true).open(&path),
            None => tempfile::tempfile_in(&path),
        };
        let file = file.map_err(on("write the guest's output to", &path))?;
        Ok(Self { file, path, in_run: home.is_some(), unwritten: Vec::new(), failure_noted: false })
    }

    /// Unlike `write_all`, this knows after a failure which bytes are left.
    fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            match self.file.write(&self.unwritten) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => drop(self.unwritten.drain(..written)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.flush().map_err(|cause| self.loss(cause))?;
        if self.in_run {
            self.file.sync_data().map_err(on("write", &self.path))?;
        }
        Ok(())
    }

    fn loss(&self, cause: io::Error) -> Error {
        RecordError::OutputLost { path: self.path.clone(), bytes: self.unwritten.len(), cause }.into()
    }
}

/// Passes a console's output to the listener.
struct Echo {
    prefix: Option<String>,
    /// With a prefix only whole lines are shown, and this is the start of the next.
    unfinished: Vec<u8>,
    context: Context,
}

impl Echo {
    fn follow(mut self, prompt: &str, log: &File, closed: &Receiver<()>) {
        if !prompt.is_empty() {
            self.show(prompt.as_bytes());
        }
        let mut buffer = vec![0; 1 << 16];
        let mut offset = 0;
        let mut is_open = true;
        loop {
            match log.read_at(&mut buffer, offset) {
                Ok(0) if is_open => is_open = closed.recv_timeout(ECHO_INTERVAL) == Err(RecvTimeoutError::Timeout),
                Ok(0) => break,
                Ok(length) => {
                    offset += length as u64;
                    self.show(&buffer[..length]);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.context
                        .note(format!("the guest's output is no longer shown, since its log cannot be read: {error}"));
                    break;
                }
            }
        }
        if !self.unfinished.is_empty() {
            self.show(b"\n");
        }
    }

    fn show(&mut self, bytes: &[u8]) {
        let Some(prefix) = &self.prefix else { return self.context.report(Event::Output(bytes)) };
        let mut lines = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend_from_slice(part.strip_suffix(b"\n").unwrap_or(part));
            if part.ends_with(b"\n") || self.unfinished.len() > MAX_LINE_BYTES {
                lines.extend_from_slice(prefix.as_bytes());
                lines.append(&mut self.unfinished);
                lines.push(b'\n');
            }
        }
        if !lines.is_empty() {
            self.context.report(Event::Output(&lines));
        }
    }
}
