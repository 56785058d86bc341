//! The lines with which a guest marks its region of interest.

use simuboost_run::Result;
use simuboost_vm::{CONSOLE_LOG, KERNEL_LOG, Lines};
use std::path::Path;

pub(super) const BEGIN: &str = "simuboost:begin";
const END: &str = "simuboost:end";

pub(super) struct Marks {
    ports: [Lines; 2],
    /// The serial port on which the start was marked.
    pub begun_on: Option<usize>,
    pub ended: bool,
}

/// A line without the time that Linux puts before its own. The echo of a typed command is thus no mark.
fn bare(line: &str) -> &str {
    let stamped = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let timed = stamped.filter(|(time, _)| time.trim().parse::<f64>().is_ok());
    // Readline switches bracketed paste off just before a command's first output.
    timed.map_or(line, |(_, rest)| rest).trim_start_matches("[?2004l").trim()
}

impl Marks {
    pub(super) fn open(dir: &Path) -> Result<Self> {
        Ok(Self {
            ports: [Lines::open(&dir.join(CONSOLE_LOG))?, Lines::open(&dir.join(KERNEL_LOG))?],
            begun_on: None,
            ended: false,
        })
    }

    /// An end counts only in a region that has begun, which the user may have `started` too.
    pub(super) fn read(&mut self, started: bool) {
        for (port, lines) in self.ports.iter_mut().enumerate() {
            for line in lines.fresh() {
                match bare(&line) {
                    BEGIN => self.begun_on = self.begun_on.or(Some(port)),
                    END => self.ended |= started || self.begun_on.is_some(),
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn only_a_line_of_its_own_is_a_mark() {
    assert_eq!(["simuboost:begin", "[  12.500] simuboost:begin", "[?2004lsimuboost:begin "].map(bare), [BEGIN; 3]);
    assert!(["# echo simuboost:begin", "[root@host ~] simuboost:begin"].map(bare).iter().all(|line| *line != BEGIN));
}
