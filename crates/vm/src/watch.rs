//! Tells from the guest's console and from QEMU whether its command has started, and whether and how it has ended.

use super::console::Lines;
use simuboost_guest::Signal;
use simuboost_qemu::Shutdown;
use simuboost_run::{Cut, Ending};
use std::time::{Duration, Instant};

const PANIC: &str = "Kernel panic - not syncing";
/// What Linux prints last when it is not going to reboot.
const PANIC_END: &str = "---[ end Kernel panic";
/// A console that says more after that was only showing an old panic.
const PANIC_SILENCE: Duration = Duration::from_secs(1);
/// A panic that reboots has said all within this many lines.
const PANIC_LINES: u32 = 200;

/// Follows the kernel's console.
pub struct Watch {
    /// The kernel's console.
    pub lines: Lines,
    runs_command: bool,
    /// The latest that a command guest has announced.
    pub signal: Option<Signal>,
    lines_since_panic: Option<u32>,
    hung_since: Option<Instant>,
    /// How a restored guest had already ended.
    pub over: Option<Ending>,
}

impl Watch {
    /// `lines` is the kernel's console.
    pub fn new(lines: Lines, runs_command: bool) -> Self {
        Self { lines, runs_command, signal: None, lines_since_panic: None, hung_since: None, over: None }
    }

    /// For a guest that was restored from this cut.
    pub fn continue_from(&mut self, cut: &Cut) {
        self.lines.continue_from(&cut.unfinished_line);
        self.signal = cut.command_status.map(Signal::Exited);
        self.over = cut.ending.filter(|ending| matches!(ending, Ending::PowerOff | Ending::Reboot | Ending::Panic));
    }

    /// Reads the console, and says whether the guest has ended.
    pub fn ending(&mut self, shutdown: Option<Shutdown>) -> Option<Ending> {
        for line in self.lines.fresh() {
            if let Some(signal) = Signal::from_line(line.as_bytes()).filter(|_| self.runs_command) {
                self.signal = Some(signal);
            }
            self.lines_since_panic = if line.contains(PANIC) {
                Some(0)
            } else {
                self.lines_since_panic.map(|lines| lines.saturating_add(1))
            };
            self.hung_since = line.contains(PANIC_END).then(Instant::now);
        }
        let panicked = self.lines_since_panic.is_some_and(|lines| lines < PANIC_LINES);
        match (shutdown, &self.signal) {
            _ if self.over.is_some() => self.over,
            (_, Some(Signal::Exited(_) | Signal::Finished)) => Some(Ending::Exited),
            (Some(Shutdown::PowerOff), _) => Some(Ending::PowerOff),
            (Some(Shutdown::Reset), _) if !panicked => Some(Ending::Reboot),
            (Some(_), _) => Some(Ending::Panic),
            (None, _) => self.hung_since.filter(|since| since.elapsed() > PANIC_SILENCE).map(|_| Ending::Panic),
        }
    }

    /// How the command ended, if it did.
    pub fn command_status(&self) -> Option<i32> {
        match self.signal {
            Some(Signal::Exited(status)) => Some(status),
            _ => None,
        }
    }
}
