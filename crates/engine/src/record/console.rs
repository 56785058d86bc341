//! Follows the files that QEMU writes the serial ports to.

use crate::error::on;
use crate::{Context, Event, Result};
use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

/// How soon output and the guest's signals are noticed.
pub(super) const TICK: Duration = Duration::from_millis(5);
const MAX_LINE_BYTES: usize = 4096;
/// Goes into every manifest, and holds a prompt or any of the guest's signals.
const MAX_UNFINISHED_BYTES: usize = 300;
const REMEMBERED_LINES: usize = 20;

/// Passes a port's output to the listener, from a thread of its own since the listener may block.
/// Dropping it waits until all output has been passed on.
pub(super) struct Echo(Option<(Sender<()>, JoinHandle<()>)>);

impl Echo {
    pub(super) fn start(path: &Path, context: Context) -> Result<Self> {
        let mut file = File::open(path).map_err(on("read", path))?;
        let (alive, ending) = channel();
        let thread = std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let last = ending.recv_timeout(4 * TICK) != Err(RecvTimeoutError::Timeout);
                while let Ok(length @ 1..) = file.read(&mut buffer) {
                    context.report(Event::Output(&buffer[..length]));
                }
                if last {
                    return;
                }
            }
        });
        Ok(Self(Some((alive, thread))))
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _the_listener_reported_its_own_panic = thread.join();
        }
    }
}

/// Splits a port's output into lines.
pub(crate) struct Lines {
    file: File,
    partial: Vec<u8>,
    recent: VecDeque<String>,
}

impl Lines {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: File::open(path).map_err(on("read", path))?, partial: Vec::new(), recent: VecDeque::new() })
    }

    /// The port on which the guest's kernel speaks.
    pub(crate) fn of_kernel(dir: &Path, runs_command: bool) -> Result<Self> {
        Self::open(&dir.join(if runs_command { super::KERNEL_LOG } else { super::CONSOLE_LOG }))
    }

    /// The end of what has been read of the line that is not complete yet.
    pub(super) fn unfinished(&self) -> String {
        String::from_utf8_lossy(&self.partial[self.partial.len().saturating_sub(MAX_UNFINISHED_BYTES)..]).into()
    }

    /// Takes the port to go on from there.
    pub(super) fn continue_from(&mut self, unfinished: &str) {
        self.partial = unfinished.into();
    }

    /// The lines completed since the last call, with control characters removed.
    pub(super) fn fresh(&mut self) -> Vec<String> {
        let (mut lines, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = self.file.read(&mut buffer) {
            for &byte in &buffer[..length] {
                if byte == b'\n' {
                    lines.push(String::from_utf8_lossy(&self.partial).replace(char::is_control, ""));
                    self.partial.clear();
                } else if self.partial.len() < MAX_LINE_BYTES {
                    self.partial.push(byte);
                }
            }
        }
        self.recent.extend(lines.iter().cloned());
        self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED_LINES));
        lines
    }

    /// The last lines, to quote in an error.
    pub(super) fn recent(&mut self) -> String {
        self.recent.make_contiguous().join("\n")
    }
}
