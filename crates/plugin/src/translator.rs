//! Finds the physical address of a virtual one that the guest has not accessed, and so QEMU has not looked up.

use std::ffi::c_int;

use simuboost_analysis::event::PAGE_SIZE;
use simuboost_arch::Arch;
use simuboost_linux::{AddressSpace, PhysicalMemory};

use crate::api::{self, Handle, Register};
use crate::ram::MappedRam;

/// A way to do that without changing the guest.
pub enum Translator {
    /// QEMU's function for debuggers, and each vCPU.
    Debugger { page_of: unsafe extern "C" fn(Handle, u64) -> u64, cpus: Vec<Handle> },
    /// A walk through four levels of tables. These are the registers for the lower and the upper half of the addresses.
    Tables(Arch, Box<[Option<Register>; 2]>),
}

impl Translator {
    /// Only for use once all `cpus` exist.
    pub unsafe fn find(arch: Arch, cpus: u32) -> Self {
        // SAFETY: the signatures are those of QEMU.
        unsafe {
            let get_cpu = api::find::<unsafe extern "C" fn(c_int) -> Handle>(c"qemu_get_cpu");
            if let (Ok(get_cpu), Ok(page_of)) = (get_cpu, api::find(c"cpu_get_phys_page_debug")) {
                return Self::Debugger { page_of, cpus: (0..).take(cpus as usize).map(|cpu| get_cpu(cpu)).collect() };
            }
        }
        let lower = arch.code().page_table_register;
        let upper = if arch == Arch::Aarch64 { c"TTBR1_EL1" } else { lower };
        Self::Tables(arch, Box::new([lower, upper].map(Register::find)))
    }

    /// `None` if the address is not mapped to RAM. Only for use in a callback of `cpu` that may read registers.
    pub unsafe fn in_ram(&mut self, cpu: usize, vaddr: u64) -> Option<u64> {
        let within = vaddr % PAGE_SIZE as u64;
        // SAFETY: as for this function.
        let paddr = unsafe {
            match self {
                Self::Debugger { page_of, cpus } => {
                    Some(page_of(cpus[cpu], vaddr - within)).filter(|&page| page != u64::MAX)? + within
                }
                Self::Tables(arch, registers) => {
                    let root =
                        (arch.code().page_table_root)(registers[usize::from(vaddr >> 63 == 1)].as_mut()?.read()?);
                    AddressSpace { arch: *arch, root, levels: 4 }.translate(&MappedRam, vaddr)?
                }
            }
        };
        MappedRam.word(paddr).map(|_| paddr)
    }
}
