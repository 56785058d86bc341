//! Reads a run's packs and base image from afar, through a bounded cache, fetching only what that lacks.
//!
//! The store checks every page against its digest, and [`ChunkedImage`] every chunk against its hash.

mod cache;
mod catalog;
mod image;

pub(crate) use cache::{BLOCK_BYTES, Cache};
pub(crate) use catalog::{Blob, BlobId, Catalog, Item};
pub(crate) use image::{CHUNK_BYTES, ChunkedImage, Chunks};

use crate::{in_memory, lock};
use simuboost_engine::Remote;
use simuboost_store::{PackBytes, PackSource};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Fetches that may be under way at once.
const LANES: usize = 251;
/// A fetch is repeated if the cache has already dropped what it brought.
const FETCHES: usize = 4;

/// Who has the bytes: the producer, or a central store.
pub(crate) trait Origin: Send + Sync {
    /// What is worth fetching at once. It divides [`BLOCK_BYTES`].
    fn window(&self) -> u64;

    /// The bytes of these ascending ranges, end to end, as far as the blob goes.
    fn fetch(&self, blob: &Blob, ranges: &[Range<u64>]) -> io::Result<Vec<u8>>;
}

pub(crate) struct Supply {
    origin: Arc<dyn Origin>,
    pub cache: Cache,
    pub catalog: Mutex<Catalog>,
    /// Workers that miss the same window take turns, so that it is fetched once.
    lanes: [Mutex<()>; LANES],
    pub fetched_bytes: AtomicU64,
    pub failures: AtomicU64,
}

impl Supply {
    pub fn new(origin: Arc<dyn Origin>, cache_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            origin,
            cache: Cache::new(cache_bytes),
            catalog: Mutex::default(),
            lanes: [const { Mutex::new(()) }; LANES],
            fetched_bytes: AtomicU64::new(0),
            failures: AtomicU64::new(0),
        })
    }

    /// What a run needs to read its pages here.
    pub fn remote(self: &Arc<Self>, image: ChunkedImage) -> Remote {
        Remote { packs: Arc::new(Packs(Arc::clone(self))), base: Arc::new(image) }
    }

    pub fn read(&self, blob: &Blob, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        let size = self.origin.window();
        while !into.is_empty() {
            let window = offset - offset % size..offset - offset % size + size;
            let (part, rest) = into.split_at_mut(into.len().min(in_memory(window.end - offset)));
            if !self.cache.read(blob.id, offset, part) {
                self.fetch(blob, &window, offset, part).inspect_err(|_| _ = self.failures.fetch_add(1, Relaxed))?;
            }
            (offset, into) = (window.end, rest);
        }
        Ok(())
    }

    fn fetch(&self, blob: &Blob, window: &Range<u64>, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let lane = in_memory(window.start.wrapping_add(blob.id.0.into())) % LANES;
        let _turn = lock(&self.lanes[lane]);
        for _ in 0..FETCHES {
            if self.cache.read(blob.id, offset, into) {
                return Ok(());
            }
            let missing = self.cache.missing(blob.id, window);
            let bytes = self.origin.fetch(blob, &missing)?;
            self.fetched_bytes.fetch_add(bytes.len() as u64, Relaxed);
            let mut rest = &bytes[..];
            for range in missing {
                let (part, after) = rest.split_at(rest.len().min(in_memory(range.end - range.start)));
                self.cache.insert(blob.id, range.start, part);
                rest = after;
            }
        }
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, format!("{} is cut short", blob.name)))
    }
}

struct Packs(Arc<Supply>);

impl PackSource for Packs {
    fn open(&self, number: u32) -> io::Result<(Box<dyn PackBytes>, u64)> {
        let (blob, bytes) = lock(&self.0.catalog).pack(number).ok_or_else(|| io::Error::other("the run lacks it"))?;
        Ok((Box::new(Pack(Arc::clone(&self.0), blob)), bytes))
    }
}

struct Pack(Arc<Supply>, Blob);

impl PackBytes for Pack {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.read(&self.1, offset, into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const LENGTH: usize = 1_500_000;

    struct Bytes(Vec<u8>);

    impl Origin for Bytes {
        fn window(&self) -> u64 {
            1 << 16
        }

        fn fetch(&self, _: &Blob, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
            let clip = |offset| in_memory(offset).min(LENGTH);
            Ok(ranges.iter().flat_map(|range| &self.0[clip(range.start)..clip(range.end)]).copied().collect())
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn pushed_pieces_in_any_order_leave_only_the_rest_to_fetch(
            pushed in prop::collection::vec((0..LENGTH, 0..40_000usize), 0..80),
            blocks in 1..8u64,
        ) {
            let mut content = vec![0; LENGTH];
            blake3::Hasher::new().finalize_xof().fill(&mut content);
            let supply = Supply::new(Arc::new(Bytes(content.clone())), blocks * BLOCK_BYTES);
            let (blob, mut arrived) = (Blob { id: BlobId(3), name: "pack".into() }, vec![false; LENGTH]);
            for (start, length) in pushed {
                let range = start..LENGTH.min(start + length);
                supply.cache.insert(blob.id, start as u64, &content[range.clone()]);
                arrived[range].fill(true);
            }
            let mut read = vec![0; LENGTH];
            for (offset, part) in (0..).step_by(50_001).zip(read.chunks_mut(50_001)) {
                supply.read(&blob, offset, part).unwrap();
            }
            prop_assert!(read == content);
            prop_assert!(supply.cache.blocks() as u64 <= blocks);
            let lacking = arrived.iter().filter(|&&arrived| !arrived).count() as u64;
            let fetched = supply.fetched_bytes.load(Relaxed);
            let all_fits = blocks * BLOCK_BYTES >= LENGTH as u64;
            prop_assert!(fetched == lacking || !all_fits && fetched > lacking);
            prop_assert!(supply.read(&blob, LENGTH as u64 - 1, &mut [0; 2]).is_err());
        }
    }
}
