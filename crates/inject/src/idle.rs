//! Lets a replay skip the time that the guest spent idle.
//!
//! QEMU's main loop sleeps until an idle guest's next timer, in a replay too, although it then takes the time from
//! the log. It waits with a timeout only for timers, so in a replay every such wait can end at once.

use crate::{log, original};
use libc::{c_int, nfds_t, pollfd, sigset_t, timespec};

type Ppoll = unsafe extern "C" fn(*mut pollfd, nfds_t, *const timespec, *const sigset_t) -> c_int;

static NO_TIME: timespec = timespec { tv_sec: 0, tv_nsec: 0 };

#[unsafe(no_mangle)]
unsafe extern "C" fn ppoll(
    files: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    let timeout = if log::replaying() && !timeout.is_null() { &raw const NO_TIME } else { timeout };
    // SAFETY: the signature is libc's, and the timeout is the caller's or a valid one.
    unsafe { original!(c"ppoll" as Ppoll)(files, count, timeout, mask) }
}
