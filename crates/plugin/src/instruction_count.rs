//! QEMU's own count of instructions, by which checkpoints and the debugger go. Unlike a plugin's, it leaves out the
//! instructions that fault. Only a QEMU whose symbols can be found tells it.

use std::ptr::null_mut;

use crate::api::{self, Handle};

pub struct InstructionCount {
    update: unsafe extern "C" fn(Handle),
    get: unsafe extern "C" fn() -> i64,
    /// QEMU's variable for the running vCPU on their thread, and the count before the first instruction.
    start: Option<(*mut Handle, u64)>,
}

impl InstructionCount {
    pub fn find() -> Option<Self> {
        // SAFETY: the signatures are those of QEMU.
        unsafe {
            Some(Self {
                update: api::find(c"icount_update").ok()?,
                get: api::find(c"icount_get_raw").ok()?,
                start: None,
            })
        }
    }

    /// Takes the count as zero, unless that has been done. Only for use on the vCPUs' thread.
    pub unsafe fn start(&mut self) {
        // SAFETY: the type is QEMU's, and the variable lives as long as this thread.
        unsafe {
            if self.start.is_none()
                && let Ok(current) = api::find(c"current_cpu")
            {
                self.start = Some((current, 0));
                self.start = Some((current, self.read()));
            }
        }
    }

    /// The instructions up to the end of the running block. Only for use on the vCPUs' thread.
    pub unsafe fn read(&self) -> u64 {
        let Some((current, first)) = self.start else { return 0 };
        // SAFETY: as for this function. QEMU refuses to tell the count to a vCPU inside a block, because it is ahead of
        // the guest there. So the vCPU is hidden for the moment of the question.
        unsafe {
            let cpu = current.replace(null_mut());
            if !cpu.is_null() {
                (self.update)(cpu);
            }
            let count = (self.get)();
            current.write(cpu);
            count.cast_unsigned().wrapping_sub(first)
        }
    }
}
