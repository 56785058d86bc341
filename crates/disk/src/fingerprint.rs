//! A content hash that skips the holes of sparse files.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

const CHUNK_BYTES: usize = 1 << 16;

/// Hashes a file's content, wherever its holes are, into 64 hexadecimal digits.
///
/// The hash is BLAKE3 over the size and then, for each aligned 64 KiB chunk that is not all zeros, its offset and its
/// own BLAKE3 hash. Numbers are 64 bits, little-endian.
pub fn fingerprint(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let size = file.seek(io::SeekFrom::End(0))?;
    let mut hasher = blake3::Hasher::new();
    hasher.update(&size.to_le_bytes());
    let mut buffer = vec![0; CHUNK_BYTES];
    let zeros = vec![0; CHUNK_BYTES];
    let mut offset = 0;
    while offset < size {
        match seek(&file, SeekFrom::Data(offset)) {
            Ok(data) if data < size => offset = data - data % CHUNK_BYTES as u64,
            Ok(_) | Err(Errno::NXIO) => break,
            // Block devices and some filesystems cannot tell.
            Err(_) => {}
        }
        let chunk = &mut buffer[..usize::try_from(size - offset).map_or(CHUNK_BYTES, |left| left.min(CHUNK_BYTES))];
        file.read_exact_at(chunk, offset)?;
        if *chunk != zeros[..chunk.len()] {
            hasher.update(&offset.to_le_bytes()).update(blake3::hash(chunk).as_bytes());
        }
        offset += chunk.len() as u64;
    }
    Ok(hasher.finalize().to_hex().to_string())
}
