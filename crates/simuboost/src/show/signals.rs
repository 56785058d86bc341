//! The signals with which a user ends the work.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

static RECEIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, Ctrl-C, SIGTERM and SIGHUP set `interrupt`, so that the work ends in good order. A second Ctrl-C ends
/// the process at once.
pub(super) fn handle(interrupt: &Arc<AtomicBool>) -> io::Result<()> {
    signal_hook::flag::register_conditional_shutdown(SIGINT, 1, Arc::clone(interrupt))?;
    for signal in [SIGINT, SIGTERM].into_iter().chain((!under_nohup()).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, Arc::clone(interrupt))?;
        signal_hook::flag::register(signal, Arc::clone(&RECEIVED))?;
    }
    Ok(())
}

/// Whether one of those signals has come.
pub(super) fn received() -> bool {
    RECEIVED.load(Relaxed)
}

/// A handler would undo `nohup`, which has the hangup ignored.
fn under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals >> (SIGHUP - 1) & 1 == 1)
}
