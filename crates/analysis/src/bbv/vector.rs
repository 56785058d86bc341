//! Instructions by basic block, for a stretch of execution.

/// A sparse vector that is quick to add to and to empty.
#[derive(Default)]
pub(super) struct Vector {
    counts: Vec<u64>,
    used: Vec<u32>,
    total: u64,
}

impl Vector {
    /// Adds a count, which is not zero.
    #[inline]
    pub fn add(&mut self, block: u32, count: u64) {
        let index = block as usize;
        if index >= self.counts.len() {
            self.counts.resize(index + 1, 0);
        }
        if self.counts[index] == 0 {
            self.used.push(block);
        }
        self.counts[index] += count;
        self.total += count;
    }

    #[inline]
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Empties the vector and returns its entries, ordered by block.
    pub fn take(&mut self) -> Vec<(u32, u64)> {
        self.total = 0;
        self.used.sort_unstable();
        self.used.drain(..).map(|block| (block, std::mem::take(&mut self.counts[block as usize]))).collect()
    }
}
