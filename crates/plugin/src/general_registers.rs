//! The general registers of the running vCPU.
//!
//! A search compares them each time that a loop passes a landmark's instruction, so they are read straight from
//! QEMU's CPU object where that can be found.

use simuboost_arch::Arch;

use crate::api::Register;
use crate::cpu_object;

/// A way to read them.
pub enum GeneralRegisters {
    /// Each vCPU's array in QEMU's memory.
    Arrays { by_cpu: Vec<*const u64>, count: usize },
    /// The plugin interface, which is much slower.
    Interface { registers: Vec<Register>, values: Vec<u64> },
}

impl GeneralRegisters {
    /// Only for use during a translation.
    pub unsafe fn find(arch: Arch, cpus: u32) -> Option<Self> {
        let numbers = arch.threads().register_numbers;
        // RISC-V's first register cannot be written. Only x86's first has the same number in all its modes.
        let position = usize::from(arch == Arch::Riscv64);
        // SAFETY: as for this function.
        if let Some(places) = unsafe { cpu_object::locate(arch, cpus, numbers[position]) } {
            let by_cpu = places.into_iter().map(|place| place.wrapping_sub(position)).collect();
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

    /// One of them, by its position. The same rule holds as for [`Self::read`].
    #[inline]
    pub unsafe fn read_one(&mut self, cpu: usize, position: usize) -> u64 {
        // SAFETY: the caller vouches for the moment.
        unsafe {
            match self {
                Self::Arrays { .. } => self.read(cpu)[position],
                Self::Interface { registers, .. } => registers[position].read().unwrap_or(0),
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
