//! Tells from the guest's console and from QEMU where the guest is in its life.

use super::console::Lines;
use crate::run::Ending;
use simuboost_guest::{Guest, Signal};
use simuboost_qemu::Shutdown;
use std::time::{Duration, Instant};

const PANIC: &str = "Kernel panic - not syncing";
/// What Linux prints last when it is not going to reboot.
const PANIC_END: &str = "---[ end Kernel panic";
/// A console that says more after that was only showing an old panic.
const PANIC_SILENCE: Duration = Duration::from_secs(1);
/// A panic that reboots has said all within this many lines.
const PANIC_LINES: u32 = 200;

pub(super) struct Watch {
    pub lines: Lines,
    guest: Option<Guest>,
    /// The latest that a command guest has announced.
    pub signal: Option<Signal>,
    lines_since_panic: Option<u32>,
    hung_since: Option<Instant>,
}

impl Watch {
    /// `lines` is the kernel's console.
    pub(super) fn new(lines: Lines, guest: Option<Guest>) -> Self {
        Self { lines, guest, signal: None, lines_since_panic: None, hung_since: None }
    }

    /// Reads the console, and says whether the guest has ended.
    pub(super) fn ending(&mut self, shutdown: Option<Shutdown>) -> Option<Ending> {
        for line in self.lines.fresh() {
            if let Some(signal) = self.guest.as_ref().and_then(|guest| guest.signal(line.as_bytes())) {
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
            (_, Some(Signal::Exited(_) | Signal::Finished)) => Some(Ending::Exited),
            (Some(Shutdown::PowerOff), _) => Some(Ending::PowerOff),
            (Some(Shutdown::Reset), _) if !panicked => Some(Ending::Reboot),
            (Some(_), _) => Some(Ending::Panic),
            (None, _) => self.hung_since.filter(|since| since.elapsed() > PANIC_SILENCE).map(|_| Ending::Panic),
        }
    }

    pub(super) fn command_status(&self) -> Option<i32> {
        match self.signal {
            Some(Signal::Exited(status)) => Some(status),
            _ => None,
        }
    }
}
