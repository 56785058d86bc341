//! A guest's two serial ports, and the files that QEMU writes them to.

use simuboost_qemu::SerialPort;
use simuboost_run::{Result, on};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{PipeWriter, Read};
use std::path::Path;

/// The first serial port: the command's output, or a disk guest's console.
pub const CONSOLE_LOG: &str = "console.log";
/// The second: a command guest's kernel console.
pub const KERNEL_LOG: &str = "kernel.log";

const MAX_LINE_BYTES: usize = 4096;
/// Goes into every manifest, and holds a prompt or any of the guest's signals.
const MAX_UNFINISHED_BYTES: usize = 300;
const REMEMBERED_LINES: usize = 20;

/// The two serial ports of a guest, with their logs in `dir`, and what feeds them.
pub fn serial_ports(dir: &Path) -> Result<([SerialPort; 2], [PipeWriter; 2])> {
    let port = |name| -> Result<_> {
        let path = dir.join(name);
        let (input, feed) = std::io::pipe().map_err(on("create a pipe for", &path))?;
        Ok((SerialPort { input, output: File::create(&path).map_err(on("create", &path))? }, feed))
    };
    let (console, control) = (port(CONSOLE_LOG)?, port(KERNEL_LOG)?);
    Ok(([console.0, control.0], [console.1, control.1]))
}

/// Splits a port's output into lines.
pub struct Lines {
    file: File,
    partial: Vec<u8>,
    recent: VecDeque<String>,
}

impl Lines {
    /// Starts at the beginning of the port's file.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: File::open(path).map_err(on("read", path))?, partial: Vec::new(), recent: VecDeque::new() })
    }

    /// The port on which the guest's kernel speaks.
    pub fn of_kernel(dir: &Path, runs_command: bool) -> Result<Self> {
        Self::open(&dir.join(if runs_command { KERNEL_LOG } else { CONSOLE_LOG }))
    }

    /// The end of what has been read of the line that is not complete yet.
    pub fn unfinished(&self) -> String {
        String::from_utf8_lossy(&self.partial[self.partial.len().saturating_sub(MAX_UNFINISHED_BYTES)..]).into()
    }

    /// Takes the port to go on from there.
    pub fn continue_from(&mut self, unfinished: &str) {
        self.partial = unfinished.into();
    }

    /// The lines completed since the last call, with control characters removed.
    pub fn fresh(&mut self) -> Vec<String> {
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
    pub fn recent(&mut self) -> String {
        self.recent.make_contiguous().join("\n")
    }
}
