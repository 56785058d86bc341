//! Which of several vCPUs is running.
//!
//! With all vCPUs on one thread, QEMU 10.0 takes it that there is only one, and builds the number of the vCPU that
//! translates a block into the block. Callbacks and counters then go by that number, whoever runs the block. So the
//! running vCPU is read from QEMU's own variable, and the number only tells which counter the block adds to.

use std::ffi::{c_int, c_uint};

use crate::api::{self, Handle};

pub struct Turns {
    /// QEMU's variable for this thread.
    current: *const Handle,
    running: Handle,
    all: Vec<Handle>,
}

impl Turns {
    /// Only for use once all `cpus` exist, on their thread. The first is taken to be running.
    pub unsafe fn find(cpus: u32) -> Result<Turns, String> {
        let advise = |lack| format!("{lack}, which several vCPUs need; use one that is not stripped");
        // SAFETY: the types are QEMU's, and the variable lives as long as this thread.
        unsafe {
            let get_cpu: unsafe extern "C" fn(c_int) -> Handle = api::find(c"qemu_get_cpu").map_err(advise)?;
            let all: Vec<_> = (0..).take(cpus as usize).map(|cpu| get_cpu(cpu)).collect();
            Ok(Turns { current: api::find(c"current_cpu").map_err(advise)?, running: all[0], all })
        }
    }

    /// Whether another vCPU has taken over since the last [`Turns::follow`].
    #[inline(always)]
    pub fn has_changed(&self) -> bool {
        // SAFETY: see `find`.
        unsafe { *self.current != self.running }
    }

    /// Notes the vCPU that is running now, and returns its number.
    pub fn follow(&mut self) -> c_uint {
        // SAFETY: see `find`.
        self.running = unsafe { *self.current };
        (0..).zip(&self.all).find(|&(_, &cpu)| cpu == self.running).map_or(0, |(number, _)| number)
    }
}
