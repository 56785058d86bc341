//! The one place where the supervisor touches raw memory.

use crate::{Error, MemoryFile, failed};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use simuboost_store::{PAGE_SIZE, Page};

/// A read-only view of guest RAM. The guest may write at any time, so it hands out copies, never references.
pub(crate) struct Mapping {
    start: *const Page,
    pages: usize,
}

// SAFETY: the mapping is only read, and lives until it is dropped.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(ram: &MemoryFile) -> Result<Self, Error> {
        let pages = ram.pages();
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start =
            unsafe { mmap(std::ptr::null_mut(), pages * PAGE_SIZE, ProtFlags::READ, MapFlags::SHARED, ram.file(), 0) };
        Ok(Self { start: start.map_err(failed("map guest RAM"))?.cast(), pages })
    }

    fn address(&self, page: usize) -> *const Page {
        assert!(page < self.pages, "page {page} is outside guest RAM of {} pages", self.pages);
        self.start.wrapping_add(page)
    }

    /// A copy that races with a write may be torn; that write marks the page, so it is copied again.
    pub(crate) fn copy(&self, page: usize, into: &mut Page) {
        // SAFETY: the page is inside the mapping, any bytes are a valid `Page`, and `into` is not in the mapping.
        unsafe { std::ptr::copy_nonoverlapping(self.address(page), into, 1) }
    }

    pub(crate) fn equals(&self, page: usize, other: &Page) -> bool {
        // SAFETY: both sides are one readable page.
        unsafe { libc::memcmp(self.address(page).cast(), other.as_ptr().cast(), PAGE_SIZE) == 0 }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // Unmapping a whole mapping cannot fail.
        // SAFETY: this is the range that `new` mapped, and no reference into it exists.
        let _ = unsafe { munmap(self.start.cast_mut().cast(), self.pages * PAGE_SIZE) };
    }
}
