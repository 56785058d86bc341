//! The instructions whose effect on memory QEMU reports partly, wrongly or not at all.

use iced_x86::{Mnemonic, OpKind, Register};
use simuboost_arch::Arch;

use crate::registers::{field, signed, x86_instruction};

/// The size of the block that [`Effect::ZeroBlock`] clears, on every CPU model of QEMU's but the A64FX.
pub const BLOCK_BYTES: u8 = 64;

/// What such an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// It asks for a line to be brought into the caches. QEMU does nothing.
    Prefetch(Address),
    /// It removes a line from the caches. QEMU does nothing.
    Flush(Address),
    /// It clears an aligned block. QEMU reports no store, or one for each byte.
    ZeroBlock(Address),
    /// It loads the elements whose counterparts in a vector register are negative. QEMU loads them all.
    MaskedLoad {
        /// The number of that register.
        mask: usize,
        /// The size of an element.
        element_bytes: u8,
    },
    /// It copies or fills memory. Which of its accesses QEMU reports depends on the code that it has translated.
    Unreliable,
}

/// How an instruction forms an address. Registers are given by their positions among the general ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    base: Option<usize>,
    index: Option<usize>,
    scale: u64,
    displacement: u64,
    is_relative_to_pc: bool,
}

impl Address {
    /// The address, for an instruction at `pc` that starts with these registers.
    pub fn at(&self, pc: u64, general: &[u64]) -> u64 {
        let value = |register: Option<usize>| register.map_or(0, |position| general[position]);
        let base = if self.is_relative_to_pc { pc } else { value(self.base) };
        base.wrapping_add(value(self.index).wrapping_mul(self.scale)).wrapping_add(self.displacement)
    }
}

impl Effect {
    /// `None` for an instruction whose accesses QEMU reports as they are.
    pub fn of(arch: Arch, code: &[u8]) -> Option<Self> {
        match arch {
            Arch::X86_64 => of_x86_64(code),
            Arch::Aarch64 => of_aarch64(u32::from_le_bytes(code.try_into().ok()?)),
            Arch::Riscv64 => of_riscv64(u32::from_le_bytes(code.try_into().ok()?)),
        }
    }
}

fn of_x86_64(code: &[u8]) -> Option<Effect> {
    use Mnemonic::*;
    // This is asked about all code that runs, and few instructions have the escape byte or a long VEX prefix.
    if !code.iter().take(4).any(|byte| [0x0f, 0xc4].contains(byte)) {
        return None;
    }
    let instruction = x86_instruction(code)?;
    let position = |register: Register| register.is_gpr().then(|| register.full_register().number());
    // The bases of these two segments are not among the general registers.
    let is_flat = ![Register::FS, Register::GS].contains(&instruction.memory_segment());
    let address = is_flat.then(|| Address {
        base: position(instruction.memory_base()),
        index: position(instruction.memory_index()),
        scale: instruction.memory_index_scale().into(),
        displacement: instruction.memory_displacement64(),
        is_relative_to_pc: instruction.is_ip_rel_memory_operand(),
    });
    let masked = |element_bytes| {
        let mask = instruction.op1_register().number();
        (instruction.op0_kind() == OpKind::Register).then_some(Effect::MaskedLoad { mask, element_bytes })
    };
    match instruction.mnemonic() {
        Prefetch | Prefetchw | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 => address.map(Effect::Prefetch),
        Clflush | Clflushopt => address.map(Effect::Flush),
        Vmaskmovps | Vpmaskmovd => masked(4),
        Vmaskmovpd | Vpmaskmovq => masked(8),
        _ => None,
    }
}

fn of_aarch64(word: u32) -> Option<Effect> {
    const DC_ZVA: u32 = 0xd50b_7420;
    const DC_GZVA: u32 = 0xd50b_7480;
    const DC_CIVAC: u32 = 0xd50b_7e20;
    const DC_IVAC: u32 = 0xd508_7620;
    let unless_zero = |at| Some(usize::from(field(word, at, 5))).filter(|&number| number != 31);
    let operand = Address { base: unless_zero(0), ..Address::default() };
    let prefetch = |address: Address| {
        let is_for_code = field(word, 3, 2) == 1;
        (!is_for_code).then_some(Effect::Prefetch(Address { base: Some(field(word, 5, 5).into()), ..address }))
    };
    let offset = |displacement| Address { displacement, ..Address::default() };
    match word & !0x1f {
        DC_ZVA | DC_GZVA => Some(Effect::ZeroBlock(operand)),
        DC_CIVAC | DC_IVAC => Some(Effect::Flush(operand)),
        // `prfm` with a scaled offset; `prfum`; `prfm` with a 64-bit index.
        _ if word & 0xffc0_0000 == 0xf980_0000 => prefetch(offset(8 * u64::from(word >> 10 & 0xfff))),
        _ if word & 0xffe0_0c00 == 0xf880_0000 => prefetch(offset(signed(word >> 12, 9))),
        _ if word & 0xffe0_6c00 == 0xf8a0_6800 => {
            prefetch(Address { index: unless_zero(16), scale: 1 << (3 * field(word, 12, 1)), ..Address::default() })
        }
        // The families `cpy` and `set`.
        _ if word & 0x3b20_0c00 == 0x1900_0400 => Some(Effect::Unreliable),
        _ => None,
    }
}

fn of_riscv64(word: u32) -> Option<Effect> {
    const CBO_INVAL: u32 = 0x0000_200f;
    const CBO_FLUSH: u32 = 0x0020_200f;
    const CBO_ZERO: u32 = 0x0040_200f;
    let operand = Address { base: Some(field(word, 15, 5).into()), ..Address::default() };
    match word & 0xfff0_7fff {
        CBO_ZERO => Some(Effect::ZeroBlock(operand)),
        CBO_INVAL | CBO_FLUSH => Some(Effect::Flush(operand)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What an instruction at 0x5000 does if each register holds 256 times its position.
    fn described(arch: Arch, code: &[u8]) -> String {
        let general: Vec<u64> = (0..32).map(|position| position << 8).collect();
        match Effect::of(arch, code) {
            Some(Effect::Prefetch(address)) => format!("prefetch {:#x}", address.at(0x5000, &general)),
            Some(Effect::Flush(address)) => format!("flush {:#x}", address.at(0x5000, &general)),
            Some(Effect::ZeroBlock(address)) => format!("zero {:#x}", address.at(0x5000, &general)),
            Some(Effect::MaskedLoad { mask, element_bytes }) => format!("mask {mask} of {element_bytes}"),
            Some(Effect::Unreliable) => "unreliable".into(),
            None => "none".into(),
        }
    }

    #[test]
    fn x86_64() {
        let cases: &[(&str, &[u8], &str)] = &[
            ("prefetcht0 [rdx+rcx*4-8]", b"\x0f\x18\x4c\x8a\xf8", "prefetch 0x5f8"),
            ("prefetchw [r9]", b"\x41\x0f\x0d\x09", "prefetch 0x900"),
            ("clflush [rip+0x100]", b"\x0f\xae\x3d\x00\x01\0\0", "flush 0x5107"),
            ("clflush gs:[rax]", b"\x65\x0f\xae\x38", "none"),
            ("vpmaskmovd ymm0, ymm3, [rdi]", b"\xc4\xe2\x65\x8c\x07", "mask 3 of 4"),
            ("vpmaskmovd [rdi], ymm3, ymm0", b"\xc4\xe2\x65\x8e\x07", "none"),
            ("mfence", b"\x0f\xae\xf0", "none"),
        ];
        for &(name, code, expected) in cases {
            assert_eq!(described(Arch::X86_64, code), expected, "{name}");
        }
    }

    #[test]
    fn aarch64_and_riscv64() {
        for (name, arch, word, expected) in [
            ("dc zva, x3", Arch::Aarch64, 0xd50b_7423_u32, "zero 0x300"),
            ("dc civac, x1", Arch::Aarch64, 0xd50b_7e21, "flush 0x100"),
            ("prfm pldl1keep, [x2, 64]", Arch::Aarch64, 0xf980_2040, "prefetch 0x240"),
            ("prfum pldl1keep, [x2, -1]", Arch::Aarch64, 0xf89f_f040, "prefetch 0x1ff"),
            ("prfm pstl1keep, [sp, x1, lsl 3]", Arch::Aarch64, 0xf8a1_7bf0, "prefetch 0x2700"),
            ("prfm plil1keep, [x2]", Arch::Aarch64, 0xf980_0048, "none"),
            ("cpyfp [x0]!, [x1]!, x2!", Arch::Aarch64, 0x1901_0440, "unreliable"),
            ("ldr x0, [x2]", Arch::Aarch64, 0xf940_0040, "none"),
            ("cbo.zero (a0)", Arch::Riscv64, 0x0045_200f, "zero 0xa00"),
            ("cbo.flush (a0)", Arch::Riscv64, 0x0025_200f, "flush 0xa00"),
            ("cbo.clean (a0)", Arch::Riscv64, 0x0015_200f, "none"),
        ] {
            assert_eq!(described(arch, &word.to_le_bytes()), expected, "{name}");
        }
    }
}
