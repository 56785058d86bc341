//! A guest's two serial ports, and the files that QEMU writes them to.

use simuboost_qemu::{SerialPort, memory_file};
use simuboost_run::{Result, on};
use std::collections::VecDeque;
use std::fs::File;
use std::io::PipeWriter;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The first serial port: the command's output, or a disk guest's console.
pub const CONSOLE_LOG: &str = "console.log";
/// The second: a command guest's kernel console.
pub const KERNEL_LOG: &str = "kernel.log";

const MAX_LINE_BYTES: usize = 4096;
/// An unfinished line goes into every manifest. This much holds a prompt, or any of the guest's signals.
const MAX_UNFINISHED_BYTES: usize = 300;
const REMEMBERED_LINES: usize = 20;

/// The two serial ports of a guest, with their logs in `dir`, and the pipes that feed them.
pub fn serial_ports(dir: &Path) -> Result<([SerialPort; 2], [PipeWriter; 2])> {
    serial_ports_with(|name| File::create(dir.join(name)).map_err(on("create", dir.join(name))))
}

/// The same with files in memory. QEMU drops output that it cannot write, which a full disk cannot cause with these.
pub fn serial_ports_in_memory() -> Result<([SerialPort; 2], [PipeWriter; 2])> {
    serial_ports_with(|name| Ok(memory_file(name)?))
}

fn serial_ports_with(create: impl Fn(&str) -> Result<File>) -> Result<([SerialPort; 2], [PipeWriter; 2])> {
    let port = |name| -> Result<_> {
        let (input, feed) = std::io::pipe().map_err(on("create a pipe for", name))?;
        Ok((SerialPort { input, output: create(name)? }, feed))
    };
    let (console, console_feed) = port(CONSOLE_LOG)?;
    let (kernel, kernel_feed) = port(KERNEL_LOG)?;
    Ok(([console, kernel], [console_feed, kernel_feed]))
}

/// Splits a port's output into lines.
pub struct Lines {
    file: File,
    offset: u64,
    partial: Vec<u8>,
    recent: VecDeque<String>,
}

impl Lines {
    /// Reads the port's `file` from its start.
    pub fn new(file: File) -> Self {
        Self { file, offset: 0, partial: Vec::new(), recent: VecDeque::new() }
    }

    /// Reads the log in `dir` of the port that is the kernel's console.
    pub fn of_kernel(dir: &Path, runs_command: bool) -> Result<Self> {
        let path = dir.join(if runs_command { KERNEL_LOG } else { CONSOLE_LOG });
        Ok(Self::new(File::open(&path).map_err(on("read", path))?))
    }

    /// The end of what has been read of the line that is not complete yet.
    pub fn unfinished(&self) -> String {
        String::from_utf8_lossy(&self.partial[self.partial.len().saturating_sub(MAX_UNFINISHED_BYTES)..]).into()
    }

    /// Takes the next output as the rest of this line, which a restored guest had begun.
    pub fn continue_from(&mut self, unfinished: &str) {
        self.partial = unfinished.into();
    }

    /// The lines completed since the last call, with control characters removed.
    pub fn fresh(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = self.file.read_at(&mut buffer, self.offset) {
            self.offset += length as u64;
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
