//! Holds QEMU's monotonic clock still around a cut.
//!
//! An idle guest skips time through a host timer. If that timer expires as the machine stops, `icount_warp_rt`
//! drops the skip without logging so; a replay applies it and then waits for ever. With the clock held from one
//! turn of the main loop before the stop, the timer cannot expire there.

use crate::original;
use libc::{CLOCK_MONOTONIC, c_int, clockid_t, timespec};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

const RUNNING: i64 = 0;
/// Held, at whatever time the next reader sees. A time chosen earlier could be behind one already handed out.
const HOLD_REQUESTED: i64 = -1;
const NANOSECONDS: i64 = 1_000_000_000;

static HELD_AT: AtomicI64 = AtomicI64::new(RUNNING);

pub fn hold() {
    // If the clock is held already, it stays so.
    let _ = HELD_AT.compare_exchange(RUNNING, HOLD_REQUESTED, SeqCst, SeqCst);
}

pub fn release() {
    HELD_AT.store(RUNNING, SeqCst);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the signature is libc's, and the caller passes a writable `timespec` as libc requires.
    unsafe {
        let real = original!(c"clock_gettime" as unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int);
        let status = real(clock, time);
        if status != 0 || clock != CLOCK_MONOTONIC {
            return status;
        }
        let mut held_at = HELD_AT.load(SeqCst);
        if held_at == HOLD_REQUESTED {
            real(clock, time);
            let now = (*time).tv_sec * NANOSECONDS + (*time).tv_nsec;
            held_at = HELD_AT.compare_exchange(HOLD_REQUESTED, now, SeqCst, SeqCst).err().unwrap_or(now);
        }
        if held_at > RUNNING {
            *time = timespec { tv_sec: held_at / NANOSECONDS, tv_nsec: held_at % NANOSECONDS };
        }
        0
    }
}
