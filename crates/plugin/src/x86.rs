//! How an x86 processor delivers an interrupt. The others make no access for that.

use simuboost_analysis::event::Access;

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
