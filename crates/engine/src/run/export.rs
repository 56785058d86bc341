//! Writes a checkpoint's RAM or disk as a plain file.

use super::{DESCRIPTION_FILE, Run};
use crate::error::on;
use crate::{Error, Result};
use simuboost_disk::{Format, data_extents};
use simuboost_store::{Checkpoint, CheckpointId, PAGE_SIZE, PageIndex, Plane};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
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

/// The pages of an export that may hold other than zeros.
struct Selection {
    checkpoint: Checkpoint,
    parts: Vec<(Plane, Vec<PageIndex>)>,
    /// Whether they follow each other, instead of standing at their own offsets.
    packed: bool,
    bytes: u64,
}

impl Run {
    /// Writes one part of a checkpoint, and returns its size. A regular file is sparse and appears only when whole.
    pub fn export(&self, id: CheckpointId, what: Export, path: &Path) -> Result<u64> {
        let last = self.last()?;
        if id > last {
            return Err(Error::Usage(format!("there is no checkpoint {id}; the run has 0 to {last}")));
        }
        self.refuse_own_file(path)?;
        let selection = self.select(id, what)?;
        if path.exists() && !path.is_file() {
            selection.stream(path)?;
        } else {
            selection.save(path)?;
        }
        Ok(selection.bytes)
    }

    fn select(&self, id: CheckpointId, what: Export) -> Result<Selection> {
        let store = self.store()?;
        let checkpoint = store.checkpoint(id)?;
        let (parts, bytes) = match what {
            Export::Ram => {
                (vec![(Plane::Ram, checkpoint.occupied(Plane::Ram)?)], self.description.machine.memory_bytes)
            }
            Export::Disk => {
                let mut blocks = [self.base_blocks()?, checkpoint.occupied(Plane::Disk)?].concat();
                blocks.sort_unstable();
                blocks.dedup();
                (vec![(Plane::Disk, blocks)], self.description.disk_bytes)
            }
            Export::Dirty => {
                let previous = id.0.checked_sub(1).map(|index| store.checkpoint(CheckpointId(index))).transpose()?;
                let changed = |plane| match &previous {
                    Some(previous) => previous.diff(&checkpoint, plane),
                    None => checkpoint.occupied(plane),
                };
                let (ram, disk) = (changed(Plane::Ram)?, changed(Plane::Disk)?);
                let bytes = (ram.len() + disk.len()) as u64 * PAGE_BYTES;
                (vec![(Plane::Ram, ram), (Plane::Disk, disk)], bytes)
            }
        };
        Ok(Selection { checkpoint, parts, packed: what == Export::Dirty, bytes })
    }

    /// The blocks of the base image that are not known to be holes.
    fn base_blocks(&self) -> Result<Vec<PageIndex>> {
        if self.description.disk_format != Format::Raw {
            return Ok((0..self.index.layout().disk_pages).map(PageIndex).collect());
        }
        let path = self.base_image_path();
        let extents = File::open(&path).and_then(|file| data_extents(&file)).map_err(on("read", &path))?;
        Ok(extents
            .into_iter()
            .flat_map(|data| data.start / PAGE_BYTES..data.end.div_ceil(PAGE_BYTES))
            .map(PageIndex)
            .collect())
    }

    fn refuse_own_file(&self, path: &Path) -> Result<()> {
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        let description = &self.description;
        let described = description.backing_files.iter().chain(&description.kernel).chain(&description.initrd);
        let fixed = [DESCRIPTION_FILE, "store.json", "packs", "checkpoints"].map(Path::new);
        let needed = described.map(|file| file.path.as_path()).chain(fixed).map(|path| self.dir.join(path));
        if needed
            .chain([self.base_image_path()])
            .any(|file| file.canonicalize().is_ok_and(|file| target.starts_with(file)))
        {
            return Err(Error::Usage(format!("{path:?} is a file that the run needs; export to another")));
        }
        Ok(())
    }
}

impl Selection {
    /// Hands over each page that is not zero, with its offset in the output, in ascending order.
    fn for_each(&self, mut write: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![[0; PAGE_SIZE]; CHUNK_PAGES];
        let mut position = 0;
        for (plane, chunk) in
            self.parts.iter().flat_map(|(plane, pages)| pages.chunks(CHUNK_PAGES).map(|chunk| (*plane, chunk)))
        {
            self.checkpoint.read_pages(plane, chunk, |page, content| {
                buffer[chunk.partition_point(|&other| other < page)] = *content;
                Ok(())
            })?;
            for (page, content) in chunk.iter().zip(&buffer) {
                let offset = if self.packed { position } else { page.0 } * PAGE_BYTES;
                let length =
                    usize::try_from(self.bytes.saturating_sub(offset)).map_or(PAGE_SIZE, |left| left.min(PAGE_SIZE));
                if *content != [0; PAGE_SIZE] && length > 0 {
                    write(offset, &content[..length])?;
                }
                position += 1;
            }
        }
        Ok(())
    }

    fn save(&self, path: &Path) -> Result<()> {
        // Resolved, so that a link to a file keeps pointing at it.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(on("find", path))?;
        let file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target)).map_err(on("create", path))?;
        file.as_file().set_len(self.bytes).map_err(on("write", path))?;
        self.for_each(|offset, page| file.as_file().write_all_at(page, offset).map_err(on("write", path)))?;
        file.persist(&target).map(drop).map_err(on("create", path))
    }

    fn stream(&self, path: &Path) -> Result<()> {
        let mut stream =
            BufWriter::with_capacity(1 << 20, File::options().write(true).open(path).map_err(on("open", path))?);
        let mut end = 0;
        let mut write = |offset: u64, page: &[u8]| {
            let gap = offset - std::mem::replace(&mut end, offset + page.len() as u64);
            io::copy(&mut io::repeat(0).take(gap).chain(page), &mut stream).map(drop).map_err(on("write", path))
        };
        self.for_each(&mut write)?;
        write(self.bytes, &[])?;
        stream.flush().map_err(on("write", path))
    }
}
