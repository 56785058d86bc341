//! Finds where QEMU's CPU objects keep a register, so that it can be read with one load.
//!
//! A mark is written to the register through QEMU's debugger stub, and looked for in the object. The register then gets
//! its value back. All this needs a QEMU whose symbols can be found.

use std::ffi::c_int;

use simuboost_arch::Arch;

use crate::api::{self, Handle};

/// Outside 64-bit mode the stub writes only the lower half of a register.
const MARK: u32 = 0x5eed_c0de;

/// The place of the register with a debugger's `number`, in each vCPU's object. Only for use during a translation.
pub unsafe fn locate(arch: Arch, cpus: u32, number: u8) -> Option<Vec<*const u64>> {
    // SAFETY: the signatures are those of QEMU. The first CPU object starts an aligned allocation, and all are of one
    // type. Only this thread uses the guest's registers, and no guest code is running.
    unsafe {
        let get_cpu: unsafe extern "C" fn(c_int) -> Handle = api::find(c"qemu_get_cpu").ok()?;
        let write: unsafe extern "C" fn(Handle, *const u64, c_int) -> c_int =
            api::find(arch.code().register_writer).ok()?;
        let first = get_cpu(0);
        let word = |position: usize| first.cast::<u64>().add(position);
        let words = libc::malloc_usable_size(first) / size_of::<u64>();
        let before: Vec<u64> = (0..words).map(|position| word(position).read_volatile()).collect();
        let marked = [MARK.into(), 0];
        let written = write(first, marked.as_ptr(), number.into());
        let position = (0..words).find(|&at| word(at).read_volatile() == marked[0] && before[at] != marked[0])?;
        let changed = usize::try_from(written).unwrap_or(0).div_ceil(size_of::<u64>()).clamp(1, marked.len());
        (position..position + changed).for_each(|at| word(at).write_volatile(before[at]));
        let place = |cpu: Handle| (!cpu.is_null()).then(|| cpu.cast::<u64>().add(position).cast_const());
        (0..).take(cpus as usize).map(|cpu| place(get_cpu(cpu))).collect()
    }
}
