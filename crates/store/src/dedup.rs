//! The writer's memory of which content is already stored. It has a fixed size and forgets the least recently seen.

use crate::entry::{Location, PageHash};

const WAYS: usize = 16;
/// A million pages, in 20 MiB.
const MAX_SETS: usize = 1 << 16;
const MIN_SETS: usize = 1 << 10;

/// Content that need not be stored again.
#[derive(Clone, Copy)]
pub(crate) struct Known {
    pub location: Location,
    /// Whether it was seen as a block of the base image or of the guest's disk.
    pub on_disk: bool,
}

/// Most recently seen first. A location of zero marks an empty way.
#[derive(Clone, Default)]
struct Set {
    digests: [u64; WAYS],
    locations: [Location; WAYS],
    /// 31 more bits of the hash, above [`Known::on_disk`].
    tags: [u32; WAYS],
}

impl Set {
    fn find(&self, hash: PageHash) -> Option<usize> {
        (0..WAYS).find(|&way| {
            self.digests[way] == hash.digest.0 && self.tags[way] & !1 == tag(hash) && self.locations[way].0 != 0
        })
    }

    fn promote(&mut self, way: usize) {
        self.digests[..=way].rotate_right(1);
        self.locations[..=way].rotate_right(1);
        self.tags[..=way].rotate_right(1);
    }
}

fn tag(hash: PageHash) -> u32 {
    (hash.extension >> 32) as u32 & !1
}

pub(crate) struct DedupIndex {
    sets: Vec<Set>,
}

impl DedupIndex {
    /// An index with room for a few generations of `pages` pages.
    pub fn new(pages: u64) -> Self {
        let sets = usize::try_from(pages / 4).unwrap_or(MAX_SETS).clamp(MIN_SETS, MAX_SETS);
        DedupIndex { sets: vec![Set::default(); sets.next_power_of_two()] }
    }

    #[expect(clippy::cast_possible_truncation, reason = "the low bits select the set")]
    fn set(&mut self, hash: PageHash) -> &mut Set {
        let mask = self.sets.len() - 1;
        &mut self.sets[hash.extension as usize & mask]
    }

    pub fn get(&mut self, hash: PageHash) -> Option<Known> {
        let set = self.set(hash);
        set.promote(set.find(hash)?);
        Some(Known { location: set.locations[0], on_disk: set.tags[0] & 1 != 0 })
    }

    pub fn insert(&mut self, hash: PageHash, known: Known) {
        let set = self.set(hash);
        set.promote(set.find(hash).unwrap_or(WAYS - 1));
        set.digests[0] = hash.digest.0;
        set.locations[0] = known.location;
        set.tags[0] = tag(hash) | u32::from(known.on_disk);
    }

    /// Forgets the locations that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(Location) -> bool) {
        for location in self.sets.iter_mut().flat_map(|set| &mut set.locations).filter(|location| !keep(**location)) {
            *location = Location::default();
        }
    }
}
