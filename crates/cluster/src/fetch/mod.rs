//! Reads a run's packs and base image from the producer or a central store, piece by piece and through a cache.
//!
//! Nothing that arrives is trusted: the run's store checks every page against its digest, and [`ChunkedImage`] checks
//! every chunk against its hash.

mod cache;
mod catalog;
mod image;
mod reader;

pub(crate) use cache::BLOCK_BYTES;
pub(crate) use catalog::{Blob, BlobId, Catalog, Item};
pub(crate) use image::{CHUNK_BYTES, ChunkCodec, ChunkedImage, chunks_to_read, encode_chunk_index, read_chunk_index};
pub(crate) use reader::{BlobReader, Origin, StoreOrigin};
