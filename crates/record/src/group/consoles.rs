//! The output of a group's machines: whole lines under each one's name, and the logs of those on other hosts.

use simuboost_run::{Context, Event, Result, on};
use simuboost_vm::{CONSOLE_LOG, KERNEL_LOG};
use std::fs::File;
use std::io::Write;
use std::path::Path;

/// A line that is longer is shown in parts.
const MAX_LINE_BYTES: usize = 4096;

pub(super) struct Console {
    prefix: String,
    unfinished: Vec<u8>,
    /// Of the console and of the kernel.
    logs: Option<[File; 2]>,
    context: Context,
}

impl Console {
    /// With a `home`, the logs are written there.
    pub(super) fn new(name: &str, home: Option<&Path>, context: &Context) -> Result<Self> {
        let create = |home: &Path, name| File::create(home.join(name)).map_err(on("write in", home));
        let logs =
            home.map(|home| Ok::<_, simuboost_run::Error>([create(home, CONSOLE_LOG)?, create(home, KERNEL_LOG)?]));
        Ok(Self {
            prefix: format!("[{name}] "),
            unfinished: Vec::new(),
            logs: logs.transpose()?,
            context: context.clone(),
        })
    }

    pub(super) fn take(&mut self, kernel: bool, bytes: &[u8]) {
        if let Some(logs) = &mut self.logs {
            let _the_next_checkpoint_reports_a_full_disk = logs[usize::from(kernel)].write_all(bytes);
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n').filter(|_| !kernel) {
            self.unfinished.extend_from_slice(part.strip_suffix(b"\n").unwrap_or(part));
            if part.ends_with(b"\n") || self.unfinished.len() > MAX_LINE_BYTES {
                self.show();
            }
        }
    }

    /// Shows a last line that has no end.
    pub(super) fn close(&mut self) {
        if !self.unfinished.is_empty() {
            self.show();
        }
    }

    fn show(&mut self) {
        let line = [self.prefix.as_bytes(), &std::mem::take(&mut self.unfinished), b"\n"].concat();
        self.context.report(Event::Output(&line));
    }
}
