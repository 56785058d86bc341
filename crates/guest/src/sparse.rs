//! Copies and hashes files at a cost that does not include their holes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{SeekFrom, ioctl_ficlone, seek};
use rustix::io::Errno;

const BLOCK_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 1 << 18;

/// Creates `to` as a reflink of `from`, or else as a copy with holes for its blocks of zeros.
pub fn copy(from: &File, to: &Path) -> io::Result<File> {
    let copy = File::create(to)?;
    if ioctl_ficlone(&copy, from).is_err() {
        copy.set_len(from.metadata()?.len())?;
        for_each_chunk(from, |offset, chunk| write_nonzero(&copy, offset, chunk))?;
    }
    Ok(copy)
}

pub fn write(bytes: &[u8], to: &Path) -> io::Result<()> {
    let file = File::create(to)?;
    file.set_len(bytes.len() as u64)?;
    write_nonzero(&file, 0, bytes)
}

/// Equal hashes mean equal content. Equal content with other holes may hash differently.
pub fn hash(file: &File, hasher: &mut blake3::Hasher) -> io::Result<()> {
    hasher.update(&file.metadata()?.len().to_le_bytes());
    for_each_chunk(file, |offset, chunk| {
        hasher.update(&offset.to_le_bytes()).update(blake3::hash(chunk).as_bytes());
        Ok(())
    })
}

fn for_each_chunk(file: &File, mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
    let size = file.metadata()?.len();
    let at_most_a_chunk = |bytes| usize::try_from(bytes).map_or(CHUNK_BYTES, |bytes: usize| bytes.min(CHUNK_BYTES));
    let mut buffer = vec![0; at_most_a_chunk(size)];
    let mut offset = 0;
    while offset < size {
        offset = match seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            data => data.unwrap_or(offset).min(size),
        };
        let chunk = &mut buffer[..at_most_a_chunk(size - offset)];
        file.read_exact_at(chunk, offset)?;
        visit(offset, chunk)?;
        offset += chunk.len() as u64;
    }
    Ok(())
}

fn write_nonzero(file: &File, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
    let is_zero = |block: &[u8]| block == &[0; BLOCK_BYTES][..block.len()];
    while let Some(first) = bytes.chunks(BLOCK_BYTES).next() {
        let zero = is_zero(first);
        let length = bytes.chunks(BLOCK_BYTES).take_while(|block| is_zero(block) == zero).map(<[u8]>::len).sum();
        let (run, rest) = bytes.split_at(length);
        if !zero {
            file.write_all_at(run, offset)?;
        }
        offset += length as u64;
        bytes = rest;
    }
    Ok(())
}
