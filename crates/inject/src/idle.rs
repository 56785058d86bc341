//! Lets a replay skip the time that the guest spent idle.
//!
//! QEMU's main loop sleeps until an idle guest's next timer, in a replay too, although it then takes the time from
//! the log. It waits with a timeout only for timers, so in a replay every such wait can end early.

use crate::{log, original};
use libc::{c_int, nfds_t, pollfd, sigset_t, timespec};

type Ppoll = unsafe extern "C" fn(*mut pollfd, nfds_t, *const timespec, *const sigset_t) -> c_int;

/// Not zero: a main loop that never sleeps takes the processor from the thread that it is waiting for.
static MOMENT: timespec = timespec { tv_sec: 0, tv_nsec: 20_000 };

#[unsafe(no_mangle)]
unsafe extern "C" fn ppoll(
    files: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    // SAFETY: the signature is libc's, and `timeout` is null or readable as libc requires.
    unsafe {
        let long = timeout.as_ref().is_some_and(|time| (time.tv_sec, time.tv_nsec) > (0, MOMENT.tv_nsec));
        let timeout = if long && log::replaying() { &raw const MOMENT } else { timeout };
        original!(c"ppoll" as Ppoll)(files, count, timeout, mask)
    }
}
