//! The registers and branches of x86 instructions.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use super::shape::{Decoded, FLAGS, Flow, STACK_POINTER};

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

/// The instruction as if it were at address 0. The processor's mode is not known, but the length mostly tells it.
pub fn instruction(code: &[u8]) -> Option<Instruction> {
    let mut decodings = [64, 32, 16].into_iter().map(|bits| Decoder::new(bits, code, DecoderOptions::NONE).decode());
    decodings.find(|decoded| !decoded.is_invalid() && decoded.len() == code.len())
}

pub fn decode(code: &[u8]) -> Option<Decoded> {
    let decoded = instruction(code)?;
    let mut read = Vec::new();
    let mut written = Vec::new();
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
    read.extend((decoded.rflags_read() != 0).then_some(FLAGS));
    written.extend((decoded.rflags_modified() != 0).then_some(FLAGS));
    let flow = match decoded.flow_control() {
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::ConditionalBranch => Flow::Conditional(decoded.near_branch_target()),
        FlowControl::Call if decoded.is_call_near() || decoded.is_call_far() => Flow::Call,
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::Return if matches!(decoded.mnemonic(), Mnemonic::Ret | Mnemonic::Retf) => Flow::Return,
        FlowControl::Call | FlowControl::Return | FlowControl::Interrupt => Flow::Other,
        _ => Flow::Next,
    };
    Some(Decoded { flow, written, read })
}

#[cfg(test)]
mod tests {
    use simuboost_arch::Arch;

    use super::super::shape::Shape;
    use super::*;

    fn shape(code: &[u8]) -> Shape {
        Shape::of(Arch::X86_64, code)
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
            assert_eq!(shape(code).inferred(), kind, "{name}");
            assert_eq!(shape(code).flow == Flow::Next, kind == "none", "{name}");
        }
    }

    #[test]
    fn registers_carry_dependencies() {
        let sorted = |code: &[u8]| {
            let Shape { mut read, written, .. } = shape(code);
            read.sort_unstable();
            (written, read)
        };
        assert_eq!(sorted(b"\x11\xd8"), ([10, FLAGS], [0, 7, 10, FLAGS]), "adc eax, ebx");
        assert_eq!(sorted(b"\x48\x8b\x04\x37"), ([10, 0], [0, 0, 3, 4]), "mov rax, [rdi+rsi]");
        assert_eq!(sorted(b"\xc5\xf4\x58\xc2"), ([32, 0], [0, 0, 33, 34]), "vaddps ymm0, ymm1, ymm2");
    }
}
