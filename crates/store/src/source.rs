//! Packs that are not in the run's directory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Supplies a reader with packs. What it supplies is checked like any other pack.
pub trait PackSource: Send + Sync {
    /// Opens the pack with this number, and gives its length.
    fn open(&self, number: u32) -> io::Result<(Box<dyn PackBytes>, u64)>;
}

/// The bytes of one pack.
pub trait PackBytes: Send + Sync {
    /// Fills `into` from `offset`.
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
}

impl PackBytes for File {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, offset)
    }
}

impl crate::Manifest {
    /// The number of the newest pack that the checkpoint wrote. It needs no later one.
    pub fn last_pack(&self) -> Option<u32> {
        self.packs.iter().map(|pack| pack.number.0).max()
    }
}
