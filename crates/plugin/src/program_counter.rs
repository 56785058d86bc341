//! The CPU's instruction pointer at the start of a block.
//!
//! QEMU keeps one translation for a physical page, at whichever virtual addresses processes map it, and tells a plugin
//! only the first of them. Where a block really runs therefore has to be read from the CPU each time.

use std::ffi::c_int;

use crate::api::{self, Array, Handle, Register};

/// The instruction pointer's number for a debugger, and its distance from the first general register in QEMU's CPU.
const RIP: u8 = 16;
/// The general registers that exist in every mode.
const LEGACY_REGISTERS: usize = 8;

/// A way to read it.
pub enum ProgramCounter {
    /// Its place in QEMU's memory: one load.
    Field(*const u64),
    /// The plugin interface, which is much slower.
    Register(Register),
}

impl ProgramCounter {
    /// Only for use once the CPU exists, on its thread.
    pub unsafe fn find() -> Option<ProgramCounter> {
        // SAFETY: as for this function.
        unsafe { field() }.map(ProgramCounter::Field).or_else(|| Register::find(c"rip").map(ProgramCounter::Register))
    }

    /// Only for use during a translation, or in the callback of a block's entry, which may read registers if this is
    /// a `Register`.
    #[inline(always)]
    pub unsafe fn read(&mut self) -> Option<u64> {
        // SAFETY: the CPU lives as long as QEMU, and the caller vouches for the moment.
        unsafe {
            match self {
                ProgramCounter::Field(field) => Some(**field),
                ProgramCounter::Register(register) => register.read(),
            }
        }
    }
}

/// Looks through QEMU's CPU object for the register values that its debugger stub reports. Outside 64-bit mode the stub
/// gives only their lower halves, and in another order.
unsafe fn field() -> Option<*const u64> {
    // SAFETY: the signatures are those of QEMU and GLib. The CPU object is an aligned allocation of its own, which
    // only this thread changes.
    unsafe {
        let cpu = api::find::<unsafe extern "C" fn(c_int) -> Handle>(c"qemu_get_cpu").ok()?(0);
        let read: unsafe extern "C" fn(Handle, *mut Array<u8>, c_int) -> c_int =
            api::find(c"x86_cpu_gdb_read_register").ok()?;
        let buffer = api::find::<unsafe extern "C" fn() -> *mut Array<u8>>(c"g_byte_array_new").ok()?();
        let lower_half = |number: u8| {
            (*buffer).len = 0;
            (read(cpu, buffer, number.into()) >= 4).then(|| (*buffer).data.cast::<u32>().read_unaligned())
        };
        let mut legacy = (0..).take(LEGACY_REGISTERS).map(lower_half).collect::<Option<Vec<_>>>()?;
        legacy.sort_unstable();
        let rip = lower_half(RIP)?;

        let words = libc::malloc_usable_size(cpu) / size_of::<u64>();
        let word = |at: usize| cpu.cast::<u64>().add(at);
        let lower = |at: usize| word(at).cast::<u32>().read();
        let is_rip = |&at: &usize| {
            let mut before: [u32; LEGACY_REGISTERS] = std::array::from_fn(|n| lower(at - usize::from(RIP) + n));
            before.sort_unstable();
            lower(at) == rip && before[..] == legacy
        };
        (RIP.into()..words).find(is_rip).map(|at| word(at).cast_const())
    }
}
