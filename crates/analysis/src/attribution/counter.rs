//! The observer's half of an attribution: it counts instructions and an analysis's misses by site.

use rustc_hash::FxHashMap;
use simuboost_linux::KernelEvent;

use super::{OwnerId, Owners, Request, Runs, Spot};
use crate::event::{Batch, Block, BlockId};
use crate::packed::{FrameWriter, Stream};
use crate::{Arch, Error, Place, Setting};

pub(super) const EXTENSION: &str = "sites";

/// An instruction of one interval, as one of its owners ran it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub owner: OwnerId,
    pub spot: Spot,
}

impl Site {
    pub fn to_words(self) -> [u64; 2] {
        [self.owner.into(), self.spot.to_word()]
    }

    pub fn of_words([owner, spot]: [u64; 2]) -> Self {
        Self { owner: owner.try_into().unwrap_or(OwnerId::MAX), spot: Spot::of_word(spot) }
    }
}

pub(crate) struct SiteCounter {
    place: Place,
    arch: Arch,
    owners: Owners,
    runs: Runs,
    /// By site and column.
    misses: FxHashMap<(Site, u8), u64>,
    /// That of the current batch.
    owner: OwnerId,
    /// Each of its steps, with the number of the step's first instruction.
    steps: Vec<(u32, BlockId)>,
}

impl SiteCounter {
    pub fn new(request: &Request, place: &Place, setting: Setting) -> Self {
        Self {
            place: place.clone(),
            arch: setting.arch,
            owners: Owners::new(setting, request.extras().threads),
            runs: Runs::default(),
            misses: FxHashMap::default(),
            owner: 0,
            steps: Vec::new(),
        }
    }

    /// Makes room for the next block.
    pub fn announce(&mut self) {
        self.runs.announce();
    }

    pub fn kernel_event(&mut self, event: &KernelEvent) {
        self.owners.kernel_event(event);
    }

    /// Counts the instructions of a batch, which becomes the current one.
    pub fn begin(&mut self, batch: &Batch) {
        self.owner = self.owners.of(batch);
        self.steps.clear();
        let mut next = 0;
        self.steps.extend(batch.steps.iter().map(|&step| {
            self.runs.add(self.owner, step);
            next += step.executed;
            (next - step.executed, step.block)
        }));
    }

    /// The site of an instruction of the current batch, by its number.
    #[inline]
    pub fn site(&self, instruction: u32) -> Site {
        let (first, block) = self.steps[self.steps.partition_point(|&(first, _)| first <= instruction) - 1];
        self.site_at(Spot { block, position: instruction - first })
    }

    /// The same by its spot.
    #[inline]
    pub fn site_at(&self, spot: Spot) -> Site {
        Site { owner: self.owner, spot }
    }

    #[inline]
    pub fn count(&mut self, site: Site, column: u8) {
        *self.misses.entry((site, column)).or_default() += 1;
    }

    /// Writes one frame: the runs, and then each count of misses.
    pub fn finish(mut self, blocks: &[Block]) -> Result<(), Error> {
        let mut stream = Stream::default();
        self.runs.drain_into(&mut stream);
        for ((site, column), count) in self.misses {
            site.to_words().into_iter().chain([column.into(), count]).for_each(|word| stream.put(word));
        }
        let mut file = FrameWriter::create(self.place.file(EXTENSION), 1)?;
        file.write(&mut stream)?;
        file.finish()?;
        self.runs.write_code(&self.place, self.arch, blocks, &self.owners.finish())
    }
}
