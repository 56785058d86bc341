//! Where a sparse file has data.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// The byte ranges that may hold other than zeros, ascending. Without the filesystem's help, that is all of them.
pub fn data_extents(file: &File) -> io::Result<Vec<Range<u64>>> {
    let size = seek(file, SeekFrom::End(0))?;
    let mut extents = Vec::new();
    let mut end = 0;
    while end < size {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            found => found.unwrap_or(end),
        };
        end = seek(file, SeekFrom::Hole(start)).ok().filter(|&hole| hole > start).unwrap_or(size);
        extents.push(start..end);
    }
    Ok(extents)
}
