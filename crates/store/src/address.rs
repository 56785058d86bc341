//! How pages, checkpoints and points in an execution are named.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Bytes in a page of memory, and in a block of a disk.
pub const PAGE_SIZE: usize = 4096;

/// The content of one page.
pub type Page = [u8; PAGE_SIZE];

pub(crate) static ZERO_PAGE: Page = [0; PAGE_SIZE];

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// The position of a page in its plane.
    PageIndex(u64)
}
number! {
    /// The position of a checkpoint in its run, from 0.
    CheckpointId(u32)
}
number! {
    /// A number of guest instructions.
    InstructionCount(u64)
}

impl CheckpointId {
    /// The checkpoint after this one. The last possible number has none, and gives itself.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The checkpoint before this one, unless this is checkpoint 0.
    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    /// The checkpoint this many intervals earlier, or checkpoint 0.
    #[must_use]
    pub fn saturating_sub(self, intervals: u32) -> Self {
        Self(self.0.saturating_sub(intervals))
    }

    /// This checkpoint and all up to and including `last`.
    pub fn through(self, last: Self) -> impl DoubleEndedIterator<Item = Self> {
        (self.0..=last.0).map(Self)
    }
}

/// One of the arrays of pages that a checkpoint holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Plane {
    /// Main memory. It starts all zero.
    Ram,
    /// ROM blocks. They start all zero.
    Firmware,
    /// The disk. It starts as the base image.
    Disk,
}

impl Plane {
    /// Every plane, in the order of a manifest.
    pub const ALL: [Plane; 3] = [Plane::Ram, Plane::Firmware, Plane::Disk];
}

impl fmt::Display for Plane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Plane::Ram => "RAM",
            Plane::Firmware => "firmware",
            Plane::Disk => "disk",
        })
    }
}

/// The size of each plane, fixed for a whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Pages of main memory.
    pub ram_pages: u64,
    /// Pages of ROM blocks.
    pub firmware_pages: u64,
    /// Blocks of the disk.
    pub disk_pages: u64,
}

impl Layout {
    /// The most pages in a plane: 16 TiB.
    pub const MAX_PAGES: u64 = 1 << 32;

    pub(crate) fn check(&self) -> Result<()> {
        match Plane::ALL.into_iter().find(|&plane| self.pages(plane) > Self::MAX_PAGES) {
            Some(plane) => Err(Error::PlaneTooLarge { plane, pages: self.pages(plane) }),
            None => Ok(()),
        }
    }

    pub(crate) fn check_index(&self, plane: Plane, index: PageIndex) -> Result<()> {
        let pages = self.pages(plane);
        if index.0 < pages { Ok(()) } else { Err(Error::OutOfRange { plane, index, pages }) }
    }

    /// The number of pages in `plane`.
    pub fn pages(&self, plane: Plane) -> u64 {
        match plane {
            Plane::Ram => self.ram_pages,
            Plane::Firmware => self.firmware_pages,
            Plane::Disk => self.disk_pages,
        }
    }
}
