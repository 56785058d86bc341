//! The files on the guest's disk that may hold code.

use std::error::Error;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ext4_view::{Ext4, Ext4Read, PathBuf};

use crate::medium::{Medium, u32_at, u64_at};

const SECTOR: u64 = 512;
/// These bound the walk of a file system whose directories form a loop.
const MOST_ENTRIES: usize = 2_000_000;
const MOST_DEPTH: usize = 40;
const LARGEST_FILE: u64 = 2 << 30;
/// Each holds a file's code in memory.
const MOST_THREADS: usize = 8;

/// A byte of the superblock and a bit in it, which is hidden: "metadata has checksums". Checking those for each
/// look-up of a path is slow, and they would give the next change away.
const CHECKSUMS: (u64, u8) = (1024 + 0x65, 0x04);
/// Likewise, "the journal needs replaying".
const MOUNTED: (u64, u8) = (1024 + 0x60, 0x04);

struct Partition {
    disk: Medium,
    start: u64,
    /// The guest has the file system mounted, and `ext4_view` replays only journals of the newest kind. Without the
    /// journal, just the latest changes are missed.
    skip_journal: bool,
}

impl Ext4Read for Partition {
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.disk.fill(self.start.saturating_add(offset), buffer).ok_or("the disk cannot be read there")?;
        for (at, bit) in [CHECKSUMS].into_iter().chain(self.skip_journal.then_some(MOUNTED)) {
            if let Some(byte) = at.checked_sub(offset).and_then(|at| buffer.get_mut(usize::try_from(at).ok()?)) {
                *byte &= !bit;
            }
        }
        Ok(())
    }
}

/// The sectors at which a file system may start: the first, and those that an MBR or a GPT names.
fn starts(disk: &Medium) -> Vec<u64> {
    let head = disk.bytes(0, 1024);
    let mut starts = vec![0];
    if head.get(512..520) == Some(b"EFI PART") {
        let table = disk.bytes(u64_at(&head, 512 + 72).unwrap_or(0).saturating_mul(SECTOR), 128 * 128);
        starts.extend(table.chunks(128).filter_map(|entry| u64_at(entry, 32)));
    } else if head.get(510..512) == Some(&[0x55, 0xaa]) {
        starts.extend((0..4).filter_map(|slot| u32_at(&head, 446 + 16 * slot + 8)).map(u64::from));
    }
    starts.sort_unstable();
    starts.dedup();
    starts
}

/// The ext2, ext3 and ext4 file systems of a disk.
pub fn file_systems(disk: &Medium) -> Vec<Ext4> {
    let load = |sector: u64, skip_journal| {
        Ext4::load(Box::new(Partition { disk: disk.clone(), start: sector.saturating_mul(SECTOR), skip_journal })).ok()
    };
    starts(disk).into_iter().filter_map(|sector| load(sector, false).or_else(|| load(sector, true))).collect()
}

/// The regular files that are executable or named like a library, sorted. What cannot be read is passed over.
fn candidates(file_system: &Ext4) -> Vec<PathBuf> {
    let (mut files, mut pending, mut budget) = (Vec::new(), vec![(PathBuf::new("/"), 0)], MOST_ENTRIES);
    while let Some((directory, depth)) = pending.pop() {
        for entry in file_system.read_dir(&directory).into_iter().flatten().map_while(Result::ok).take(budget) {
            budget -= 1;
            let name = entry.file_name();
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() && name != "." && name != ".." && depth < MOST_DEPTH {
                pending.push((entry.path(), depth + 1));
            } else if metadata.file_type().is_regular_file()
                && metadata.len() <= LARGEST_FILE
                && (metadata.mode() & 0o111 != 0 || memchr::memmem::find(name.as_ref(), b".so").is_some())
            {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    files
}

/// A file that is open for reading.
pub(crate) trait OpenFile: Read + Seek {}

impl<T: Read + Seek> OpenFile for T {}

/// A file of the lower layer.
struct Extent {
    disk: Medium,
    range: Range<u64>,
    position: u64,
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.range.start.saturating_add(self.position);
        let length = buffer.len().min(usize::try_from(self.range.end.saturating_sub(start)).unwrap_or(usize::MAX));
        self.disk.fill(start, &mut buffer[..length]).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Extent {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(distance) => (self.range.end - self.range.start).saturating_add_signed(distance),
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
        };
        Ok(self.position)
    }
}

/// Where files are opened.
pub(crate) enum Volume {
    FileSystem(Ext4),
    LowerLayer(Medium),
}

impl Volume {
    fn all_of(disk: &Medium) -> Vec<Self> {
        file_systems(disk).into_iter().map(Self::FileSystem).chain([Self::LowerLayer(disk.clone())]).collect()
    }

    fn candidates(&self) -> Vec<Vec<u8>> {
        match self {
            Self::FileSystem(file_system) => {
                candidates(file_system).iter().map(|path| path.as_ref().to_vec()).collect()
            }
            Self::LowerLayer(disk) => {
                let files = disk.lower.files.iter().filter(|(_, range)| range.end - range.start <= LARGEST_FILE);
                files.map(|(path, _)| path.clone().into_bytes()).collect()
            }
        }
    }

    pub fn open(&self, path: &[u8]) -> Option<Box<dyn OpenFile>> {
        Some(match self {
            Self::FileSystem(file_system) => Box::new(file_system.open(path).ok()?),
            Self::LowerLayer(disk) => {
                let range = disk.lower.files.get(str::from_utf8(path).ok()?)?.clone();
                Box::new(Extent { disk: disk.clone(), range, position: 0 })
            }
        })
    }
}

/// The content of the file at a path in the guest. Of a host's file, the parts that the run does not hold are zeros.
pub fn read_file(disk: &Medium, path: &str) -> Option<Vec<u8>> {
    let in_upper_layer = format!("{}{path}", disk.lower.upper_directory);
    let mut file = Volume::all_of(disk).iter().find_map(|volume| match volume {
        Volume::FileSystem(_) => volume.open(in_upper_layer.as_bytes()),
        Volume::LowerLayer(_) => volume.open(path.as_bytes()),
    })?;
    let bytes = file.seek(SeekFrom::End(0)).ok().filter(|&bytes| bytes <= LARGEST_FILE)?;
    let mut content = vec![0; usize::try_from(bytes).ok()?];
    file.rewind().and_then(|()| file.read_exact(&mut content)).ok()?;
    Some(content)
}

/// What `look` finds in the files that may hold code, in the order of their paths. It gets the file's path in the
/// guest, the file, and the volume that it is on.
pub(crate) fn search<T: Send>(
    disk: &Medium,
    look: impl Fn(&str, Box<dyn OpenFile>, &Volume) -> Option<T> + Sync,
) -> Vec<T> {
    let files_of = |(number, volume): (usize, &Volume)| volume.candidates().into_iter().map(move |path| (number, path));
    let files = Vec::from_iter(Volume::all_of(disk).iter().enumerate().flat_map(files_of));
    let next = AtomicUsize::new(0);
    let look_at = |volume: &Volume, path: &[u8]| {
        let name = String::from_utf8_lossy(path);
        let in_guest =
            name.strip_prefix(disk.lower.upper_directory).filter(|_| matches!(volume, Volume::FileSystem(_)));
        look(in_guest.unwrap_or(&name), volume.open(path)?, volume)
    };
    let work = || {
        // Threads cannot share these.
        let volumes = Volume::all_of(disk);
        let share = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).map_while(|at| Some((at, files.get(at)?)));
        Vec::from_iter(share.filter_map(|(at, (number, path))| Some((at, look_at(volumes.get(*number)?, path)?))))
    };
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
    let mut found: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    found.sort_unstable_by_key(|&(at, _)| at);
    found.into_iter().map(|(_, found)| found).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_are_found_in_both_kinds_of_table() {
        let mut disk = vec![0; 64 << 10];
        assert_eq!(starts(&Medium::of(disk.clone())), [0]);
        disk[510..512].copy_from_slice(&[0x55, 0xaa]);
        disk[446 + 16 + 8] = 63;
        assert_eq!(starts(&Medium::of(disk.clone())), [0, 63]);
        disk[512..520].copy_from_slice(b"EFI PART");
        disk[512 + 72] = 2;
        disk[1024 + 14 * 128 + 33] = 8;
        assert_eq!(starts(&Medium::of(disk)), [0, 2048]);
    }
}
