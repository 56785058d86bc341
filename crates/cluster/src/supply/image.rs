//! The base image as the guest sees it, in compressed chunks, so that a node fetches only what the guest reads.
//!
//! A chunk is the 32-bit length of the rest, a hash of its number and content, and one Zstandard frame.

use super::{Blob, Supply};
use crate::central::layout;
use crate::{cannot, in_memory, lock};
use lru::LruCache;
use simuboost_store::BaseImage;
use std::collections::BTreeSet;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex};

pub(crate) const CHUNK_BYTES: u64 = 1 << 20;
const UNPACKED_CHUNKS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// Packs and unpacks the chunks of one run.
#[derive(Clone)]
pub(crate) struct Chunks {
    key: [u8; 32],
}

impl Chunks {
    /// The hashes are keyed by the run's header, so that no chunk of another run passes.
    pub fn of_run(dir: &Path) -> io::Result<Self> {
        let path = dir.join(layout::HEADER);
        let header = std::fs::read(&path).map_err(cannot(format_args!("read {path:?}")))?;
        Ok(Self { key: blake3::derive_key("simuboost 1 image chunks", &header) })
    }

    fn hash(&self, number: u32, content: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.key).update(&number.to_le_bytes()).update(content).finalize()
    }

    /// A chunk's content, padded with zeros at the image's end.
    pub fn content(image: &dyn BaseImage, number: u32) -> io::Result<Vec<u8>> {
        let mut content = vec![0; in_memory(CHUNK_BYTES)];
        image.read_at(u64::from(number) * CHUNK_BYTES, &mut content).map(|()| content)
    }

    pub fn pack(&self, number: u32, content: &[u8]) -> io::Result<Vec<u8>> {
        let frame = zstd::bulk::compress(content, 3)?;
        let length = u32::try_from(blake3::OUT_LEN + frame.len()).map_err(io::Error::other)?;
        Ok([&length.to_le_bytes()[..], self.hash(number, content).as_bytes(), &frame].concat())
    }

    fn unpack(&self, number: u32, rest: &[u8]) -> Option<Vec<u8>> {
        let (hash, frame) = rest.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        let content = zstd::bulk::decompress(frame, in_memory(CHUNK_BYTES)).ok()?;
        (content.len() as u64 == CHUNK_BYTES && self.hash(number, &content) == *hash).then_some(content)
    }
}

pub(crate) struct ChunkedImage {
    supply: Arc<Supply>,
    chunks: Chunks,
    size: u64,
    /// The chunks that are not all zeros, if the origin has only those.
    occupied: Option<BTreeSet<u32>>,
    unpacked: Mutex<LruCache<u32, Arc<Vec<u8>>>>,
}

impl ChunkedImage {
    pub fn new(supply: &Arc<Supply>, chunks: Chunks, size: u64, occupied: Option<BTreeSet<u32>>) -> Self {
        Self {
            supply: Arc::clone(supply),
            chunks,
            size,
            occupied,
            unpacked: Mutex::new(LruCache::new(UNPACKED_CHUNKS)),
        }
    }

    fn chunk(&self, number: u32) -> io::Result<Arc<Vec<u8>>> {
        if let Some(content) = lock(&self.unpacked).get(&number) {
            return Ok(Arc::clone(content));
        }
        let (blob, mut length) = (Blob::chunk(number), [0; 4]);
        let damaged = || io::Error::other(format!("{} of the base image does not match its hash", blob.name));
        self.supply.read(&blob, 0, &mut length)?;
        let length = Some(u64::from(u32::from_le_bytes(length))).filter(|&length| length <= 2 * CHUNK_BYTES);
        let mut rest = vec![0; in_memory(length.ok_or_else(damaged)?)];
        self.supply.read(&blob, 4, &mut rest)?;
        let content = Arc::new(self.chunks.unpack(number, &rest).ok_or_else(damaged)?);
        lock(&self.unpacked).put(number, Arc::clone(&content));
        Ok(content)
    }
}

impl BaseImage for ChunkedImage {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() && offset < self.size {
            let number = u32::try_from(offset / CHUNK_BYTES).map_err(io::Error::other)?;
            let start = in_memory(offset % CHUNK_BYTES);
            let (part, rest) = into.split_at_mut(into.len().min(in_memory(CHUNK_BYTES) - start));
            if self.occupied.as_ref().is_none_or(|occupied| occupied.contains(&number)) {
                part.copy_from_slice(&self.chunk(number)?[start..][..part.len()]);
            } else {
                part.fill(0);
            }
            (offset, into) = (offset + part.len() as u64, rest);
        }
        into.fill(0);
        Ok(())
    }
}
