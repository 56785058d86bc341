//! Reads ranges of blobs from the cache, and fetches from an [`Origin`] only the bytes that the cache lacks.

use super::cache::{BLOCK_BYTES, Cache};
use super::catalog::{Blob, Catalog};
use crate::storage::ObjectStore;
use crate::threads::lock;
use crate::to_usize;
use simuboost_store::{PackBytes, PackSource};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Windows are spread over this many locks, so as many fetches can be under way at once.
const FETCH_LOCKS: usize = 251;
/// A fetch is repeated if the cache has already dropped what it brought.
const FETCHES: usize = 4;

/// Where the bytes come from: the producer, or a central store.
pub(crate) trait Origin: Send + Sync {
    /// How many bytes are worth fetching at once. It divides [`BLOCK_BYTES`].
    fn window(&self) -> u64;

    /// The bytes of these ascending ranges, end to end, as far as the blob goes.
    fn fetch(&self, blob: &Blob, ranges: &[Range<u64>]) -> io::Result<Vec<u8>>;
}

pub(crate) struct StoreOrigin(pub Arc<dyn ObjectStore>);

impl Origin for StoreOrigin {
    /// A request to a store takes far longer than one to the producer, so each fetches more.
    fn window(&self) -> u64 {
        BLOCK_BYTES
    }

    fn fetch(&self, blob: &Blob, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
        self.0.read_ranges(&blob.name, ranges)
    }
}

pub(crate) struct BlobReader {
    origin: Arc<dyn Origin>,
    pub cache: Cache,
    pub catalog: Mutex<Catalog>,
    /// Workers that miss the same window take turns, so that it is fetched once.
    fetch_locks: [Mutex<()>; FETCH_LOCKS],
    pub fetched_bytes: AtomicU64,
    pub failures: AtomicU64,
}

impl BlobReader {
    pub fn new(origin: Arc<dyn Origin>, cache_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            origin,
            cache: Cache::new(cache_bytes),
            catalog: Mutex::default(),
            fetch_locks: [const { Mutex::new(()) }; FETCH_LOCKS],
            fetched_bytes: AtomicU64::new(0),
            failures: AtomicU64::new(0),
        })
    }

    pub fn read(&self, blob: &Blob, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        let size = self.origin.window();
        while !into.is_empty() {
            let window = offset - offset % size..offset - offset % size + size;
            let (part, rest) = into.split_at_mut(into.len().min(to_usize(window.end - offset)));
            if !self.cache.read(blob.id, offset, part) {
                self.fetch(blob, &window, offset, part).inspect_err(|_| _ = self.failures.fetch_add(1, Relaxed))?;
            }
            offset = window.end;
            into = rest;
        }
        Ok(())
    }

    fn fetch(&self, blob: &Blob, window: &Range<u64>, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let index = to_usize(window.start.wrapping_add(blob.id.0.into())) % FETCH_LOCKS;
        let _guard = lock(&self.fetch_locks[index]);
        for _ in 0..FETCHES {
            if self.cache.read(blob.id, offset, into) {
                return Ok(());
            }
            let missing = self.cache.missing(blob.id, window);
            let bytes = self.origin.fetch(blob, &missing)?;
            self.fetched_bytes.fetch_add(bytes.len() as u64, Relaxed);
            let mut rest = &bytes[..];
            for range in missing {
                let (part, after) = rest.split_at(rest.len().min(to_usize(range.end - range.start)));
                self.cache.insert(blob.id, range.start, part);
                rest = after;
            }
        }
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, format!("{} is cut short", blob.name)))
    }
}

/// Lets a run's store read its packs through a [`BlobReader`].
pub(super) struct Packs(pub Arc<BlobReader>);

impl PackSource for Packs {
    fn open(&self, number: u32) -> io::Result<(Box<dyn PackBytes>, u64)> {
        let (blob, bytes) = lock(&self.0.catalog).pack(number).ok_or_else(|| io::Error::other("the run lacks it"))?;
        Ok((Box::new(Pack(Arc::clone(&self.0), blob)), bytes))
    }
}

struct Pack(Arc<BlobReader>, Blob);

impl PackBytes for Pack {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.read(&self.1, offset, into)
    }
}

#[cfg(test)]
mod tests {
    use super::super::BlobId;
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
            let clip = |offset| to_usize(offset).min(LENGTH);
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
            let reader = BlobReader::new(Arc::new(Bytes(content.clone())), blocks * BLOCK_BYTES);
            let blob = Blob { id: BlobId(3), name: "pack".into() };
            let mut arrived = vec![false; LENGTH];
            for (start, length) in pushed {
                let range = start..LENGTH.min(start + length);
                reader.cache.insert(blob.id, start as u64, &content[range.clone()]);
                arrived[range].fill(true);
            }
            let mut read = vec![0; LENGTH];
            for (offset, part) in (0..).step_by(50_001).zip(read.chunks_mut(50_001)) {
                reader.read(&blob, offset, part).unwrap();
            }
            prop_assert!(read == content);
            prop_assert!(reader.cache.blocks() as u64 <= blocks);
            let lacking = arrived.iter().filter(|&&arrived| !arrived).count() as u64;
            let fetched = reader.fetched_bytes.load(Relaxed);
            let all_fits = blocks * BLOCK_BYTES >= LENGTH as u64;
            prop_assert!(fetched == lacking || !all_fits && fetched > lacking);
            prop_assert!(reader.read(&blob, LENGTH as u64 - 1, &mut [0; 2]).is_err());
        }
    }
}
