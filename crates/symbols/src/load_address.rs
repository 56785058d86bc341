//! Works out at which virtual address a kernel runs, for a symbol table that gives only distances.
//!
//! The constants before the table hold thousands of pointers to functions. Each pointer votes for every address that
//! would make it point at a symbol. The right address gets a vote from all of them, and a wrong one from few.

use rustc_hash::FxHashMap;

use crate::{KERNEL_CODE, PAGE_SIZE};

/// How much of the constants is looked at.
const CONSTANT_BYTES: usize = 4 << 20;
/// These two bound the work, also in RAM that is full of imitations.
const MOST_POINTERS: usize = 2048;
const MOST_VOTES_PER_POINTER: usize = 2048;
const FEWEST_VOTES: u32 = 32;

/// The virtual address of the first byte of `constants`, which starts a page. `symbols` count from that byte.
pub(crate) fn infer(symbols: &[u64], constants: &[u8]) -> Option<u64> {
    let words = constants.as_chunks().0.iter().rev().take(CONSTANT_BYTES / size_of::<u64>());
    let mut pointers: Vec<_> = words.map(|&word| u64::from_le_bytes(word)).filter(|&it| it >= KERNEL_CODE).collect();
    pointers.sort_unstable();
    pointers.dedup();

    let mut by_offset_in_page = FxHashMap::<u64, Vec<u64>>::default();
    for aliases in symbols.chunk_by(|a, b| a == b) {
        by_offset_in_page.entry(aliases[0] % PAGE_SIZE).or_default().push(aliases[0]);
    }
    let mut votes = FxHashMap::<u64, u32>::default();
    for pointer in pointers.iter().step_by(pointers.len() / MOST_POINTERS + 1) {
        let fitting = by_offset_in_page.get(&(pointer % PAGE_SIZE)).into_iter().flatten();
        for &symbol in fitting.take(MOST_VOTES_PER_POINTER) {
            *votes.entry(pointer.wrapping_sub(symbol)).or_default() += 1;
        }
    }
    let (address, most) = votes.into_iter().max_by_key(|&(address, count)| (count, address))?;
    (most >= FEWEST_VOTES).then_some(address)
}
