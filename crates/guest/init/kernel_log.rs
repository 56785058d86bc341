//! Tells the host what the kernel knows about a command that has failed. Without it, only the hint is lost.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;

use crate::control::print_line;
use crate::protocol::KERNEL_SAID;

/// How the kernel's messages about a process that it has ended begin.
const CAUSES: [&str; 3] = ["potentially unexpected fatal signal", "Code: ", "Out of memory"];
const MOST_LINES: usize = 16;

/// Has the kernel log the code at which a process crashes.
pub fn describe_crashes() {
    let _ = fs::write("/proc/sys/kernel/print-fatal-signals", "1");
}

/// The console shows only errors, and these messages are below that level.
pub fn repeat_causes_of_death() {
    const O_NONBLOCK: i32 = 0o4000;
    let Ok(log) = File::options().read(true).custom_flags(O_NONBLOCK).open("/dev/kmsg") else { return };
    let records = BufReader::new(log).lines().map_while(Result::ok);
    let messages = records.filter_map(|record| Some(record.split_once(';')?.1.to_owned()));
    let causes: Vec<_> = messages.filter(|message| CAUSES.iter().any(|cause| message.starts_with(cause))).collect();
    for cause in &causes[causes.len().saturating_sub(MOST_LINES)..] {
        print_line(&format!("{KERNEL_SAID}{cause}\n"));
    }
}
