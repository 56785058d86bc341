//! How a writer, a prune and a repair keep out of each other's way. Each lock ends with its process.
//!
//! A prune may run beside the writer. Between two drafts it locks the writer out, finds the records that are still
//! needed, and writes their list, the *notice*, into the lock file. The writer reads the notice and never again refers
//! to any other record, so the prune can then remove those without holding the writer up.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::directory::{Directory, create_private, open_regular, open_regular_with, remove};
use crate::live::Records;
use crate::{Error, Result};

/// Locked while the writer exists.
const WRITER: &str = "writer.lock";
/// Locked during a draft. It holds the notice.
const DRAFT: &str = "draft.lock";
/// How long a prune or repair waits for another.
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
const NO_LOCKS: &str = "its file system has no locks, without which a prune or repair could remove what is in use; \
                        `simuboost copy` the run to a local disk, or have Lustre mounted with -o flock";

pub(crate) fn wait(lock: impl Fn() -> io::Result<()>) -> io::Result<()> {
    loop {
        match lock() {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// Whether a lock failed because its file system has none, as Lustre without `-o flock` and NFS without its lock daemon.
pub fn means_no_locks(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOSYS | Errno::NOLCK | Errno::OPNOTSUPP))
}

/// Whether the file system that holds this file is known to have no locks.
pub fn lacks_locks(path: &Path) -> bool {
    let attempt = open_regular(path).map(|(file, _)| file.try_lock_shared());
    matches!(attempt, Ok(Err(TryLockError::Error(cause))) if means_no_locks(&cause))
}

/// Opens a file for an exclusive lock, which NFS grants only on files that are open for writing.
pub fn open_to_lock(path: &Path) -> Result<File> {
    let opened = open_regular_with(OpenOptions::new().read(true).write(true), path).or_else(|_| open_regular(path));
    opened.map(|(file, _)| file)
}

/// Locks a file exclusively, unless someone else holds it for all of `timeout`.
pub(crate) fn try_lock(path: &Path, timeout: Duration) -> Result<Option<File>> {
    let file = open_to_lock(path)?;
    let deadline = Instant::now() + timeout;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
            Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
            Err(TryLockError::Error(cause)) if means_no_locks(&cause) => {
                return Err(Error::io("lock", path)(io::Error::new(ErrorKind::Unsupported, NO_LOCKS)));
            }
            Err(TryLockError::Error(cause)) => return Err(Error::io("lock", path)(cause)),
        }
    }
}

/// Shuts out other prunes and repairs.
pub(crate) fn lock_for_upkeep(dir: &Directory) -> Result<File> {
    try_lock(&dir.header(), TIMEOUT)?.ok_or_else(|| Error::Busy(dir.0.clone()))
}

/// While this exists, no prune or repair starts. It is for whoever adds a store's files without a
/// [`Writer`](crate::Writer), as a copy does, since a prune would take packs that have no checkpoint yet for garbage.
pub struct PruneBarrier {
    _header: File,
}

impl PruneBarrier {
    /// Waits for a prune or repair that is under way.
    pub fn raise(dir: &Path) -> Result<PruneBarrier> {
        let (header, _) = open_regular(&Directory::open(dir)?.header())?;
        // Where the filesystem has no locks, a prune refuses to start.
        let _ = wait(|| header.lock_shared());
        Ok(PruneBarrier { _header: header })
    }
}

/// Whether a writer exists. The files that a dead one has left are removed.
pub(crate) fn has_writer(dir: &Directory) -> Result<bool> {
    match try_lock(&dir.0.join(WRITER), Duration::ZERO) {
        Ok(None) => return Ok(true),
        Err(error @ Error::Io { .. }) if !error.is_io(ErrorKind::NotFound) => return Err(error),
        _ => {}
    }
    [DRAFT, WRITER].into_iter().try_for_each(|name| remove(&dir.0.join(name))).map(|()| false)
}

/// The writer's side.
pub(crate) struct WriterLocks {
    dir: PathBuf,
    _writer: File,
    draft: File,
}

impl WriterLocks {
    /// Where the filesystem has no locks, a prune refuses to start, so the writer can do without them.
    pub fn create(dir: &Directory) -> Result<WriterLocks> {
        let writer = create_private(&dir.0.join(WRITER))?;
        let draft = create_private(&dir.0.join(DRAFT))?;
        let _ = wait(|| writer.lock());
        Ok(WriterLocks { dir: dir.0.clone(), _writer: writer, draft })
    }

    /// Waits until no prune holds the draft lock. If there has been a prune since the last draft, it also gives the records that remain.
    pub fn begin_draft(&self) -> (DraftLock<'_>, Option<Records>) {
        let _ = wait(|| self.draft.lock());
        let length = self.draft.metadata().map(|metadata| metadata.len());
        let remaining = (!matches!(length, Ok(0))).then(|| {
            let mut notice = vec![0; length.ok().and_then(|length| length.try_into().ok()).unwrap_or(0)];
            let read = self.draft.read_exact_at(&mut notice, 0);
            // A notice that stayed would only be followed again.
            let _ = self.draft.set_len(0);
            // It is always safe to forget everything.
            read.ok().and_then(|()| parse_notice(&notice)).unwrap_or_default()
        });
        (DraftLock(&self.draft), remaining)
    }
}

impl Drop for WriterLocks {
    fn drop(&mut self) {
        for name in [DRAFT, WRITER] {
            // The next prune or repair removes what stays.
            let _ = remove(&self.dir.join(name));
        }
    }
}

/// The right to add to the store.
pub(crate) struct DraftLock<'a>(&'a File);

impl Drop for DraftLock<'_> {
    fn drop(&mut self) {
        // If this fails, a prune waits until the writer has ended.
        let _ = self.0.unlock();
    }
}

/// A prune's side: the writer cannot begin a draft while this exists.
pub(crate) struct Pause {
    path: PathBuf,
    draft: File,
}

impl Pause {
    /// Waits for the end of a draft. Gives `None` if there is no writer.
    pub fn take(dir: &Directory) -> Result<Option<Pause>> {
        if !has_writer(dir)? {
            return Ok(None);
        }
        let path = dir.0.join(DRAFT);
        let draft = match open_to_lock(&path) {
            Err(error) if error.is_io(ErrorKind::NotFound) && !has_writer(dir)? => return Ok(None),
            opened => opened?,
        };
        wait(|| draft.lock()).map_err(Error::io("lock", &path))?;
        Ok(Some(Pause { path, draft }))
    }

    /// Tells the writer that only these records remain, and lets it go on.
    pub fn end(self, remaining: &Records) -> Result<()> {
        let body = remaining.to_bytes();
        let notice = [blake3::hash(&body).as_bytes(), &body[..]].concat();
        // The length alone takes no space, and makes the writer forget everything if the rest does not fit.
        self.draft.set_len(notice.len() as u64).map_err(Error::io("write", &self.path))?;
        let _ = self.draft.write_all_at(&notice, 0);
        Ok(())
    }
}

impl Drop for Pause {
    /// A process that is being spawned has a copy of the descriptor, so closing it might not unlock.
    fn drop(&mut self) {
        let _ = self.draft.unlock();
    }
}

/// Gives `None` unless the notice matches the hash at its start.
fn parse_notice(notice: &[u8]) -> Option<Records> {
    let (hash, body) = notice.split_first_chunk::<32>()?;
    (blake3::hash(body) == *hash).then(|| Records::from_bytes(body))?
}
