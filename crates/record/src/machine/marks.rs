//! The lines with which a guest marks its region of interest.

use crate::message::{Mark, Outbox, Report, SerialLine};
use simuboost_vm::Lines;

pub(crate) const BEGIN_MARK: &str = "simuboost:begin";
const END_MARK: &str = "simuboost:end";

/// Looks for marks on both serial ports.
pub(super) struct Marks {
    ports: [(SerialLine, Lines); 2],
    /// The port on which the start was first marked.
    pub began_on: Option<SerialLine>,
    outbox: Outbox,
}

/// A line without the time that Linux puts before its own. The echo of a typed command is thus no mark.
fn bare(line: &str) -> &str {
    let stamped = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let timed = stamped.filter(|(time, _)| time.trim().parse::<f64>().is_ok());
    // Readline switches bracketed paste off just before a command's first output.
    timed.map_or(line, |(_, rest)| rest).trim_start_matches("[?2004l").trim()
}

impl Marks {
    pub(super) fn new(console: Lines, kernel: Lines, outbox: &Outbox) -> Self {
        let ports = [(SerialLine::Console, console), (SerialLine::Kernel, kernel)];
        Self { ports, began_on: None, outbox: outbox.clone() }
    }

    /// Tells the coordinator of the marks that were printed since the last call.
    pub(super) fn report_new(&mut self) {
        for (port, lines) in &mut self.ports {
            for line in lines.fresh() {
                match bare(&line) {
                    BEGIN_MARK => {
                        self.began_on.get_or_insert(*port);
                        self.outbox.report(Report::Marked(Mark::Begin));
                    }
                    END_MARK => self.outbox.report(Report::Marked(Mark::End)),
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn only_a_line_of_its_own_is_a_mark() {
    assert_eq!(["simuboost:begin", "[  12.500] simuboost:begin", "[?2004lsimuboost:begin "].map(bare), [BEGIN_MARK; 3]);
    assert!(
        ["# echo simuboost:begin", "[root@host ~] simuboost:begin"].map(bare).iter().all(|line| *line != BEGIN_MARK)
    );
}
