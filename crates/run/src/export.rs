//! Writes a checkpoint's RAM or disk to a file.

use super::diff::ranges;
use super::elf_core::Addresses;
use super::{DESCRIPTION_FILE, Run, elf_core};
use crate::error::on;
use crate::files::Check;
use crate::{Error, Result};
use simuboost_disk::Qcow2Writer;
use simuboost_store::{Checkpoint, CheckpointId, PAGE_SIZE, PageIndex, Plane};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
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
    /// RAM and the general registers as an ELF core.
    Core {
        /// Whether it has the first vCPU's virtual addresses, instead of physical ones.
        paging: bool,
    },
    /// The disk as a raw image.
    Disk,
    /// The disk as a qcow2 image with no backing file.
    Qcow2,
    /// The RAM pages and then the disk blocks that differ from the previous checkpoint, end to end.
    Dirty,
}

/// The pages of an export that may hold other than zeros.
struct Selection {
    checkpoint: Checkpoint,
    /// Stands before the pages.
    head: Vec<u8>,
    /// Ascending byte ranges, which may overlap.
    parts: Vec<(Plane, Vec<Range<u64>>)>,
    /// Whether they follow each other, instead of standing at their own offsets.
    packed: bool,
    /// With the head.
    bytes: u64,
}

impl Run {
    /// Writes one part of a checkpoint, and returns its size. A regular file is sparse and appears only when whole.
    pub fn export(&self, id: CheckpointId, what: Export, path: &Path) -> Result<u64> {
        self.require(id)?;
        self.refuse_own_file(path)?;
        let selection = self.select(id, what)?;
        match (what, path.exists() && !path.is_file()) {
            (Export::Qcow2, true) => {
                Err(Error::Usage(format!("a qcow2 image needs a regular file, and {path:?} is none")))
            }
            (Export::Qcow2, false) => save(path, |file| selection.write_qcow2(file, path)),
            (_, true) => selection.stream(path).map(|()| selection.bytes),
            (_, false) => save(path, |file| selection.write_sparse(file, path)),
        }
    }

    fn select(&self, id: CheckpointId, what: Export) -> Result<Selection> {
        let store = self.store()?;
        let machine = &self.description.machine;
        let checkpoint = store.checkpoint(id)?;
        let part = |plane, pages: &[PageIndex]| (plane, ranges(pages).collect::<Vec<_>>());
        let (parts, bytes) = match what {
            Export::Ram | Export::Core { .. } => {
                (vec![part(Plane::Ram, &checkpoint.occupied(Plane::Ram)?)], machine.memory_bytes)
            }
            Export::Disk | Export::Qcow2 => {
                let mut extents = self.disk_extents()?;
                extents.extend(ranges(&self.without_host_files(Plane::Disk, checkpoint.occupied(Plane::Disk)?)));
                extents.sort_unstable_by_key(|extent| extent.start);
                (vec![(Plane::Disk, extents)], self.description.disk_bytes)
            }
            Export::Dirty => {
                let previous = id.0.checked_sub(1).map(|index| store.checkpoint(CheckpointId(index))).transpose()?;
                let changed = |plane| match &previous {
                    Some(previous) => previous.diff(&checkpoint, plane),
                    None => checkpoint.occupied(plane),
                };
                let ram = changed(Plane::Ram)?;
                let disk = self.without_host_files(Plane::Disk, changed(Plane::Disk)?);
                (vec![part(Plane::Ram, &ram), part(Plane::Disk, &disk)], (ram.len() + disk.len()) as u64 * PAGE_BYTES)
            }
        };
        let head = match what {
            Export::Core { paging: true } => elf_core::headers(&checkpoint, machine, Addresses::Virtual)?,
            Export::Core { paging: false } => elf_core::headers(&checkpoint, machine, Addresses::Physical)?,
            _ => Vec::new(),
        };
        Ok(Selection { checkpoint, parts, packed: what == Export::Dirty, bytes: head.len() as u64 + bytes, head })
    }

    /// The parts of the base image that are not known to be holes.
    pub(crate) fn disk_extents(&self) -> Result<Vec<Range<u64>>> {
        if self.remote.is_some() {
            return Ok(std::iter::once(0..self.description.disk_bytes).collect());
        }
        let image = self.open_image(&self.description, Check::IfTouched)?;
        image.data_extents().map_err(on("read", self.image_path(&self.description)))
    }

    fn refuse_own_file(&self, path: &Path) -> Result<()> {
        let Ok(target) = path.canonicalize() else { return Ok(()) };
        let machines = &self.contents.machines;
        let described = machines.iter().flat_map(|own| own.backing_files.iter().chain(&own.kernel).chain(&own.initrd));
        let fixed = [DESCRIPTION_FILE, "store.json", "packs", "checkpoints"].map(Path::new);
        let needed = described.map(|file| file.path.as_path()).chain(fixed).map(|path| self.dir.join(path));
        if needed
            .chain(machines.iter().map(|description| self.image_path(description)))
            .any(|file| file.canonicalize().is_ok_and(|file| target.starts_with(file)))
        {
            return Err(Error::Usage(format!("{path:?} is a file that the run needs; export to another")));
        }
        Ok(())
    }
}

/// Lets `write` fill a new file, and gives that the name `path` and returns its size.
fn save(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<u64> {
    // Resolved, so that a link to a file keeps pointing at it.
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(on("find", path))?;
    let file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target)).map_err(on("create", path))?;
    write(file.as_file())?;
    let file = file.persist(&target).map_err(on("create", path))?;
    Ok(file.metadata().map_err(on("write", path))?.len())
}

/// Each page that ascending byte ranges touch, once.
fn pages(ranges: &[Range<u64>]) -> impl Iterator<Item = PageIndex> {
    let mut next = 0;
    ranges.iter().flat_map(move |range| {
        let first = next.max(range.start / PAGE_BYTES);
        next = next.max(range.end.div_ceil(PAGE_BYTES));
        (first..next).map(PageIndex)
    })
}

impl Selection {
    /// Hands over the head and each page that is not zero, with its offset in the output, in ascending order.
    fn for_each(&self, mut write: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        write(0, &self.head)?;
        let mut buffer = Vec::new();
        let mut position = 0;
        for (plane, ranges) in &self.parts {
            let mut pages = pages(ranges).peekable();
            while pages.peek().is_some() {
                let chunk: Vec<_> = pages.by_ref().take(CHUNK_PAGES).collect();
                buffer.resize(chunk.len(), [0; PAGE_SIZE]);
                self.checkpoint.read_pages(*plane, &chunk, |page, content| {
                    buffer[chunk.partition_point(|&other| other < page)] = *content;
                    Ok(())
                })?;
                for (page, content) in chunk.iter().zip(&buffer) {
                    let offset = self.head.len() as u64 + if self.packed { position } else { page.0 } * PAGE_BYTES;
                    let left = usize::try_from(self.bytes.saturating_sub(offset)).unwrap_or(PAGE_SIZE);
                    if *content != [0; PAGE_SIZE] && left > 0 {
                        write(offset, &content[..left.min(PAGE_SIZE)])?;
                    }
                    position += 1;
                }
            }
        }
        Ok(())
    }

    fn write_sparse(&self, file: &File, path: &Path) -> Result<()> {
        file.set_len(self.bytes).map_err(on("write", path))?;
        self.for_each(|offset, page| file.write_all_at(page, offset).map_err(on("write", path)))
    }

    fn write_qcow2(&self, file: &File, path: &Path) -> Result<()> {
        let image =
            file.try_clone().and_then(|file| Qcow2Writer::create(file, self.bytes)).map_err(on("write", path))?;
        self.for_each(|offset, page| image.write_at(offset, page).map_err(on("write", path)))?;
        image.finish().map_err(on("write", path))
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
