//! Lets QEMU's software TLB grow to the size that the guest needs.
//!
//! It starts with 256 entries, and QEMU doubles it only when it is flushed. A lone process causes no flush, so one with
//! a large working set would walk its page tables for most accesses. A thread therefore flushes it at regular times.

use libc::{c_char, c_int, c_void};
use simuboost_lookup as lookup;
use std::time::Duration;

/// Refilling the TLB and the jump cache takes well under a millisecond.
const PERIOD: Duration = Duration::from_millis(25);

type Cpu = *mut c_void;
type Work = unsafe extern "C" fn(Cpu, u64);

struct Functions {
    /// Takes the caller's file and line.
    lock: unsafe extern "C" fn(*const c_char, c_int),
    unlock: unsafe extern "C" fn(),
    is_running: unsafe extern "C" fn() -> bool,
    is_idle: unsafe extern "C" fn() -> bool,
    cpu: unsafe extern "C" fn(c_int) -> Cpu,
    run_on_cpu: unsafe extern "C" fn(Cpu, Work, u64),
    /// It ignores the second argument.
    flush: Work,
}

impl Functions {
    fn find() -> Option<Self> {
        // SAFETY: the signatures are QEMU's. Its big lock got a new name in 9.0.
        unsafe {
            Some(Self {
                lock: lookup::find(c"bql_lock_impl").or_else(|| lookup::find(c"qemu_mutex_lock_iothread_impl"))?,
                unlock: lookup::find(c"bql_unlock").or_else(|| lookup::find(c"qemu_mutex_unlock_iothread"))?,
                is_running: lookup::find(c"runstate_is_running")?,
                is_idle: lookup::find(c"all_cpu_threads_idle")?,
                cpu: lookup::find(c"qemu_get_cpu")?,
                run_on_cpu: lookup::find(c"async_run_on_cpu")?,
                flush: lookup::find(c"tlb_flush")?,
            })
        }
    }

    /// A stopped or idle guest is left alone, since waking its vCPU could add events to the replay log.
    fn flush_if_busy(&self) {
        // SAFETY: QEMU has set its lock up before it allocates RAM. The lock keeps the machine from stopping meanwhile.
        unsafe {
            (self.lock)(c"simuboost".as_ptr(), 0);
            if (self.is_running)() && !(self.is_idle)() {
                let cpus = (0..).map(|index| (self.cpu)(index)).take_while(|cpu| !cpu.is_null());
                cpus.for_each(|cpu| (self.run_on_cpu)(cpu, self.flush, 0));
            }
            (self.unlock)();
        }
    }
}

/// Returns only if this QEMU does not export what it takes. The guest must run under TCG.
pub fn flush_regularly() {
    let Some(functions) = Functions::find() else { return };
    loop {
        std::thread::sleep(PERIOD);
        functions.flush_if_busy();
    }
}
