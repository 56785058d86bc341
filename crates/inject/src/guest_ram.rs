//! Guest RAM as QEMU maps it, for the few words that the supervisor reads or writes through this process.

use libc::c_void;
use std::io;

/// The mapping of guest RAM.
#[derive(Clone, Copy)]
pub struct GuestRam {
    address: usize,
    bytes: usize,
}

impl GuestRam {
    /// # Safety
    ///
    /// The range must stay mapped, for reading and writing, until the process ends.
    pub unsafe fn new(start: *mut c_void, bytes: usize) -> Self {
        Self { address: start.expose_provenance(), bytes }
    }

    pub fn address(self) -> u64 {
        self.address as u64
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }

    fn word(self, offset: u64) -> io::Result<*mut [u8; 8]> {
        let inside = usize::try_from(offset).ok().filter(|&offset| offset <= self.bytes - 8);
        let offset = inside.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(std::ptr::with_exposed_provenance_mut(self.address + offset))
    }

    pub fn read(self, offset: u64) -> io::Result<u64> {
        let word = self.word(offset)?;
        // SAFETY: the word is inside the mapping, and bytes need no alignment.
        Ok(u64::from_le_bytes(unsafe { word.read_volatile() }))
    }

    pub fn write(self, offset: u64, value: u64) -> io::Result<()> {
        let word = self.word(offset)?;
        // SAFETY: the word is inside the mapping, bytes need no alignment, and guest RAM may hold any value.
        unsafe { word.write_volatile(value.to_le_bytes()) };
        Ok(())
    }
}
