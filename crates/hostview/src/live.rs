//! The view of a live guest: makes each block from the host's files when the guest first reads it.
//!
//! A replay must get the same answers from the next checkpoint. Two rules see to that: a block that was given is on
//! the disk before the guest has it, and a block that was once refused is never fetched later.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use object::ReadCache;
use simuboost_disk::{Availability, Disk, ReadOnlyArea};
use simuboost_store::{BaseImage, Page};

use crate::blocks::{self, ZEROS};
use crate::catalog::{self, Catalog, Meaning, Record};
use crate::erofs::{self, Content, DirectoryInodes, Entry, Inode, Kind, MAX_INLINE_BYTES, ROOT_INODE};
use crate::host::{Identity, OpenFiles};
use crate::layout::{self, BLOCK_BYTES, offset_of};
use crate::{Rules, symbol_tables};

/// A file in the view's root directory that the host does not have there. The run holds all of it from the start.
#[derive(Clone, Debug)]
pub struct ExtraFile {
    /// Its name in the guest.
    pub name: OsString,
    /// The file that has its content.
    pub source: PathBuf,
}

/// Whether a restored guest may read what its run does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    /// It sees this host's files, by the rules of its recording.
    Allowed,
    /// It gets I/O errors.
    Denied,
}

/// A file that the guest could not read.
#[derive(Debug)]
pub struct Miss {
    /// Its path.
    pub path: PathBuf,
    /// Why not.
    pub cause: io::Error,
}

/// Hears of each such file once.
pub type MissListener = Box<dyn Fn(Miss) + Send + Sync>;

/// Fetches blocks as the guest reads them, and writes them to its disk.
pub struct LiveView(Mutex<Fetcher>);

struct Fetcher {
    catalog: Catalog,
    /// For a restored guest, the disk of its run's last checkpoint. It is asked before the host is.
    recorded: Option<Arc<dyn BaseImage>>,
    access: HostAccess,
    open_files: OpenFiles,
    refused: HashSet<u64>,
    reported: HashSet<PathBuf>,
    listener: MissListener,
}

impl LiveView {
    /// Starts a view on a disk that has none.
    pub fn create(rules: Rules, extras: &[ExtraFile], disk: &Disk, listener: MissListener) -> io::Result<Self> {
        let mut fetcher = Fetcher::new(Catalog::empty(), None, HostAccess::Allowed, listener);
        fetcher.catalog.append(Record::Rules(rules), disk)?;
        fetcher.create_root(extras, disk)?;
        Ok(Self(Mutex::new(fetcher)))
    }

    /// Goes on with the view of a run, whose last checkpoint has the disk `recorded`. `disk` is that of any of its
    /// checkpoints.
    pub fn resume(
        recorded: Arc<dyn BaseImage>,
        access: HostAccess,
        disk: &Disk,
        listener: MissListener,
    ) -> io::Result<Self> {
        let catalog = Catalog::load(&*recorded)?;
        catalog.copy(&*recorded, disk)?;
        Ok(Self(Mutex::new(Fetcher::new(catalog, Some(recorded), access, listener))))
    }
}

impl ReadOnlyArea for LiveView {
    fn range(&self) -> Range<u64> {
        layout::VIEW
    }

    fn read(&self, offset: u64, buffer: &mut [u8], disk: &Disk) -> io::Result<Availability> {
        let mut fetcher = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        blocks::read_range(offset, buffer, |block, page| fetcher.read_for_guest(block, page, disk))
    }
}

impl Fetcher {
    fn new(catalog: Catalog, recorded: Option<Arc<dyn BaseImage>>, access: HostAccess, listener: MissListener) -> Self {
        Self {
            catalog,
            recorded,
            access,
            open_files: OpenFiles::default(),
            refused: HashSet::new(),
            reported: HashSet::new(),
            listener,
        }
    }

    fn create_root(&mut self, extras: &[ExtraFile], disk: &Disk) -> io::Result<()> {
        blocks::write(disk, 0, &erofs::superblock())?;
        let root = Path::new("/");
        let mut entries: Vec<_> =
            extras.iter().map(|extra| Entry { name: extra.name.clone(), kind: Kind::File }).collect();
        let is_free = |entry: &Entry| extras.iter().all(|extra| extra.name != entry.name);
        entries.extend(self.catalog.rules.list(root).into_iter().filter(is_free));

        let first_entry = self.catalog.free_inodes(0).expect("the catalog is empty");
        let inodes = DirectoryInodes { own: ROOT_INODE, parent: ROOT_INODE, first_entry };
        let inode = self.add_directory(root, &root.metadata()?, entries, inodes, disk)?;
        blocks::write(disk, ROOT_INODE, &inode)?;

        for (inode_block, extra) in (first_entry..).zip(extras) {
            let metadata = extra.source.metadata()?;
            let data = self.catalog.free_data(metadata.len()).ok_or(io::ErrorKind::FileTooLarge)?;
            let inode = self.add_file(&root.join(&extra.name), &metadata, disk)?;
            blocks::write(disk, inode_block, &inode)?;
            let mut source = fs::File::open(&extra.source)?.chain(io::repeat(0));
            let mut page = ZEROS;
            for block in data {
                source.read_exact(&mut page)?;
                blocks::write(disk, block, &page)?;
            }
        }
        Ok(())
    }

    fn read_for_guest(&mut self, block: u64, page: &mut Page, disk: &Disk) -> io::Result<Availability> {
        if blocks::read(disk, block, page)? == Availability::Present {
            return Ok(Availability::Present);
        }
        if let Err(cause) = self.fetch(block, page, disk)? {
            self.refused.insert(block);
            self.report(block, cause);
            return Ok(Availability::Missing);
        }
        if page.starts_with(&object::elf::ELFMAG) {
            self.fetch_symbols(block, disk)?;
        }
        Ok(Availability::Present)
    }

    /// Makes a block that `disk` lacks, and writes it there. The inner error says why the block cannot be had; the
    /// outer one is a failure of the disk or of the run.
    fn fetch(&mut self, block: u64, page: &mut Page, disk: &Disk) -> io::Result<io::Result<()>> {
        if self.refused.contains(&block) {
            return Ok(Err(io::Error::other("an earlier read of it failed")));
        }
        let is_recorded = match &self.recorded {
            Some(recorded) => blocks::read(&**recorded, block, page)? == Availability::Present,
            None => false,
        };
        if !is_recorded && let Err(cause) = self.make(block, page, disk)? {
            return Ok(Err(cause));
        }
        blocks::write(disk, block, page).map(Ok)
    }

    /// Makes a block from the catalog and the host's files.
    fn make(&mut self, block: u64, page: &mut Page, disk: &Disk) -> io::Result<io::Result<()>> {
        if let Some(content) = self.catalog.directory_block(block) {
            *page = content;
            return Ok(Ok(()));
        }
        match self.catalog.meaning(block) {
            None => return Ok(Err(io::ErrorKind::NotFound.into())),
            Some(_) if self.access == HostAccess::Denied => {
                return Ok(Err(io::Error::other(
                    "the recording did not read it, and a copy of a run sees this host's files only with --trust",
                )));
            }
            Some(Meaning::FileData(file)) => return Ok(self.open_files.read(file, block, page)),
            Some(Meaning::Inode { directory, entry }) => {
                let path = Path::new(&directory.path).join(&entry.name);
                *page = self.make_inode(&path, entry.kind, block, directory.inodes.own, disk)?;
            }
        }
        Ok(Ok(()))
    }

    /// Looks at a file as it is now. One that has gone, or has become another kind of file, does not exist.
    fn make_inode(&mut self, path: &Path, kind: Kind, block: u64, parent: u64, disk: &Disk) -> io::Result<Page> {
        let Some(metadata) = self.catalog.rules.inspect(path, kind) else { return Ok(erofs::whiteout()) };
        match kind {
            Kind::File => self.add_file(path, &metadata, disk),
            Kind::Link => {
                let Some(target) = path.read_link().ok().filter(|target| target.as_os_str().len() <= MAX_INLINE_BYTES)
                else {
                    return Ok(erofs::whiteout());
                };
                Ok(inode(kind, &metadata, Content::Inline(target.as_os_str().as_bytes())))
            }
            Kind::Directory => {
                let entries = self.catalog.rules.list(path);
                let first_entry = self.catalog.free_inodes(entries.len() as u64).ok_or_else(|| no_room(path))?;
                self.add_directory(path, &metadata, entries, DirectoryInodes { own: block, parent, first_entry }, disk)
            }
        }
    }

    /// Enters a file in the catalog, and returns its inode.
    fn add_file(&mut self, path: &Path, metadata: &fs::Metadata, disk: &Disk) -> io::Result<Page> {
        let identity = Identity::of(metadata);
        let first = self.catalog.free_data(identity.bytes).ok_or_else(|| no_room(path))?.start;
        self.catalog.append(Record::File(catalog::File { path: path.into(), identity, first_block: first }), disk)?;
        Ok(inode(Kind::File, metadata, Content::Blocks { first, bytes: identity.bytes }))
    }

    /// Enters a directory in the catalog, and returns its inode.
    fn add_directory(
        &mut self,
        path: &Path,
        metadata: &fs::Metadata,
        entries: Vec<Entry>,
        inodes: DirectoryInodes,
        disk: &Disk,
    ) -> io::Result<Page> {
        let mut directory = catalog::Directory { path: path.into(), entries, inodes, data: 0..0 };
        let content = directory.content();
        let page = if content.len() <= MAX_INLINE_BYTES {
            inode(Kind::Directory, metadata, Content::Inline(&content))
        } else {
            let bytes = content.len() as u64;
            directory.data = self.catalog.free_data(bytes).ok_or_else(|| no_room(path))?;
            self.catalog.remember_content(directory.data.start, content);
            inode(Kind::Directory, metadata, Content::Blocks { first: directory.data.start, bytes })
        };
        self.catalog.append(Record::Directory(directory), disk)?;
        Ok(page)
    }

    fn report(&mut self, block: u64, cause: io::Error) {
        let path = match self.catalog.meaning(block) {
            Some(Meaning::FileData(file)) => PathBuf::from(&file.path),
            Some(Meaning::Inode { directory, entry }) => Path::new(&directory.path).join(&entry.name),
            None => return,
        };
        if self.reported.insert(path.clone()) {
            (self.listener)(Miss { path, cause });
        }
    }

    /// If a program or a library starts at `block`, fetches what names its functions, also from its debug file.
    fn fetch_symbols(&mut self, block: u64, disk: &Disk) -> io::Result<()> {
        let Some(debug_file) = self.fetch_symbol_tables(block, disk)? else { return Ok(()) };
        if let Some(first_block) = self.look_up(&debug_file, disk)? {
            self.fetch_symbol_tables(first_block, disk)?;
        }
        Ok(())
    }

    /// Returns where the file's debug file would be.
    fn fetch_symbol_tables(&mut self, first_block: u64, disk: &Disk) -> io::Result<Option<PathBuf>> {
        let bytes = match self.catalog.meaning(first_block) {
            Some(Meaning::FileData(file)) if file.first_block == first_block => file.identity.bytes,
            _ => return Ok(None),
        };
        let reader = ReadCache::new(FileReader { fetcher: self, disk, first_block, bytes, position: 0 });
        let tables = symbol_tables::find(&reader).unwrap_or_default();
        drop(reader);
        let mut page = ZEROS;
        for range in tables.ranges {
            for index in range.start / BLOCK_BYTES..range.end.min(bytes).div_ceil(BLOCK_BYTES) {
                if self.read_ahead(first_block + index, &mut page, disk)? == Availability::Missing {
                    return Ok(None);
                }
            }
        }
        Ok(tables.debug_file)
    }

    /// Reads a block that the guest has not asked for, so a failure is neither reported nor remembered.
    fn read_ahead(&mut self, block: u64, page: &mut Page, disk: &Disk) -> io::Result<Availability> {
        let is_present =
            blocks::read(disk, block, page)? == Availability::Present || self.fetch(block, page, disk)?.is_ok();
        Ok(if is_present { Availability::Present } else { Availability::Missing })
    }

    /// The first block of a file that the guest may not have looked up, which is then entered in the catalog.
    fn look_up(&mut self, path: &Path, disk: &Disk) -> io::Result<Option<u64>> {
        if let Some(first_block) = self.catalog.first_block_of(path) {
            return Ok(Some(first_block));
        }
        if self.access == HostAccess::Denied || !self.catalog.rules.shows(path) {
            return Ok(None);
        }
        let Some(metadata) = self.catalog.rules.inspect(path, Kind::File) else { return Ok(None) };
        let data = self.catalog.free_data(metadata.len());
        self.add_file(path, &metadata, disk)?;
        Ok(data.map(|data| data.start))
    }
}

fn inode(kind: Kind, metadata: &fs::Metadata, content: Content<'_>) -> Page {
    Inode { kind, permissions: metadata.mode(), modified: Identity::of(metadata).modified, content }.encode()
}

fn no_room(path: &Path) -> io::Error {
    io::Error::other(format!(
        "there is no room for {path:?} in the guest's view of the host, which takes 16 million names and 7 TiB"
    ))
}

/// Reads a file of the view, and fetches what it reads.
struct FileReader<'a> {
    fetcher: &'a mut Fetcher,
    disk: &'a Disk,
    first_block: u64,
    bytes: u64,
    position: u64,
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.bytes.saturating_sub(self.position)).unwrap_or(usize::MAX);
        let length = buffer.len().min(left);
        let offset = offset_of(self.first_block) + self.position.min(self.bytes);
        let read_block = |block, page: &mut Page| self.fetcher.read_ahead(block, page, self.disk);
        if blocks::read_range(offset, &mut buffer[..length], read_block)? == Availability::Missing {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for FileReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(distance) => self.bytes.saturating_add_signed(distance),
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
        };
        Ok(self.position)
    }
}
