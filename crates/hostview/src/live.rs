//! The view of a live guest: makes each block from the host's files when the guest first reads it.
//!
//! A replay must get the same answers from the next checkpoint. Two rules see to that: a block that was given is on
//! the disk before the guest has it, and a block that was once refused is never fetched later.

mod read_ahead;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use simuboost_disk::{Availability, Disk, ReadOnlyArea};
use simuboost_store::{BaseImage, Page};

use crate::blocks::{self, ZEROS};
use crate::catalog::{self, Catalog, Meaning, Record};
use crate::erofs::{self, Content, DirectoryInodes, Entry, Inode, Kind, MAX_INLINE_BYTES, ROOT_INODE};
use crate::host::{Identity, OpenFiles};
use crate::{Rules, layout};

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

/// How much of a file is fetched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fetching {
    /// The blocks that the guest reads. An exact replay reads just those again.
    #[default]
    AsRead,
    /// Also the rest of a file that the guest reads out of order, unless it is very large. The simulation of a fast
    /// recording is another execution, which may touch other pages of a library or a database.
    WholeIfScattered,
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
    fetching: Fetching,
    /// The first blocks of the files that have been fetched whole.
    whole_files: HashSet<u64>,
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

    /// Sets how much it fetches from now on.
    #[must_use]
    pub fn with_fetching(self, fetching: Fetching) -> Self {
        Self(Mutex::new(Fetcher { fetching, ..self.0.into_inner().unwrap_or_else(PoisonError::into_inner) }))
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
            fetching: Fetching::default(),
            whole_files: HashSet::new(),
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
        if self.fetching == Fetching::WholeIfScattered {
            self.fetch_rest_if_scattered(block, disk)?;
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
}

fn inode(kind: Kind, metadata: &fs::Metadata, content: Content<'_>) -> Page {
    Inode { kind, permissions: metadata.mode(), modified: Identity::of(metadata).modified, content }.encode()
}

fn no_room(path: &Path) -> io::Error {
    io::Error::other(format!(
        "there is no room for {path:?} in the guest's view of the host, which takes 16 million names and 7 TiB"
    ))
}
