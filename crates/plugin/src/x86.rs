//! The little that the plugin has to know about x86 instructions and interrupts.

use simuboost_analysis::event::Access;

/// Splits an encoding into its prefixes and the rest. In 32-bit code a lone `inc` or `dec` looks like a REX prefix and
/// leaves no rest, which suits the questions asked here.
fn split(bytes: &[u8]) -> (&[u8], &[u8]) {
    let is_prefix = |byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    bytes.split_at(bytes.iter().position(|&byte| !is_prefix(byte)).unwrap_or(bytes.len()))
}

/// Whether an instruction can complete and be followed by itself: a transfer of control, or a `rep` instruction.
pub fn can_follow_itself(bytes: &[u8]) -> bool {
    let (prefixes, rest) = split(bytes);
    match *rest {
        [0x6c..=0x6f | 0xa4..=0xa7 | 0xaa..=0xaf, ..] => prefixes.iter().any(|&prefix| prefix >= 0xf2),
        [0xff, modrm, ..] => matches!(modrm >> 3 & 7, 2..=5),
        [0x0f, second, ..] => matches!(second, 0x05 | 0x07 | 0x34 | 0x35 | 0x80..=0x8f | 0xaa),
        [first, ..] => matches!(first, 0x70..=0x7f | 0x9a | 0xc2 | 0xc3 | 0xca..=0xcf | 0xe0..=0xe3 | 0xe8..=0xeb),
        [] => false,
    }
}

/// Whether an instruction writes a control register.
pub fn writes_control_register(bytes: &[u8]) -> bool {
    matches!(split(bytes).1, [0x0f, 0x22, ..])
}

/// How many of the last `accesses` are the processor delivering an interrupt in 64-bit mode: it reads the gate in three
/// words, a code segment in two and perhaps a stack pointer, then pushes five words. No instruction does that.
pub fn interrupt_delivery(accesses: &[Access]) -> usize {
    let all = |part: &[Access], store, size| part.iter().all(|access| access.store == store && access.size == size);
    let Some((rest, _)) = accesses.split_last_chunk::<5>().filter(|(_, pushes)| all(*pushes, true, 8)) else {
        return 0;
    };
    let rest = rest.split_last().filter(|(last, _)| !last.store && last.size == 8).map_or(rest, |(_, rest)| rest);
    match rest.split_last_chunk::<5>() {
        Some((rest, reads)) if all(reads, false, 4) && reads[2].vaddr.wrapping_sub(reads[0].vaddr) == 8 => {
            accesses.len() - rest.len()
        }
        _ => 0,
    }
}
