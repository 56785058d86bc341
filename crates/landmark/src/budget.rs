//! Limits the work of comparing memory to a small share of the work of running the guest.
//!
//! A tight loop passes its landmark's instruction millions of times. Moments are therefore classed by how many of their
//! registers differ, and each class has its own allowance. The many poor moments then cannot use up that of the few
//! good ones.

/// For each number of differing registers: the instructions that pay for comparing one word.
const INSTRUCTIONS_PER_WORD: [u64; 8] = [8, 64, 128, 256, 256, 512, 512, 1024];
/// The words that each class may compare before it has to wait for instructions.
const FREE_WORDS: u64 = 1 << 20;

/// The words that each class has compared.
#[derive(Default)]
pub(crate) struct Budget([u64; INSTRUCTIONS_PER_WORD.len()]);

impl Budget {
    #[inline]
    pub fn allows(&self, differing_registers: u32, instructions: u64) -> bool {
        let class = class(differing_registers);
        self.0[class].saturating_sub(FREE_WORDS) * INSTRUCTIONS_PER_WORD[class] <= instructions
    }

    pub fn spend(&mut self, differing_registers: u32, words: u64) {
        self.0[class(differing_registers)] += words;
    }
}

#[inline]
fn class(differing_registers: u32) -> usize {
    (differing_registers as usize).min(INSTRUCTIONS_PER_WORD.len() - 1)
}
