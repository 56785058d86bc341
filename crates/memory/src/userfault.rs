//! The kernel's userfaultfd and `PAGEMAP_SCAN` interfaces, applied to another process's memory.
//! The definitions are here because distribution headers before Linux 6.7 lack them.

use crate::{Error, failed, lock};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use simuboost_store::{PAGE_SIZE, Page};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

pub(crate) const FEATURE_MISSING_SHMEM: u64 = 1 << 5;
pub(crate) const FEATURE_WP_SHMEM: u64 = 1 << 12;
pub(crate) const FEATURE_WP_ASYNC: u64 = 1 << 15 | 1 << 13 | FEATURE_WP_SHMEM;
const REGISTER_MISSING: u64 = 1;
const REGISTER_WP: u64 = 2;
const COPY_PROTECTED: u64 = 2;
const EVENT_PAGEFAULT: u8 = 0x12;
const MESSAGE_BYTES: usize = 32;
const SCAN_PROTECT_MATCHING: u64 = 1;
const SCAN_CHECK_ASYNC: u64 = 2;
const PAGE_IS_WRITTEN: u64 = 2;
const SCAN_REGIONS: usize = 4096;
/// One more scan, with its flush of the guest's TLB, costs about as much as the guest's faults on this many pages.
const NEAR_PAGES: usize = 4;

/// An ioctl whose argument is `WORDS` 64-bit fields.
#[derive(Clone, Copy)]
struct Request<const WORDS: usize>(libc::Ioctl);

const API: Request<3> = Request(0xc018_aa3f);
const REGISTER: Request<4> = Request(0xc020_aa00);
const UNREGISTER: Request<2> = Request(0x8010_aa01);
const WAKE: Request<2> = Request(0x8010_aa02);
const COPY: Request<5> = Request(0xc028_aa03);
const WRITEPROTECT: Request<3> = Request(0xc018_aa06);
const PAGEMAP_SCAN: Request<12> = Request(0xc060_6610);

impl<const WORDS: usize> Request<WORDS> {
    /// Returns the call's result and the fields as the kernel left them.
    fn call(self, file: impl AsFd, fields: [u64; WORDS]) -> Result<(usize, [u64; WORDS]), Errno> {
        loop {
            let mut fields = fields;
            // SAFETY: the array has the size of the request's structure. The two requests that hold a pointer to
            // our memory (`COPY`, `PAGEMAP_SCAN`) get it from a live buffer of the length that they state.
            let result = unsafe { libc::ioctl(file.as_fd().as_raw_fd(), self.0, fields.as_mut_ptr()) };
            match usize::try_from(result).map_err(|_| Errno::from_io_error(&io::Error::last_os_error())) {
                Ok(result) => return Ok((result, fields)),
                Err(Some(Errno::AGAIN | Errno::INTR)) => {}
                Err(errno) => return Err(errno.unwrap_or(Errno::IO)),
            }
        }
    }
}

/// Enables features on a new userfaultfd; fails if the kernel lacks one.
pub(crate) fn handshake(faults: impl AsFd, features: u64) -> Result<(), Errno> {
    API.call(faults, [0xaa, features, 0]).map(drop)
}

/// Guest RAM as QEMU maps it, with the handles that QEMU opened on itself.
#[derive(Debug)]
pub struct RemoteRam {
    /// Where it starts in QEMU's address space.
    pub address: u64,
    /// QEMU's `/proc/self/pagemap`.
    pub pagemap: OwnedFd,
    /// A userfaultfd of QEMU's, not yet enabled.
    pub faults: OwnedFd,
}

/// Guest RAM registered with its userfaultfd.
pub(crate) struct Registration {
    remote: RemoteRam,
    pages: usize,
    /// A second mapping of the same RAM, whose pages are numbered on from those of the first.
    alias: Option<u64>,
}

impl Registration {
    /// Registers for the faults that `features` names, and protects all pages if it names write-protection.
    pub(crate) fn new(remote: Option<RemoteRam>, pages: usize, features: u64) -> Result<Self, Error> {
        let remote = remote.ok_or_else(|| Error::Unavailable {
            what: "userfaultfd".into(),
            reason: "QEMU was denied it; use --tracker compare and --restore eager".into(),
        })?;
        handshake(&remote.faults, features).map_err(failed("enable QEMU's userfaultfd"))?;
        let this = Self { remote, pages, alias: None };
        let protected = features & FEATURE_WP_SHMEM != 0;
        let missing = if features & FEATURE_MISSING_SHMEM == 0 { 0 } else { REGISTER_MISSING };
        let [start, length] = this.span(0..pages);
        REGISTER
            .call(&this.remote.faults, [start, length, missing | if protected { REGISTER_WP } else { 0 }, 0])
            .map_err(failed("register guest RAM with userfaultfd"))?;
        if protected {
            this.protect(0..pages, true)?;
        }
        Ok(this)
    }

    /// Registers a second mapping for write-protection, and leaves it unprotected.
    pub(crate) fn add_alias(&mut self, address: u64) -> Result<(), Error> {
        self.alias = Some(address);
        let [start, length] = self.span(self.in_alias(0..self.pages));
        let registered = REGISTER.call(&self.remote.faults, [start, length, REGISTER_WP, 0]);
        registered.map(drop).map_err(failed("register KVM's view of guest RAM with userfaultfd"))
    }

    /// The numbers that pages have in the second mapping.
    pub(crate) fn in_alias(&self, pages: Range<usize>) -> Range<usize> {
        pages.start + self.pages..pages.end + self.pages
    }

    fn span(&self, pages: Range<usize>) -> [u64; 2] {
        let (base, first) =
            self.alias.zip(pages.start.checked_sub(self.pages)).unwrap_or((self.remote.address, pages.start));
        [base + (first * PAGE_SIZE) as u64, (pages.len() * PAGE_SIZE) as u64]
    }

    fn page_of(&self, address: u64) -> usize {
        let from = |base: u64| usize::try_from(address.wrapping_sub(base)).unwrap_or(usize::MAX) / PAGE_SIZE;
        let aliased = self.alias.map(from).filter(|&page| page < self.pages);
        aliased.map_or_else(|| from(self.remote.address), |page| page + self.pages)
    }

    fn let_go(&self) {
        for mapping in [Some(0..self.pages), self.alias.map(|_| self.in_alias(0..self.pages))].into_iter().flatten() {
            // Both calls fail if QEMU has already ended.
            let _ = UNREGISTER.call(&self.remote.faults, self.span(mapping.clone()));
            let _ = WAKE.call(&self.remote.faults, self.span(mapping));
        }
    }

    /// Lifting the protection also wakes a writer that waits.
    pub(crate) fn protect(&self, pages: Range<usize>, on: bool) -> Result<(), Error> {
        let [start, length] = self.span(pages);
        WRITEPROTECT
            .call(&self.remote.faults, [start, length, on.into()])
            .map_err(failed("write-protect guest RAM"))?;
        Ok(())
    }

    /// Fills a missing page and wakes whoever waits for it. Returns false if the page was there already.
    pub(crate) fn fill(&self, page: usize, content: &Page, protected: bool) -> Result<bool, Errno> {
        let [start, length] = self.span(page..page + 1);
        let mode = if protected { COPY_PROTECTED } else { 0 };
        match COPY.call(&self.remote.faults, [start, content.as_ptr() as u64, length, mode, 0]) {
            Err(Errno::EXIST) => WAKE.call(&self.remote.faults, [start, length]).map(|_| false),
            result => result.map(|_| true),
        }
    }

    /// The pages written since they were last protected; protects them again. Needs `FEATURE_WP_ASYNC`.
    pub(crate) fn take_written(&self) -> Result<Vec<Range<usize>>, Error> {
        let mut written = Vec::new();
        self.scan(0..self.pages, SCAN_PROTECT_MATCHING, &mut vec![[0; 3]; SCAN_REGIONS], &mut written)?;
        Ok(written)
    }

    /// The same, for a guest under KVM.
    ///
    /// A scan that protects makes KVM drop its mappings of the scan's whole range, so the guest would fault again on
    /// every page that it only reads. This looks first, and then protects only around what was written. A page that is
    /// first written between the two steps is either found by the second, or stays unprotected for the next call.
    pub(crate) fn take_written_sparingly(&self) -> Result<Vec<Range<usize>>, Error> {
        let mut regions = vec![[0; 3]; SCAN_REGIONS];
        let mut seen = Vec::new();
        self.scan(0..self.pages, 0, &mut regions, &mut seen)?;
        let mut written = Vec::new();
        for range in join_near(seen) {
            self.scan(range, SCAN_PROTECT_MATCHING, &mut regions, &mut written)?;
        }
        Ok(written)
    }

    /// Adds the written ones among `pages` to `written`. The kernel reports through `regions`.
    fn scan(
        &self,
        pages: Range<usize>,
        flags: u64,
        regions: &mut [[u64; 3]],
        written: &mut Vec<Range<usize>>,
    ) -> Result<(), Error> {
        let [mut start, length] = self.span(pages);
        let end = start + length;
        let flags = flags | SCAN_CHECK_ASYNC;
        let capacity = regions.len() as u64;
        while start < end {
            let output = regions.as_mut_ptr() as u64;
            let fields = [96, flags, start, end, 0, output, capacity, 0, 0, PAGE_IS_WRITTEN, 0, PAGE_IS_WRITTEN];
            let (found, fields) =
                PAGEMAP_SCAN.call(&self.remote.pagemap, fields).map_err(failed("read the log of written pages"))?;
            written.extend(regions[..found].iter().map(|region| self.page_of(region[0])..self.page_of(region[1])));
            start = fields[4];
        }
        Ok(())
    }

    fn serve(&self, stop: &OwnedFd, mut handle: impl FnMut(usize) -> Result<(), Error>) -> Result<(), Error> {
        let mut messages = [0; 16 * MESSAGE_BYTES];
        loop {
            let mut ready = [PollFd::new(&self.remote.faults, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut ready, None)).map_err(failed("wait for page faults"))?;
            if !ready[1].revents().is_empty() {
                return Ok(());
            }
            let length = match rustix::io::read(&self.remote.faults, &mut messages) {
                Err(Errno::AGAIN | Errno::INTR) => 0,
                result => result.map_err(failed("read page faults"))?,
            };
            for message in messages[..length].as_chunks::<MESSAGE_BYTES>().0 {
                if message[0] == EVENT_PAGEFAULT {
                    handle(self.page_of(u64::from_ne_bytes(message.as_chunks().0[2])))?;
                }
            }
        }
    }
}

/// Joins ranges that overlap, which a scan that does not protect can return, or that are at most [`NEAR_PAGES`] apart.
fn join_near(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut joined: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if range.start <= last.end + NEAR_PAGES => last.end = last.end.max(range.end),
            _ => joined.push(range),
        }
    }
    joined
}

/// A thread that answers page faults until it is dropped. If it fails it lets go of guest RAM, so that QEMU does
/// not wait for ever, and keeps the cause for [`Handler::check`].
pub(crate) struct Handler {
    stop: Arc<OwnedFd>,
    failure: Arc<Mutex<Option<Error>>>,
    thread: Option<JoinHandle<()>>,
}

impl Handler {
    pub(crate) fn spawn(
        ram: Arc<Registration>,
        handle: impl FnMut(usize) -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).map_err(failed("start the fault handler"))?);
        let failure = Arc::new(Mutex::new(None));
        let stopped = Arc::clone(&stop);
        let report = Arc::clone(&failure);
        let thread = std::thread::Builder::new().name("page faults".into()).spawn(move || {
            let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| ram.serve(&stopped, handle)));
            let panicked = |_| Err(failed("handle page faults")(io::Error::other("the handler panicked")));
            *lock(&report) = served.unwrap_or_else(panicked).err();
            ram.let_go();
        });
        Ok(Self { stop, failure, thread: Some(thread.map_err(failed("start the fault handler"))?) })
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        lock(&self.failure).take().map_or(Ok(()), Err)
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        // An eventfd refuses a write only when its counter would overflow.
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        if let Some(thread) = self.thread.take() {
            // The thread catches its own panics.
            let _ = thread.join();
        }
    }
}
