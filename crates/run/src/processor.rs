//! All that exports know of architectures: where RAM lies, and which registers an ELF core has in which order.

use crate::{Result, Unusable};
use simuboost_model::PhysicalAddress;
use simuboost_qemu::{Arch, DeviceState, Machine, Register, Registers};

/// A range of RAM in the guest's physical memory.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub address: PhysicalAddress,
    /// In the RAM plane.
    pub offset: u64,
    pub bytes: u64,
}

pub(crate) fn ram_regions(machine: &Machine) -> Vec<Region> {
    let mut offset = 0;
    let regions = machine.arch.ram(machine.memory_bytes).regions().map(|addresses| {
        let region =
            Region { address: PhysicalAddress(addresses.start), offset, bytes: addresses.end - addresses.start };
        offset += region.bytes;
        region
    });
    regions.collect()
}

/// The top table of x86-64 paging.
#[derive(Clone, Copy)]
pub(crate) struct PageTables {
    pub root: u64,
    pub levels: u32,
}

/// One vCPU at a cut.
pub(crate) struct Processor {
    /// In the order of Linux's `elf_gregset_t`.
    pub registers: Vec<(String, u64)>,
    /// If it is an x86-64 processor in long mode.
    pub page_tables: Option<PageTables>,
}

/// The registers of each vCPU in a checkpoint's device state, in the order of a core dump.
pub fn core_registers_of(arch: Arch, devices: &[u8]) -> Result<Vec<Vec<u64>>> {
    let values = |processor: Processor| processor.registers.into_iter().map(|(_, value)| value).collect();
    Ok(Processor::all(arch, devices)?.into_iter().map(values).collect())
}

impl Processor {
    /// There is at least one.
    pub(crate) fn all(arch: Arch, devices: &[u8]) -> Result<Vec<Self>> {
        let processor = |(version, fields): (u32, Vec<u8>)| {
            let known = Registers::parse(arch, version, &fields).and_then(|saved| Self::new(arch, &saved));
            known.ok_or(Unusable::CpuState { version }.into())
        };
        DeviceState::processors(devices)?.into_iter().map(processor).collect()
    }

    fn new(arch: Arch, saved: &Registers) -> Option<Self> {
        const LONG_MODE_ACTIVE: u64 = 1 << 10;
        const FIVE_LEVELS: u64 = 1 << 12;
        let value = |name: &str| match name {
            // Only Linux has this one.
            "orig_rax" => Some(0),
            _ => saved.get(name).map(Register::value),
        };
        let registers = core_registers(arch).into_iter().map(|name| value(&name).map(|value| (name, value)));
        let mut processor = Self { registers: registers.collect::<Option<_>>()?, page_tables: None };
        if arch == Arch::X86_64 && value("efer")? & LONG_MODE_ACTIVE != 0 {
            let levels = if value("cr4")? & FIVE_LEVELS == 0 { 4 } else { 5 };
            processor.page_tables = Some(PageTables { root: value("cr3")?, levels });
        }
        Some(processor)
    }
}

/// The names in Linux's `elf_gregset_t`.
fn core_registers(arch: Arch) -> Vec<String> {
    const X86_64: &str = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss \
                          fs_base gs_base ds es fs gs";
    let general = |number| format!("x{number}");
    match arch {
        Arch::X86_64 => X86_64.split(' ').map(Into::into).collect(),
        Arch::Aarch64 => (0..31).map(general).chain(["sp", "pc", "cpsr"].map(Into::into)).collect(),
        Arch::Riscv64 => std::iter::once("pc".into()).chain((1..32).map(general)).collect(),
    }
}
