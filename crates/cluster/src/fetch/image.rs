//! The base image as the guest sees it, in compressed chunks, so that a node fetches only what the guest reads.
//!
//! A chunk is the 32-bit length of the rest, a hash of its number and content, and one Zstandard frame.

use super::catalog::Blob;
use super::reader::{BlobReader, Packs};
use crate::error::cannot;
use crate::storage::ObjectStore;
use crate::threads::lock;
use crate::{layout, to_usize};
use lru::LruCache;
use simuboost_engine::{Remote, Run};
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
pub(crate) struct ChunkCodec {
    key: [u8; 32],
}

impl ChunkCodec {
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
        let mut content = vec![0; to_usize(CHUNK_BYTES)];
        image.read_at(u64::from(number) * CHUNK_BYTES, &mut content).map(|()| content)
    }

    pub fn pack(&self, number: u32, content: &[u8]) -> io::Result<Vec<u8>> {
        let frame = zstd::bulk::compress(content, 3)?;
        let length = u32::try_from(blake3::OUT_LEN + frame.len()).map_err(io::Error::other)?;
        Ok([&length.to_le_bytes()[..], self.hash(number, content).as_bytes(), &frame].concat())
    }

    fn unpack(&self, number: u32, rest: &[u8]) -> Option<Vec<u8>> {
        let (hash, frame) = rest.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        let content = zstd::bulk::decompress(frame, to_usize(CHUNK_BYTES)).ok()?;
        (content.len() as u64 == CHUNK_BYTES && self.hash(number, &content) == *hash).then_some(content)
    }
}

pub(crate) struct ChunkedImage {
    reader: Arc<BlobReader>,
    codec: ChunkCodec,
    size: u64,
    /// The chunks that are not all zeros, if the origin has only those.
    occupied: Option<BTreeSet<u32>>,
    unpacked: Mutex<LruCache<u32, Arc<Vec<u8>>>>,
}

impl ChunkedImage {
    pub fn new(reader: &Arc<BlobReader>, codec: ChunkCodec, size: u64, occupied: Option<BTreeSet<u32>>) -> Self {
        Self { reader: Arc::clone(reader), codec, size, occupied, unpacked: Mutex::new(LruCache::new(UNPACKED_CHUNKS)) }
    }

    /// What a run needs to read this image, and its packs from the same place.
    pub fn into_remote(self) -> Remote {
        Remote { packs: Arc::new(Packs(Arc::clone(&self.reader))), base: Arc::new(self) }
    }

    fn chunk(&self, number: u32) -> io::Result<Arc<Vec<u8>>> {
        if let Some(content) = lock(&self.unpacked).get(&number) {
            return Ok(Arc::clone(content));
        }
        let blob = Blob::chunk(number);
        let mut length = [0; 4];
        let damaged = || io::Error::other(format!("{} of the base image does not match its hash", blob.name));
        self.reader.read(&blob, 0, &mut length)?;
        let length = Some(u64::from(u32::from_le_bytes(length))).filter(|&length| length <= 2 * CHUNK_BYTES);
        let mut rest = vec![0; to_usize(length.ok_or_else(damaged)?)];
        self.reader.read(&blob, 4, &mut rest)?;
        let content = Arc::new(self.codec.unpack(number, &rest).ok_or_else(damaged)?);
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
            let start = to_usize(offset % CHUNK_BYTES);
            let (part, rest) = into.split_at_mut(into.len().min(to_usize(CHUNK_BYTES) - start));
            if self.occupied.as_ref().is_none_or(|occupied| occupied.contains(&number)) {
                part.copy_from_slice(&self.chunk(number)?[start..][..part.len()]);
            } else {
                part.fill(0);
            }
            offset += part.len() as u64;
            into = rest;
        }
        into.fill(0);
        Ok(())
    }
}

/// The file that lists a store's chunks. It has a hash, because a chunk that it lost would pass for zeros.
pub(crate) fn encode_chunk_index(numbers: &BTreeSet<u32>) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&(index_hash(numbers), numbers))?)
}

/// The chunks of the base image that a central store has. All others are zeros.
pub(crate) fn read_chunk_index(store: &dyn ObjectStore) -> io::Result<BTreeSet<u32>> {
    let lacking = || io::Error::other("the store lacks the run's base image; `simuboost copy` adds it");
    let index = store.get(layout::IMAGE_INDEX)?.ok_or_else(lacking)?;
    let damaged = || io::Error::other(format!("{} is damaged", layout::IMAGE_INDEX));
    let (hash, numbers): (String, BTreeSet<u32>) = serde_json::from_slice(&index).map_err(|_| damaged())?;
    if hash == index_hash(&numbers) { Ok(numbers) } else { Err(damaged()) }
}

fn index_hash(numbers: &BTreeSet<u32>) -> String {
    blake3::hash(&numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>()).to_string()
}

/// The chunks of the base image that may hold data, as far as that is known without reading them.
pub(crate) fn chunks_to_read(run: &Run, store: &dyn ObjectStore) -> io::Result<Vec<u32>> {
    // A blob's id has 31 bits for the number of a chunk.
    let number = |chunk| u32::try_from(chunk).ok().filter(|&number| number < i32::MAX.cast_unsigned());
    let end = number(run.inputs().disk_bytes.div_ceil(CHUNK_BYTES));
    let end = end.ok_or_else(|| io::Error::other("the disk is too large"))?;
    if let Some(extents) = run.base_extents().map_err(io::Error::other)? {
        let chunks = extents.iter().flat_map(|extent| extent.start / CHUNK_BYTES..extent.end.div_ceil(CHUNK_BYTES));
        return Ok(chunks.filter_map(number).collect::<BTreeSet<_>>().into_iter().collect());
    }
    Ok(read_chunk_index(store).map_or_else(|_| (0..end).collect(), Vec::from_iter))
}
