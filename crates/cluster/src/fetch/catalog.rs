//! The numbers by which datagrams and requests name a run's large files.

use crate::layout;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A position in the catalog, or with the top bit set a chunk of the base image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct BlobId(pub u32);

const CHUNK_BIT: u32 = 1 << 31;

impl BlobId {
    /// Marks a datagram without data, which only shows that multicast arrives.
    pub const BEACON: Self = Self(u32::MAX);

    pub fn chunk(self) -> Option<u32> {
        self.0.checked_sub(CHUNK_BIT)
    }
}

/// A file that never changes: a pack, a boot file or a chunk of the base image.
#[derive(Clone)]
pub(crate) struct Blob {
    pub id: BlobId,
    /// Relative to the run.
    pub name: String,
}

impl Blob {
    pub fn chunk(number: u32) -> Self {
        Self { id: BlobId(number | CHUNK_BIT), name: layout::chunk(number) }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub name: String,
    pub bytes: u64,
}

/// The list of a run's boot files and packs, which only grows.
///
/// A pack that pruning has rewritten is a new item, so the two are never mixed in a cache.
#[derive(Default)]
pub(crate) struct Catalog {
    pub items: Vec<Item>,
    /// The newest item for each pack.
    packs: BTreeMap<u32, BlobId>,
}

impl Catalog {
    pub fn push(&mut self, item: Item) {
        let id = BlobId(u32::try_from(self.items.len()).expect("there are fewer packs than numbers"));
        if let Some((number, _)) = layout::parse_pack(&item.name) {
            self.packs.insert(number, id);
        }
        self.items.push(item);
    }

    /// Takes in a listing of the packs.
    pub fn update(&mut self, files: &BTreeMap<String, u64>) {
        for (name, &bytes) in files {
            let Some((number, _)) = layout::parse_pack(name) else { continue };
            if self.pack(number).is_none_or(|(known, bytes)| files.get(&known.name) != Some(&bytes)) {
                self.push(Item { name: name.clone(), bytes });
            }
        }
    }

    /// A blob and its size.
    pub fn get(&self, id: BlobId) -> Option<(Blob, u64)> {
        self.items.get(id.0 as usize).map(|item| (Blob { id, name: item.name.clone() }, item.bytes))
    }

    pub fn pack(&self, number: u32) -> Option<(Blob, u64)> {
        self.get(*self.packs.get(&number)?)
    }

    pub fn packs(&self, numbers: impl std::ops::RangeBounds<u32>) -> Vec<(Blob, u64)> {
        self.packs.range(numbers).filter_map(|(_, &id)| self.get(id)).collect()
    }

    /// The kernel and initrd, which come first.
    pub fn boot_files(&self) -> Vec<(Blob, u64)> {
        let all = (0..).map_while(|id| self.get(BlobId(id)));
        all.take_while(|(blob, _)| layout::parse_pack(&blob.name).is_none()).collect()
    }
}
