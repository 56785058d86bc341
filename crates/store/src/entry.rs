//! How a page map names a page: by what it holds and where that is kept.

use serde::{Deserialize, Serialize};

use crate::{Page, PageIndex};

/// The position of a pack among all that a writer started, from 1. Numbers are never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct PackNumber(pub u32);

impl PackNumber {
    /// The next one that a [`Location`] can hold.
    pub fn next(self) -> Option<PackNumber> {
        self.0.checked_add(1).filter(|&next| next < 1 << 31).map(PackNumber)
    }
}

/// One frame of one pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FrameId {
    pub pack: PackNumber,
    pub frame: u16,
}

/// A [`Place`] in 64 bits. Locations sort in storage order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Location(pub u64);

/// Where the content of a page is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Zero,
    Record(FrameId, u16),
    Base(PageIndex),
}

const BASE_BIT: u64 = 1 << 63;

impl From<Place> for Location {
    fn from(place: Place) -> Self {
        Location(match place {
            Place::Zero => 0,
            Place::Record(id, slot) => u64::from(id.pack.0) << 32 | u64::from(id.frame) << 16 | u64::from(slot),
            Place::Base(block) => BASE_BIT | block.0,
        })
    }
}

impl Location {
    /// Whether it lies in pack `first` or a later one.
    pub fn is_from(self, first: PackNumber) -> bool {
        matches!(self.place(), Place::Record(id, _) if id.pack >= first)
    }

    #[expect(clippy::cast_possible_truncation, reason = "the casts select bit fields")]
    pub fn place(self) -> Place {
        match self.0 {
            0 => Place::Zero,
            bits if bits & BASE_BIT != 0 => Place::Base(PageIndex(bits & !BASE_BIT)),
            bits => {
                let id = FrameId { pack: PackNumber((bits >> 32) as u32), frame: (bits >> 16) as u16 };
                Place::Record(id, bits as u16)
            }
        }
    }
}

/// The first 64 bits of a page's [`PageHash`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Digest(pub u64);

/// The keyed BLAKE3 hash of a page, split by use.
#[derive(Clone, Copy)]
pub(crate) struct PageHash {
    pub digest: Digest,
    /// The next 64 bits, which only deduplication needs.
    pub extension: u64,
}

/// The run's random hash key. The guest never sees it, so it cannot search for pages whose digests collide.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key(pub [u8; 32]);

impl Key {
    pub fn hash(&self, page: &Page) -> PageHash {
        let hash = blake3::keyed_hash(&self.0, page);
        let words = hash.as_bytes().as_chunks().0;
        PageHash { digest: Digest(u64::from_le_bytes(words[0])), extension: u64::from_le_bytes(words[1]) }
    }
}

/// A checked reference to a page, or to a node of a page map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Entry {
    pub digest: Digest,
    pub location: Location,
}

impl Entry {
    pub const SIZE: usize = 16;

    /// Whatever the plane started with at this position.
    pub const INITIAL: Entry = Entry { digest: Digest(0), location: Location(0) };

    #[expect(clippy::cast_possible_truncation, reason = "the casts select bit fields")]
    fn from_bits(bits: u128) -> Entry {
        Entry { digest: Digest(bits as u64), location: Location((bits >> 64) as u64) }
    }

    fn bits(self) -> u128 {
        u128::from(self.location.0) << 64 | u128::from(self.digest.0)
    }

    /// Entry number `position` of a node.
    pub fn read(node: &Page, position: usize) -> Entry {
        Entry::from_bits(u128::from_le_bytes(node.as_chunks().0[position]))
    }

    pub fn write(self, node: &mut Page, position: usize) {
        node.as_chunks_mut().0[position] = self.bits().to_le_bytes();
    }
}

impl From<Entry> for String {
    fn from(entry: Entry) -> String {
        format!("{:x}", entry.bits())
    }
}

impl TryFrom<String> for Entry {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Entry, Self::Error> {
        u128::from_str_radix(&text, 16).map(Entry::from_bits)
    }
}
