//! An instruction's registers as ChampSim wants them.
//!
//! The format has no field for the kind of a branch. ChampSim infers it from whether the instruction reads and writes
//! the stack pointer, the flags, the instruction pointer and any other register, so a branch is given exactly the
//! registers that spell its kind.

use simuboost_arch::Arch;

use super::{aarch64, riscv64, x86_64};

pub const STACK_POINTER: u8 = 6;
pub const FLAGS: u8 = 25;
const INSTRUCTION_POINTER: u8 = 26;
/// Stands for an operand of a branch that is in no register with a number of its own. Nothing writes it.
const OTHER_OPERAND: u8 = 27;

/// Where an instruction leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// To the instruction after it.
    #[default]
    Next,
    /// To a fixed address.
    Jump,
    /// To an address in a register or in memory.
    IndirectJump,
    /// Taken if the next instruction is this far from the branch.
    Conditional(u64),
    /// Into a function at a fixed address.
    Call,
    /// Into a function whose address is in a register or in memory.
    IndirectCall,
    /// Out of a function.
    Return,
    /// A system call or a return from the kernel, which leaves ChampSim's return stack alone.
    Other,
}

/// What an architecture's decoder finds. Register 0 stands for none.
#[derive(Default)]
pub struct Decoded {
    pub flow: Flow,
    pub written: Vec<u8>,
    pub read: Vec<u8>,
}

impl Decoded {
    pub fn new(flow: Flow, written: &[u8], read: &[u8]) -> Self {
        Self { flow, written: written.into(), read: read.into() }
    }

    /// An instruction that is no branch.
    pub fn plain(written: &[u8], read: &[u8]) -> Self {
        Self::new(Flow::Next, written, read)
    }
}

/// A field of an instruction word, of at most 8 bits.
pub fn field(word: u32, lowest: u32, bits: u32) -> u8 {
    (word >> lowest & ((1 << bits) - 1)).to_le_bytes()[0]
}

/// The low bits of a number, with their sign extended.
pub fn signed(number: u32, bits: u32) -> u64 {
    i64::from((number << (32 - bits)).cast_signed() >> (32 - bits)).cast_unsigned()
}

/// The first `N` distinct items, padded with zeros, which the format reads as "none".
fn first_distinct<const N: usize>(items: impl IntoIterator<Item = u8>) -> [u8; N] {
    let mut slots = [0; N];
    for item in items {
        if let Some(slot) = slots.iter_mut().find(|slot| **slot == item || **slot == 0) {
            *slot = item;
        }
    }
    slots
}

/// What follows from an instruction's machine code alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Where it leads.
    pub flow: Flow,
    /// ChampSim's numbers for the registers that it writes, padded with zeros.
    pub written: [u8; 2],
    /// Those that it reads.
    pub read: [u8; 4],
}

impl Shape {
    /// That of one instruction.
    pub fn of(arch: Arch, code: &[u8]) -> Self {
        let decode = match arch {
            Arch::X86_64 => x86_64::decode,
            Arch::Aarch64 => aarch64::decode,
            Arch::Riscv64 => riscv64::decode,
        };
        let Decoded { flow, written, read } = decode(code).unwrap_or_default();
        let ip = INSTRUCTION_POINTER;
        let sp = STACK_POINTER;
        let others: Vec<u8> = read.iter().copied().filter(|register| ![0, sp].contains(register)).collect();
        let operands = if others.is_empty() { vec![OTHER_OPERAND] } else { others.clone() };
        let (written, read) = match flow {
            Flow::Next => (written, read),
            Flow::Jump => (vec![ip], vec![]),
            Flow::IndirectJump => (vec![ip], operands),
            Flow::Conditional(_) => ([vec![ip], written].concat(), [vec![ip], operands].concat()),
            Flow::Call => (vec![ip, sp], vec![ip, sp]),
            Flow::IndirectCall => (vec![ip, sp], [vec![ip, sp], operands].concat()),
            Flow::Return => (vec![ip, sp], [vec![sp], others].concat()),
            Flow::Other => (vec![ip], vec![FLAGS]),
        };
        Self { flow, written: first_distinct(written), read: first_distinct(read) }
    }

    /// The kind that ChampSim infers from a record's registers.
    #[cfg(test)]
    pub fn inferred(self) -> &'static str {
        let reads = [STACK_POINTER, INSTRUCTION_POINTER, FLAGS].map(|register| self.read.contains(&register));
        let reads_other = self.read.iter().any(|r| ![0, STACK_POINTER, INSTRUCTION_POINTER, FLAGS].contains(r));
        match (self.written.contains(&STACK_POINTER), reads, reads_other) {
            _ if !self.written.contains(&INSTRUCTION_POINTER) => "none",
            (_, [false, _, false], false) => "jump",
            (_, [false, false, false], true) => "indirect jump",
            (false, [false, true, _], _) => "conditional",
            (true, [true, true, false], false) => "call",
            (true, [true, true, false], true) => "indirect call",
            (true, [true, false, _], _) => "return",
            _ => "other",
        }
    }
}
