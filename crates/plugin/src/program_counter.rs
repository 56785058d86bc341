//! The CPU's program counter at the start of a block.
//!
//! QEMU keeps one translation for a physical page, at whichever virtual addresses processes map it, and tells a plugin
//! only the first of them. Where a block really runs therefore has to be read from the CPU each time.

use std::ffi::c_int;

use simuboost_arch::Arch;

use crate::api::{self, Array, Handle, Info, Register};

/// A way to read it.
pub enum ProgramCounter {
    /// Its place in QEMU's memory: one load.
    Field { running: *const u64, by_cpu: Vec<*const u64> },
    /// The plugin interface, which is much slower.
    Register(Register),
}

impl ProgramCounter {
    /// It cannot in a stripped QEMU before 9.0, where the analyses would get wrong addresses.
    pub fn can_be_read(info: &Info) -> bool {
        info.version >= 2 || api::release().is_some()
    }

    /// Only for use once all `cpus` exist, on their thread. `running` is the one to [read](Self::read).
    pub unsafe fn find(arch: Arch, cpus: u32, running: u32) -> Option<ProgramCounter> {
        // SAFETY: as for this function.
        match unsafe { fields(arch, cpus) } {
            Some(by_cpu) => Some(ProgramCounter::Field { running: by_cpu[running as usize], by_cpu }),
            None => Register::find(arch.code().pc_register).map(ProgramCounter::Register),
        }
    }

    pub fn switch_to(&mut self, cpu: u32) {
        if let ProgramCounter::Field { running, by_cpu } = self {
            *running = by_cpu[cpu as usize];
        }
    }

    /// Whether it tells the address of the block that is being translated at `start`. Under a code segment with a
    /// base, as in x86's real mode, it does not.
    pub fn is_flat(&self, arch: Arch, start: u64) -> bool {
        match self {
            // SAFETY: the CPUs live as long as QEMU.
            ProgramCounter::Field { by_cpu, .. } => by_cpu.iter().any(|&field| unsafe { *field } == start),
            ProgramCounter::Register(_) => start >= arch.code().segmented_below,
        }
    }

    /// Only for use in the callback of a block's entry, which may read registers if this is a `Register`.
    #[inline(always)]
    pub unsafe fn read(&mut self) -> Option<u64> {
        // SAFETY: the CPUs live as long as QEMU, and the caller vouches for the moment.
        unsafe {
            match self {
                ProgramCounter::Field { running, .. } => Some(**running),
                ProgramCounter::Register(register) => register.read(),
            }
        }
    }
}

/// Looks through QEMU's first CPU object for the word that its debugger stub reports, and changes it for a moment to
/// make sure. Outside 64-bit mode the stub gives only the lower half.
unsafe fn fields(arch: Arch, cpus: u32) -> Option<Vec<*const u64>> {
    // SAFETY: the signatures are those of QEMU and GLib. The first CPU object starts an aligned allocation, and all are
    // of one type. Only this thread uses the words that hold a guest's address.
    unsafe {
        let get_cpu: unsafe extern "C" fn(c_int) -> Handle = api::find(c"qemu_get_cpu").ok()?;
        let read: unsafe extern "C" fn(Handle, *mut Array<u8>, c_int) -> c_int =
            api::find(arch.code().register_reader).ok()?;
        let buffer = api::find::<unsafe extern "C" fn() -> *mut Array<u8>>(c"g_byte_array_new").ok()?();
        let first = get_cpu(0);
        let reported = || {
            (*buffer).len = 0;
            (read(first, buffer, arch.code().pc_number.into()) >= 4)
                .then(|| (*buffer).data.cast::<u32>().read_unaligned())
        };
        let pc = reported().filter(|&pc| pc != 0)?;
        let is_pc = |&at: &usize| {
            let lower_half = first.cast::<u64>().add(at).cast::<u32>();
            lower_half.read() == pc && {
                lower_half.write_volatile(!pc);
                let follows = reported() == Some(!pc);
                lower_half.write_volatile(pc);
                follows
            }
        };
        let at = (0..libc::malloc_usable_size(first) / size_of::<u64>()).find(is_pc)?;
        let field = |cpu: Handle| (!cpu.is_null()).then(|| cpu.cast::<u64>().add(at).cast_const());
        (0..).take(cpus as usize).map(|cpu| field(get_cpu(cpu))).collect()
    }
}
