//! Keeps parts of blobs in memory, up to a limit. When that is reached, the least recently used block is dropped.

use super::catalog::BlobId;
use crate::threads::lock;
use crate::to_usize;
use lru::LruCache;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;

pub(crate) const BLOCK_BYTES: u64 = 256 << 10;

pub(crate) struct Cache {
    blocks: Mutex<LruCache<(BlobId, u64), Block>>,
    capacity: NonZeroUsize,
}

struct Block {
    bytes: Box<[u8]>,
    /// The ranges of the blob that have arrived. They ascend, and never touch each other.
    present: Vec<Range<u64>>,
}

fn within_block(range: &Range<u64>) -> Range<usize> {
    let start = range.start % BLOCK_BYTES;
    to_usize(start)..to_usize(start + (range.end - range.start))
}

impl Cache {
    pub fn new(bytes: u64) -> Self {
        let capacity = NonZeroUsize::new(to_usize(bytes / BLOCK_BYTES)).unwrap_or(NonZeroUsize::MIN);
        Self { blocks: Mutex::new(LruCache::unbounded()), capacity }
    }

    pub fn insert(&self, blob: BlobId, mut offset: u64, mut bytes: &[u8]) {
        let mut blocks = lock(&self.blocks);
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(to_usize(BLOCK_BYTES - offset % BLOCK_BYTES)));
            let key = (blob, offset / BLOCK_BYTES);
            let range = offset..offset + part.len() as u64;
            let full = blocks.len() >= self.capacity.get() && !blocks.contains(&key);
            let reused = full.then(|| blocks.pop_lru()).flatten().map(|(_, block)| block.bytes);
            let block = blocks.get_or_insert_mut(key, || Block {
                bytes: reused.unwrap_or_else(|| vec![0; to_usize(BLOCK_BYTES)].into()),
                present: Vec::new(),
            });
            block.bytes[within_block(&range)].copy_from_slice(part);
            offset = range.end;
            bytes = rest;
            block.mark(range);
        }
    }

    /// Fills `into` if the cache has all of the range, which must lie in one block, and says whether it did.
    pub fn read(&self, blob: BlobId, offset: u64, into: &mut [u8]) -> bool {
        let range = offset..offset + into.len() as u64;
        let mut blocks = lock(&self.blocks);
        let Some(block) = blocks.get(&(blob, offset / BLOCK_BYTES)) else { return false };
        let present = block.present.iter().any(|present| present.start <= range.start && range.end <= present.end);
        if present {
            into.copy_from_slice(&block.bytes[within_block(&range)]);
        }
        present
    }

    /// The gaps in a `range` that lies in one block.
    pub fn missing(&self, blob: BlobId, range: &Range<u64>) -> Vec<Range<u64>> {
        let blocks = lock(&self.blocks);
        let present = blocks.peek(&(blob, range.start / BLOCK_BYTES)).map_or(&[][..], |block| &block.present);
        let mut gaps = Vec::new();
        let mut at = range.start;
        for present in present.iter().chain([&(range.end..range.end)]) {
            gaps.extend(Some(at..present.start.min(range.end)).filter(|gap| !gap.is_empty()));
            at = at.max(present.end);
        }
        gaps
    }

    #[cfg(test)]
    pub fn blocks(&self) -> usize {
        lock(&self.blocks).len()
    }
}

impl Block {
    fn mark(&mut self, new: Range<u64>) {
        let first = self.present.partition_point(|present| present.end < new.start);
        let end = self.present.partition_point(|present| present.start <= new.end);
        let joined =
            self.present[first..end].iter().fold(new, |all, one| all.start.min(one.start)..all.end.max(one.end));
        self.present.splice(first..end, [joined]);
    }
}
