//! All that depends on the guest's architecture, as one table for each: its names, its machine in QEMU, its
//! instructions, and how Linux runs on it.
#![forbid(unsafe_code)]

mod aarch64;
mod facts;
mod riscv64;
mod x86_64;

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use facts::Facts;
pub use facts::{Board, Code, KernelMemory, Linux, Mapping, PciHole, Registers, SystemCall, Threads};

/// A guest architecture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    /// A PC.
    #[default]
    X86_64,
    /// 64-bit Arm, on QEMU's `virt` machine.
    Aarch64,
    /// 64-bit RISC-V, on QEMU's `virt` machine.
    Riscv64,
}

impl Arch {
    /// Every one.
    pub const ALL: [Arch; 3] = [Arch::X86_64, Arch::Aarch64, Arch::Riscv64];

    const fn facts(self) -> &'static Facts {
        match self {
            Self::X86_64 => &x86_64::FACTS,
            Self::Aarch64 => &aarch64::FACTS,
            Self::Riscv64 => &riscv64::FACTS,
        }
    }

    /// This host's, or the default on a host that is none of them.
    pub fn host() -> Self {
        std::env::consts::ARCH.parse().unwrap_or_default()
    }

    /// Whether this host runs its programs.
    pub fn is_native(self) -> bool {
        self.name() == std::env::consts::ARCH
    }

    /// Its name for `--arch`, QEMU and `uname`.
    pub const fn name(self) -> &'static str {
        self.facts().names[0]
    }

    /// The QEMU that emulates it.
    pub const fn program(self) -> &'static str {
        self.board().program
    }

    /// The `e_machine` of its ELF files and core dumps.
    pub const fn elf_machine(self) -> u16 {
        self.facts().elf_machines[0]
    }

    /// The one that runs ELF files with this `e_machine`.
    pub fn of_elf_machine(machine: u16) -> Option<Self> {
        Self::ALL.into_iter().find(|arch| arch.facts().elf_machines.contains(&machine))
    }

    /// The one that a kernel is for, if its first KiB tells: as a Linux image, or as a little-endian ELF file.
    pub fn of_kernel(head: &[u8]) -> Option<Self> {
        match head.strip_prefix(b"\x7fELF") {
            Some(rest) => Self::of_elf_machine(u16::from_le_bytes(*rest.get(14..)?.first_chunk()?)),
            None => Self::ALL.into_iter().find(|arch| {
                let (offset, magic) = arch.linux().image_magic;
                head.get(offset..).is_some_and(|rest| rest.starts_with(magic))
            }),
        }
    }

    /// Its name for gdb's `set architecture`.
    pub const fn gdb_name(self) -> &'static str {
        self.facts().gdb_name
    }

    /// Its machine in QEMU.
    pub const fn board(self) -> &'static Board {
        &self.facts().board
    }

    /// Its instructions and registers.
    pub const fn code(self) -> &'static Code {
        &self.facts().code
    }

    /// How Linux runs on it.
    pub const fn linux(self) -> &'static Linux {
        &self.facts().linux
    }

    /// How Linux keeps the state of its threads.
    pub const fn threads(self) -> &'static Threads {
        &self.facts().threads
    }

    /// Where a machine with this much RAM has it.
    pub fn ram(self, bytes: u64) -> RamLayout {
        let Board { ram_start, pci_hole, .. } = self.board();
        let low = pci_hole.filter(|hole| bytes >= hole.from_bytes).map_or(bytes, |hole| hole.start);
        RamLayout { start: *ram_start, low, bytes }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_named = |arch: &Arch| arch.facts().names.iter().any(|known| known.eq_ignore_ascii_case(name));
        let choices = || Self::ALL.map(Self::name).join(", ");
        Self::ALL
            .into_iter()
            .find(is_named)
            .ok_or_else(|| format!("{name} is not supported; choose from {}", choices()))
    }
}

/// Converts between offsets in RAM, which checkpoints use, and guest-physical addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RamLayout {
    start: u64,
    /// The bytes at `start`. The rest is at 4 GiB.
    low: u64,
    bytes: u64,
}

impl RamLayout {
    const HIGH: u64 = 4 << 30;

    /// The guest-physical address of RAM's first byte.
    pub fn start(self) -> u64 {
        self.start
    }

    /// The guest-physical ranges that RAM fills, in the order of their offsets.
    pub fn regions(self) -> impl Iterator<Item = Range<u64>> {
        let regions = [self.start..self.start + self.low, Self::HIGH..Self::HIGH + (self.bytes - self.low)];
        regions.into_iter().filter(|region| !region.is_empty())
    }

    /// The guest-physical address of an offset, if RAM is that large.
    #[inline]
    pub fn physical(self, offset: u64) -> Option<u64> {
        if offset < self.low {
            Some(self.start + offset)
        } else {
            (offset < self.bytes).then(|| Self::HIGH + (offset - self.low))
        }
    }

    /// The offset of a guest-physical address, if RAM is there.
    pub fn offset(self, physical: u64) -> Option<u64> {
        let low = physical.checked_sub(self.start).filter(|&offset| offset < self.low);
        low.or_else(|| Some(physical.checked_sub(Self::HIGH)? + self.low).filter(|&offset| offset < self.bytes))
    }
}

/// Whether code is the kernel's: it is in the upper half of the address space, or [resident firmware](is_firmware).
#[inline]
pub fn is_kernel(pc: u64, paddr: u64) -> bool {
    pc >> 63 != 0 || is_firmware(pc, paddr)
}

/// Whether [`is_kernel`] can hold for any address of a range.
pub fn may_hold_kernel(addresses: &RangeInclusive<u64>) -> bool {
    addresses.end() >> 63 != 0
        || (*addresses.start() < riscv64::FIRMWARE.end && *addresses.end() >= riscv64::FIRMWARE.start)
}

/// Whether code is firmware that stays to serve the kernel, as RISC-V's does. It runs without address translation.
#[inline]
pub fn is_firmware(pc: u64, paddr: u64) -> bool {
    riscv64::FIRMWARE.contains(&pc) && pc == paddr
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_lead_back_to_their_architecture() {
        for arch in Arch::ALL {
            assert_eq!(arch.name().parse(), Ok(arch));
            assert_eq!(arch.linux().debian_name.parse(), Ok(arch));
            assert_eq!(Arch::of_elf_machine(arch.elf_machine()), Some(arch));
        }
        assert!("mips".parse::<Arch>().unwrap_err().contains("x86_64, aarch64, riscv64"));
    }

    #[test]
    fn only_a_large_pc_has_its_ram_split() {
        const GIB: u64 = 1 << 30;
        let regions = |arch: Arch, bytes| arch.ram(bytes).regions().map(|it| (it.start, it.end)).collect::<Vec<_>>();
        assert_eq!(regions(Arch::X86_64, 4 * GIB), [(0, 3 * GIB), (4 * GIB, 5 * GIB)]);
        assert_eq!(regions(Arch::X86_64, 0xd000_0000), [(0, 0xd000_0000)]);
        assert_eq!(regions(Arch::Aarch64, 4 * GIB), [(GIB, 5 * GIB)]);
        assert_eq!(regions(Arch::Riscv64, 4 * GIB), [(2 * GIB, 6 * GIB)]);
        for (arch, bytes) in Arch::ALL.into_iter().flat_map(|arch| [(arch, GIB), (arch, 4 * GIB)]) {
            let ram = arch.ram(bytes);
            for offset in [0, GIB - 1, 3 * GIB - 1, 3 * GIB, 4 * GIB - 1, 4 * GIB] {
                let round_trip = ram.physical(offset).map(|physical| ram.offset(physical));
                assert_eq!(round_trip, (offset < bytes).then_some(Some(offset)));
            }
            assert!(ram.regions().all(|region| ram.offset(region.end).is_none()));
        }
    }
}
