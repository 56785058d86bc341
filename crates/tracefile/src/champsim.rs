//! Records as a ChampSim trace.
//!
//! The format has no field for the kind of a branch. ChampSim infers it from whether the instruction reads and writes
//! the stack pointer, the flags, the instruction pointer and any other register, so a branch is given exactly the
//! registers that spell its kind.

use std::io::{self, Write};

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use rustc_hash::FxHashMap;
use simuboost_analysis::event::Instruction;
use simuboost_analysis::trace::{DataAccess, Record};

const STACK_POINTER: u8 = 6;
const FLAGS: u8 = 25;
const INSTRUCTION_POINTER: u8 = 26;
/// Stands for the target of a branch through memory whose address needs no register. Nothing writes it.
const MEMORY_TARGET: u8 = 27;
const LINE_BYTES: u64 = 64;

/// A register's number. The general ones have the numbers that ChampSim's own tracer gives them.
fn number(register: Register) -> Option<u8> {
    /// From rax to r15, in the order of their encodings.
    const GENERAL: [u8; 16] = [10, 9, 8, 7, STACK_POINTER, 5, 4, 3, 11, 12, 13, 14, 15, 16, 17, 18];
    let full = register.full_register();
    let first = match full {
        _ if full.is_gpr64() => return GENERAL.get(full.number()).copied(),
        _ if full.is_zmm() => 32,
        _ if full.is_st() || full.is_mm() => 64,
        _ if full.is_k() => 72,
        _ => return None,
    };
    u8::try_from(first + full.number()).ok()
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Branch {
    #[default]
    Never,
    Always,
    /// Taken if the next instruction is this far from the branch.
    Conditional(u64),
}

/// What follows from an instruction's machine code alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Shape {
    branch: Branch,
    written: [u8; 2],
    read: [u8; 4],
}

impl Shape {
    fn of(code: &[u8]) -> Self {
        // The trace does not tell the processor's mode, but the length mostly does.
        let decodings = [64, 32, 16].into_iter().map(|bits| Decoder::new(bits, code, DecoderOptions::NONE).decode());
        let Some(decoded) = { decodings }.find(|decoded| !decoded.is_invalid() && decoded.len() == code.len()) else {
            return Self::default();
        };
        let (mut read, mut written) = (Vec::new(), Vec::new());
        for used in InstructionInfoFactory::new().info(&decoded).used_registers() {
            use OpAccess::{CondRead, CondWrite, Read, ReadCondWrite, ReadWrite, Write};
            // A conditional write depends on the old value.
            if matches!(used.access(), Read | CondRead | CondWrite | ReadWrite | ReadCondWrite) {
                read.extend(number(used.register()));
            }
            if matches!(used.access(), Write | CondWrite | ReadWrite | ReadCondWrite) {
                written.extend(number(used.register()));
            }
        }
        let mut target: Vec<u8> = read.iter().copied().filter(|&register| register != STACK_POINTER).collect();
        if target.is_empty() {
            target.push(MEMORY_TARGET);
        }
        read.extend((decoded.rflags_read() != 0).then_some(FLAGS));
        written.extend((decoded.rflags_modified() != 0).then_some(FLAGS));

        let (ip, sp) = (INSTRUCTION_POINTER, STACK_POINTER);
        // System calls and returns to user code: ChampSim's "other" branches, which leave its return stack alone.
        let other = (Branch::Always, vec![ip], vec![FLAGS]);
        let (branch, written, read) = match decoded.flow_control() {
            FlowControl::UnconditionalBranch => (Branch::Always, vec![ip], vec![]),
            FlowControl::IndirectBranch => (Branch::Always, vec![ip], target),
            FlowControl::ConditionalBranch => (
                Branch::Conditional(decoded.near_branch_target()),
                [vec![ip], written].concat(),
                [vec![ip], read].concat(),
            ),
            FlowControl::Call if decoded.is_call_near() || decoded.is_call_far() => {
                (Branch::Always, vec![ip, sp], vec![ip, sp])
            }
            FlowControl::IndirectCall => (Branch::Always, vec![ip, sp], [vec![ip, sp], target].concat()),
            FlowControl::Return if matches!(decoded.mnemonic(), iced_x86::Mnemonic::Ret | iced_x86::Mnemonic::Retf) => {
                (Branch::Always, vec![ip, sp], vec![sp])
            }
            FlowControl::Call | FlowControl::Return | FlowControl::Interrupt => other,
            _ => (Branch::Never, written, read),
        };
        Self { branch, written: first_distinct(written), read: first_distinct(read) }
    }
}

/// An instruction whose accesses and successor are still to come.
struct Pending {
    pc: u64,
    shape: Shape,
    stores: [u64; 2],
    loads: [u64; 4],
}

impl Pending {
    /// Notes each cache line once, as QEMU splits wide operands and the format has few slots.
    fn add(&mut self, access: &DataAccess) {
        let slots = if access.store { &mut self.stores[..] } else { &mut self.loads[..] };
        let slot = slots.iter_mut().find(|slot| **slot == 0 || **slot / LINE_BYTES == access.vaddr / LINE_BYTES);
        if let Some(slot @ 0) = slot {
            *slot = access.vaddr;
        }
    }

    fn to_bytes(&self, next_pc: Option<u64>) -> [u8; 64] {
        let taken = match self.shape.branch {
            Branch::Never => false,
            Branch::Always => true,
            Branch::Conditional(distance) => next_pc == Some(self.pc.wrapping_add(distance)),
        };
        let mut bytes = [0; 64];
        bytes[..8].copy_from_slice(&self.pc.to_le_bytes());
        (bytes[8], bytes[9]) = ((self.shape.branch != Branch::Never).into(), taken.into());
        bytes[10..12].copy_from_slice(&self.shape.written);
        bytes[12..16].copy_from_slice(&self.shape.read);
        for (field, address) in bytes[16..].chunks_exact_mut(8).zip(self.stores.iter().chain(&self.loads)) {
            field.copy_from_slice(&address.to_le_bytes());
        }
        bytes
    }
}

pub(crate) struct Writer<W> {
    out: W,
    /// Instructions from this index on only settle the branch before them.
    end: u64,
    shapes: FxHashMap<([u8; 15], u8), Shape>,
    pending: Option<Pending>,
    written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, end: u64) -> Self {
        Self { out, end, shapes: FxHashMap::default(), pending: None, written: 0 }
    }

    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        if let Some(access) = &record.access {
            self.pending.iter_mut().for_each(|pending| pending.add(access));
            return Ok(());
        }
        let instruction @ Instruction { pc, len, encoding, .. } = record.instruction;
        self.write_pending(Some(pc))?;
        if record.index < self.end {
            let shape = *self.shapes.entry((encoding, len)).or_insert_with(|| Shape::of(instruction.bytes()));
            self.pending = Some(Pending { pc, shape, stores: [0; 2], loads: [0; 4] });
        }
        Ok(())
    }

    fn write_pending(&mut self, next_pc: Option<u64>) -> io::Result<()> {
        let Some(pending) = self.pending.take() else { return Ok(()) };
        self.written += 1;
        self.out.write_all(&pending.to_bytes(next_pc))
    }

    /// Returns the number of instructions written.
    pub fn finish(mut self) -> io::Result<u64> {
        self.write_pending(None)?;
        Ok(self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kind that ChampSim infers from a record's registers.
    fn inferred(shape: Shape) -> &'static str {
        let reads = [STACK_POINTER, INSTRUCTION_POINTER, FLAGS].map(|register| shape.read.contains(&register));
        let reads_other = shape.read.iter().any(|r| ![0, STACK_POINTER, INSTRUCTION_POINTER, FLAGS].contains(r));
        match (shape.written.contains(&STACK_POINTER), reads, reads_other) {
            _ if !shape.written.contains(&INSTRUCTION_POINTER) => "none",
            (_, [false, _, false], false) => "jump",
            (_, [false, false, false], true) => "indirect jump",
            (false, [false, true, _], _) => "conditional",
            (true, [true, true, false], false) => "call",
            (true, [true, true, false], true) => "indirect call",
            (true, [true, false, _], _) => "return",
            _ => "other",
        }
    }

    #[test]
    fn champsim_infers_the_kind_of_every_branch() {
        let cases: &[(&str, &[u8], &str)] = &[
            ("jmp short", b"\xeb\x10", "jump"),
            ("jmp near", b"\xe9\0\x01\0\0", "jump"),
            ("jmp rax", b"\xff\xe0", "indirect jump"),
            ("notrack jmp [rax*8+8]", b"\x3e\xff\x24\xc5\x08\0\0\0", "indirect jump"),
            ("jmp [rip+8]", b"\xff\x25\x08\0\0\0", "indirect jump"),
            ("jmp [rsp+8]", b"\xff\x64\x24\x08", "indirect jump"),
            ("jne", b"\x75\xf0", "conditional"),
            ("jle near", b"\x0f\x8e\0\x01\0\0", "conditional"),
            ("jrcxz", b"\xe3\x04", "conditional"),
            ("loopne", b"\xe0\xfc", "conditional"),
            ("call", b"\xe8\0\x01\0\0", "call"),
            ("call r11", b"\x41\xff\xd3", "indirect call"),
            ("call [rip+8]", b"\xff\x15\x08\0\0\0", "indirect call"),
            ("call [rsp+8]", b"\xff\x54\x24\x08", "indirect call"),
            ("ret", b"\xc3", "return"),
            ("rep ret", b"\xf3\xc3", "return"),
            ("ret 8", b"\xc2\x08\0", "return"),
            ("syscall", b"\x0f\x05", "other"),
            ("sysretq", b"\x48\x0f\x07", "other"),
            ("iretq", b"\x48\xcf", "other"),
            ("int 0x80", b"\xcd\x80", "other"),
            ("lea rax, [rip+8]", b"\x48\x8d\x05\x08\0\0\0", "none"),
            ("push rbp", b"\x55", "none"),
            ("rep movsb", b"\xf3\xa4", "none"),
            ("inc eax in 32-bit code", b"\x40", "none"),
            ("undefined", b"\x0f\x04", "none"),
        ];
        for &(name, code, kind) in cases {
            assert_eq!(inferred(Shape::of(code)), kind, "{name}");
            assert_eq!(Shape::of(code).branch == Branch::Never, kind == "none", "{name}");
        }
    }

    #[test]
    fn registers_carry_dependencies() {
        let sorted = |code: &[u8]| {
            let Shape { mut read, written, .. } = Shape::of(code);
            read.sort_unstable();
            (written, read)
        };
        assert_eq!(sorted(b"\x11\xd8"), ([10, FLAGS], [0, 7, 10, FLAGS]), "adc eax, ebx");
        assert_eq!(sorted(b"\x48\x8b\x04\x37"), ([10, 0], [0, 0, 3, 4]), "mov rax, [rdi+rsi]");
        assert_eq!(sorted(b"\xc5\xf4\x58\xc2"), ([32, 0], [0, 0, 33, 34]), "vaddps ymm0, ymm1, ymm2");
    }
}
