//! Writes a checkpoint's RAM or disk as a plain file.

use super::Run;
use crate::error::on;
use crate::{Error, Result};
use simuboost_store::{Checkpoint, CheckpointId, PAGE_SIZE, PageIndex, Plane};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const PAGE_BYTES: u64 = PAGE_SIZE as u64;
/// Pages that are read together, in storage order.
const CHUNK_PAGES: usize = 4096;

/// What to take from a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Export {
    /// All of RAM, without the PCI hole.
    Ram,
    /// The disk as a raw image.
    Disk,
    /// The RAM pages and then the disk blocks that differ from the previous checkpoint, end to end.
    Dirty,
}

impl Run {
    /// Writes one part of a checkpoint. A regular file is sparse and appears only when it is whole.
    /// Returns its size.
    pub fn export(&self, id: CheckpointId, what: Export, path: &Path) -> Result<u64> {
        let last = self.last()?;
        if id > last {
            return Err(Error::Usage(format!("there is no checkpoint {id}; the run has 0 to {last}")));
        }
        self.refuse_own_file(path)?;
        let store = self.store()?;
        let checkpoint = store.checkpoint(id)?;
        let all = |plane, bytes: u64| (vec![(plane, (0..bytes.div_ceil(PAGE_BYTES)).map(PageIndex).collect())], bytes);
        let (parts, bytes): (Vec<(Plane, Vec<PageIndex>)>, u64) = match what {
            Export::Ram => all(Plane::Ram, self.description.machine.memory_bytes),
            Export::Disk => all(Plane::Disk, self.description.disk_bytes),
            Export::Dirty => {
                let previous =
                    id.0.checked_sub(1).map(|previous| store.checkpoint(CheckpointId(previous))).transpose()?;
                let changed = |plane| {
                    previous.as_ref().map_or_else(|| checkpoint.occupied(plane), |p| p.diff(&checkpoint, plane))
                };
                let (ram, disk) = (changed(Plane::Ram)?, changed(Plane::Disk)?);
                let bytes = (ram.len() + disk.len()) as u64 * PAGE_BYTES;
                (vec![(Plane::Ram, ram), (Plane::Disk, disk)], bytes)
            }
        };
        if path.exists() && !path.is_file() {
            let mut stream = BufWriter::new(File::options().write(true).open(path).map_err(on("open", path))?);
            copy(&checkpoint, &parts, bytes, |_, chunk| stream.write_all(chunk).map_err(on("write", path)))?;
            stream.flush().map_err(on("write", path))?;
        } else {
            // Resolved, so that a link to a file keeps pointing at it.
            let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(on("find", path))?;
            let file =
                tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target)).map_err(on("create", path))?;
            file.as_file().set_len(bytes).map_err(on("write", path))?;
            copy(&checkpoint, &parts, bytes, |offset, chunk| {
                write_sparse(file.as_file(), offset, chunk).map_err(on("write", path))
            })?;
            file.persist(&target).map_err(on("create", path))?;
        }
        Ok(bytes)
    }

    fn refuse_own_file(&self, path: &Path) -> Result<()> {
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        let description = &self.description;
        let files = [&description.disk].into_iter().chain(&description.backing_files).chain(&description.kernel);
        let own = [super::DESCRIPTION_FILE, "store.json", "packs", "checkpoints"].map(Into::into);
        let mut needed = files
            .chain(&description.initrd)
            .map(|file| file.path.clone())
            .chain(own)
            .map(|path| self.dir.join(path))
            .chain(self.moved_image.clone());
        if needed.any(|needed| needed.canonicalize().is_ok_and(|needed| target.starts_with(needed))) {
            return Err(Error::Usage(format!("{path:?} is a file that the run needs; export to another")));
        }
        Ok(())
    }
}

/// Hands the first `bytes` of the listed pages to `write`, in order, with their offset in the output.
fn copy(
    checkpoint: &Checkpoint,
    parts: &[(Plane, Vec<PageIndex>)],
    bytes: u64,
    mut write: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![[0; PAGE_SIZE]; CHUNK_PAGES];
    let mut offset = 0;
    for (plane, pages) in parts {
        for chunk in pages.chunks(CHUNK_PAGES) {
            checkpoint.read_pages(*plane, chunk, |page, content| {
                buffer[chunk.partition_point(|&other| other < page)] = *content;
                Ok(())
            })?;
            let length = (chunk.len() * PAGE_SIZE).min(usize::try_from(bytes - offset).unwrap_or(usize::MAX));
            write(offset, &buffer.as_flattened()[..length])?;
            offset += length as u64;
        }
    }
    Ok(())
}

fn write_sparse(file: &File, offset: u64, bytes: &[u8]) -> std::io::Result<()> {
    let pages = bytes.chunks(PAGE_SIZE).zip((offset..).step_by(PAGE_SIZE));
    pages
        .filter(|(page, _)| **page != [0; PAGE_SIZE][..page.len()])
        .try_for_each(|(page, at)| file.write_all_at(page, at))
}
