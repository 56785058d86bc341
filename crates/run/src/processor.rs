//! All that exports know of architectures: where QEMU saves the general registers, and how an ELF core orders them.

use crate::{Error, Result};
use simuboost_qemu::{Arch, DeviceState, Machine};

/// A stretch of RAM in the guest's physical memory.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub address: u64,
    /// In the RAM plane.
    pub offset: u64,
    pub bytes: u64,
}

pub(crate) fn ram_regions(machine: &Machine) -> Vec<Region> {
    let mut offset = 0;
    let regions = machine.arch.ram(machine.memory_bytes).regions().map(|addresses| {
        let region = Region { address: addresses.start, offset, bytes: addresses.end - addresses.start };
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

/// The big-endian fields of QEMU's `cpu` section.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn read(&self, at: usize, bytes: usize) -> Option<u64> {
        Some(self.0.get(at..at + bytes)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn registers(&self, places: impl Iterator<Item = (String, usize, usize)>) -> Option<Vec<(String, u64)>> {
        places.map(|(name, at, bytes)| Some((name, self.read(at, bytes)?))).collect()
    }
}

impl Processor {
    /// There is at least one.
    pub(crate) fn all(arch: Arch, devices: &[u8]) -> Result<Vec<Self>> {
        let processor = |(version, fields): (u32, Vec<u8>)| {
            let known = match (arch, version) {
                (Arch::X86_64, 12) => x86_64(&Fields(&fields)),
                (Arch::Aarch64, 22) => aarch64(&Fields(&fields)),
                (Arch::Riscv64, 5..=10) => riscv64(&Fields(&fields)),
                _ => None,
            };
            known.ok_or_else(|| {
                Error::Run(format!("cannot find the registers in version {version} of QEMU's CPU state"))
            })
        };
        DeviceState::processors(devices)?.into_iter().map(processor).collect()
    }
}

fn aarch64(fields: &Fields<'_>) -> Option<Processor> {
    /// After the sixteen 32-bit registers.
    const GENERAL_AT: usize = 64;
    let names = (0..31).map(|number| format!("x{number}")).chain(["sp", "pc"].map(Into::into));
    let general = names.enumerate().map(|(number, name)| (name, GENERAL_AT + 8 * number, 8));
    let registers = fields.registers(general.chain([("cpsr".into(), GENERAL_AT + 8 * 33, 4)]))?;
    Some(Processor { registers, page_tables: None })
}

fn riscv64(fields: &Fields<'_>) -> Option<Processor> {
    /// After the general and floating-point registers, and the interrupt priorities.
    const PC_AT: usize = 640;
    let general = (1..32).map(|number| (format!("x{number}"), 8 * number, 8));
    Some(Processor {
        registers: fields.registers([("pc".into(), PC_AT, 8)].into_iter().chain(general))?,
        page_tables: None,
    })
}

fn x86_64(fields: &Fields<'_>) -> Option<Processor> {
    const GENERAL: &str = "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rip eflags";
    /// Each is a selector (4 bytes), a base (8), a limit (4) and flags (4).
    const SEGMENTS: &str = "es cs ss ds fs gs";
    const SEGMENTS_AT: usize = 236;
    const CR3_AT: usize = 472;
    const CR4_AT: usize = 480;
    const EFER_AT: usize = 816;
    const LONG_MODE_ACTIVE: u64 = 1 << 10;
    const FIVE_LEVELS: u64 = 1 << 12;
    const CORE: &str = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss fs_base gs_base ds es fs gs";

    let place = |name: &str| {
        let among = |names: &str| names.split(' ').position(|known| known == name.trim_end_matches("_base"));
        let (at, bytes) = match (among(GENERAL), among(SEGMENTS)) {
            (Some(number), _) => (8 * number, 8),
            (_, Some(number)) if name.ends_with("_base") => (SEGMENTS_AT + 20 * number + 4, 8),
            (_, Some(number)) => (SEGMENTS_AT + 20 * number, 4),
            // Only Linux has `orig_rax`, which is left zero.
            _ => (0, 0),
        };
        (name.to_owned(), at, bytes)
    };
    let levels = if fields.read(CR4_AT, 8)? & FIVE_LEVELS == 0 { 4 } else { 5 };
    let tables = PageTables { root: fields.read(CR3_AT, 8)?, levels };
    Some(Processor {
        registers: fields.registers(CORE.split(' ').map(place))?,
        page_tables: (fields.read(EFER_AT, 8)? & LONG_MODE_ACTIVE != 0).then_some(tables),
    })
}
