//! The general registers of the running vCPU.
//!
//! A search compares them each time that a loop passes a landmark's instruction, so they are read straight from
//! QEMU's CPU object where that can be found.

use std::ffi::c_int;

use simuboost_arch::Arch;

use crate::api::{self, Array, Handle, Register};

/// So many registers are enough to recognise the array, and every mode of every architecture has them.
const COMPARED: usize = 8;

/// A way to read them.
pub enum GeneralRegisters {
    /// Each vCPU's array in QEMU's memory.
    Arrays { by_cpu: Vec<*const u64>, count: usize },
    /// The plugin interface, which is much slower.
    Interface { registers: Vec<Register>, values: Vec<u64> },
}

impl GeneralRegisters {
    /// Only for use once all `cpus` exist, on their thread. It may fail now, and work once the guest has run on.
    pub unsafe fn find(arch: Arch, cpus: u32) -> Option<Self> {
        let numbers = arch.threads().register_numbers;
        // SAFETY: as for this function.
        if let Some(by_cpu) = unsafe { arrays(arch, cpus) } {
            return Some(Self::Arrays { by_cpu, count: numbers.len() });
        }
        let registers = numbers.iter().map(|&number| Register::numbered(number)).collect::<Option<_>>()?;
        Some(Self::Interface { registers, values: Vec::new() })
    }

    /// Only for use in a callback of vCPU `cpu` that may read registers.
    #[inline]
    pub unsafe fn read(&mut self, cpu: usize) -> &[u64] {
        // SAFETY: the CPUs live as long as QEMU, and the caller vouches for the moment.
        unsafe {
            match self {
                Self::Arrays { by_cpu, count } => std::slice::from_raw_parts(by_cpu[cpu], *count),
                Self::Interface { registers, values } => {
                    values.clear();
                    values.extend(registers.iter_mut().map(|register| register.read().unwrap_or(0)));
                    values
                }
            }
        }
    }

    /// The first two arguments of the function that is being entered. The same rule holds as for [`Self::read`].
    pub unsafe fn arguments(&mut self, arch: Arch, cpu: usize) -> [u64; 2] {
        // SAFETY: the caller vouches for the moment.
        let general = unsafe { self.read(cpu) };
        arch.threads().arguments.map(|position| general[position])
    }
}

/// Looks through QEMU's first CPU object for the values that its debugger stub reports.
unsafe fn arrays(arch: Arch, cpus: u32) -> Option<Vec<*const u64>> {
    // SAFETY: the signatures are those of QEMU and GLib. The first CPU object starts an aligned allocation, and all are
    // of one type.
    unsafe {
        let get_cpu: unsafe extern "C" fn(c_int) -> Handle = api::find(c"qemu_get_cpu").ok()?;
        let read: unsafe extern "C" fn(Handle, *mut Array<u8>, c_int) -> c_int =
            api::find(arch.code().register_reader).ok()?;
        let buffer = api::find::<unsafe extern "C" fn() -> *mut Array<u8>>(c"g_byte_array_new").ok()?();
        let first = get_cpu(0);
        let lower_half = |number: u8| {
            (*buffer).len = 0;
            (read(first, buffer, number.into()) >= 4).then(|| (*buffer).data.cast::<u32>().read_unaligned())
        };
        let numbers = arch.threads().register_numbers;
        let last_start = (libc::malloc_usable_size(first) / size_of::<u64>()).checked_sub(numbers.len())?;
        let find_in_order = |order: &[u8]| {
            let reported = order[..COMPARED].iter().map(|&number| lower_half(number)).collect::<Option<Vec<_>>>()?;
            let holds_them = |&start: &usize| {
                let word = |position| first.cast::<u64>().add(start + position).cast::<u32>().read_volatile();
                (0..COMPARED).map(word).eq(reported.iter().copied())
            };
            // Zeros stand in many places.
            let is_distinctive = reported.iter().filter(|&&value| value != 0).count() >= 2;
            (0..=last_start).take_while(|_| is_distinctive).find(holds_them)
        };
        // Outside 64-bit mode, x86's stub numbers the registers in the order in which they are kept.
        let start = find_in_order(numbers).or_else(|| find_in_order(&[0, 1, 2, 3, 4, 5, 6, 7]))?;
        let array = |cpu: Handle| (!cpu.is_null()).then(|| cpu.cast::<u64>().add(start).cast_const());
        (0..).take(cpus as usize).map(|cpu| array(get_cpu(cpu))).collect()
    }
}
