//! The machines of a group on the nodes of a cluster, one Slurm job for each host.
//!
//! A host reads the run as a simulating node does. Three more connections carry its letters: one to it, and one from
//! it for each lane. An empty message is a sign of life.

mod guests;
mod hub;

pub(crate) use guests::serve;
pub(crate) use hub::{Hub, Share};

use simuboost_engine::Letter;
use std::io;

const MAX_LETTER_BYTES: usize = 4 << 20;

fn pack_bulk(letter: &Letter) -> io::Result<Vec<u8>> {
    zstd::bulk::compress(&letter.encode(), 1)
}

fn unpack_bulk(bytes: &[u8]) -> io::Result<Letter> {
    Letter::decode(&zstd::bulk::decompress(bytes, MAX_LETTER_BYTES)?)
}
