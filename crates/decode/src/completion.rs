//! How to tell whether an instruction has completed. QEMU reports only that it has started.

use iced_x86::{InstructionInfoFactory, OpAccess};
use simuboost_arch::Arch;

use crate::Effect;
use crate::registers::{field, x86_instruction};

/// What shows that a start of an instruction has completed, if the instruction after it in memory does not follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// It is taken to complete, since it uses no memory.
    Always,
    /// It has made an access.
    Access,
    /// It has made a store.
    Store,
    /// It has not completed: it is a `rep` instruction with iterations to go.
    Never,
}

impl Completion {
    /// That of one instruction.
    pub fn of(arch: Arch, code: &[u8]) -> Self {
        let uses_memory = match (arch, code) {
            (Arch::X86_64, _) => return of_x86_64(code),
            (Arch::Aarch64, [.., high]) => high & 0b1010 == 0b1000 && Effect::of(arch, code).is_none(),
            // Compressed loads and stores are in two of the three quadrants.
            (Arch::Riscv64, &[low, high]) => low & 1 == 0 && field(high.into(), 5, 2) != 0,
            (Arch::Riscv64, [low, ..]) => matches!(low & 0x7f, 0x03 | 0x07 | 0x23 | 0x27 | 0x2f),
            (_, []) => false,
        };
        if uses_memory { Self::Access } else { Self::Always }
    }
}

fn of_x86_64(code: &[u8]) -> Completion {
    let Some(instruction) = x86_instruction(code) else { return Completion::Always };
    if instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix()) {
        return Completion::Never;
    }
    let mut factory = InstructionInfoFactory::new();
    let uses: Vec<_> = factory.info(&instruction).used_memory().iter().map(|used| used.access()).collect();
    if uses.iter().any(|used| matches!(used, OpAccess::Write | OpAccess::ReadWrite | OpAccess::ReadCondWrite)) {
        Completion::Store
    } else if uses.contains(&OpAccess::Read) {
        Completion::Access
    } else {
        Completion::Always
    }
}

#[test]
fn instructions_that_use_memory_are_told_apart() {
    let cases: &[(&str, Arch, &[u8], Completion)] = &[
        ("rep stosb", Arch::X86_64, b"\xf3\xaa", Completion::Never),
        ("rep ret", Arch::X86_64, b"\xf3\xc3", Completion::Access),
        ("call rax", Arch::X86_64, b"\xff\xd0", Completion::Store),
        ("add [rax], ecx", Arch::X86_64, b"\x01\x08", Completion::Store),
        ("lea rax, [rax]", Arch::X86_64, b"\x48\x8d\x00", Completion::Always),
        ("ldr x0, [x2]", Arch::Aarch64, b"\x40\x00\x40\xf9", Completion::Access),
        ("ret", Arch::Aarch64, b"\xc0\x03\x5f\xd6", Completion::Always),
        ("c.sw a1, (a0)", Arch::Riscv64, b"\x0c\xc1", Completion::Access),
        ("c.ret", Arch::Riscv64, b"\x82\x80", Completion::Always),
    ];
    for &(name, arch, code, expected) in cases {
        assert_eq!(Completion::of(arch, code), expected, "{name}");
    }
}
