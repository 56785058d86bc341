//! Lets a replay go on after the guest has switched the machine off.
//!
//! A vCPU runs on until QEMU's main loop gets round to the request, and that may be sooner in a replay than it was in
//! the recording. QMP's `cont` refuses a machine that has shut down, but takes one that is merely paused.

use libc::c_int;
use simuboost_lookup as lookup;

const PAUSED: c_int = 4;

/// Whether this QEMU exports what that takes. The machine must be stopped, and its monitor idle.
pub fn undo() -> bool {
    // SAFETY: the signature is QEMU's. It only sets a variable, which nothing else writes meanwhile.
    unsafe { lookup::find::<unsafe extern "C" fn(c_int)>(c"runstate_set").map(|set| set(PAUSED)).is_some() }
}
