//! Lets a replay that has reached the end of its interval go on into the next, with all its translated code.
//!
//! Our plugin has to write its results and start on new ones, and QEMU has to read past the end of its log, to which the
//! supervisor has appended. The guest is stopped meanwhile, so neither is in use.

use crate::log;
use crate::protocol::LOG_END_EVENTS;
use simuboost_lookup as lookup;
use std::ffi::{CStr, c_char};
use std::io;
use std::sync::OnceLock;

type Function = unsafe extern "C" fn();
/// It takes the job's directory.
type StartJob = unsafe extern "C" fn(*const c_char);

struct Functions {
    finish_job: Function,
    start_job: StartJob,
    lock_log: Function,
    skip_event: Function,
    unlock_log: Function,
}

/// It stays empty without our plugin, and in a QEMU that does not export its functions.
static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

/// Our plugin calls this. QEMU keeps a plugin's symbols private, so they cannot be looked up from here.
#[unsafe(no_mangle)]
extern "C" fn simuboost_register_jobs(finish_job: Function, start_job: StartJob) {
    let names = [c"replay_mutex_lock", c"replay_finish_event", c"replay_mutex_unlock"];
    // SAFETY: each of these has the signature of a `Function`.
    if let [Some(lock_log), Some(skip_event), Some(unlock_log)] = names.map(|name| unsafe { lookup::find(name) }) {
        FUNCTIONS.get_or_init(|| Functions { finish_job, start_job, lock_log, skip_event, unlock_log });
    }
}

/// Makes the plugin write its results now, if the replay can go on afterwards. Says whether it did.
pub fn finish_job() -> bool {
    let Some(functions) = FUNCTIONS.get() else { return false };
    // SAFETY: the supervisor has stopped the guest.
    unsafe { (functions.finish_job)() };
    true
}

/// Starts the plugin on the job in `dir`, and moves QEMU on to what follows the end of its log.
pub fn start_job(dir: &CStr) -> io::Result<()> {
    let functions = FUNCTIONS.get().ok_or(io::ErrorKind::Unsupported)?;
    // QEMU must forget what it has read ahead, which can be padding that has been overwritten since.
    log::flush()?;
    // SAFETY: the guest is still stopped. QEMU reads its log only under this lock.
    unsafe {
        (functions.start_job)(dir.as_ptr());
        (functions.lock_log)();
        (0..LOG_END_EVENTS).for_each(|_| (functions.skip_event)());
        (functions.unlock_log)();
    }
    Ok(())
}
