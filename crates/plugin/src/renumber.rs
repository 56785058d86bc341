//! Numbers blocks anew for an interval that starts in a QEMU with translated code.
//!
//! The stream goes on with the ids of earlier intervals. An observer expects ids from zero, and should not pay for all the
//! code that ever ran. So it is told of each block when that first runs in its interval.

use simuboost_analysis::event::{Batch, Block, BlockId, Step};
use simuboost_analysis::note::Note;
use simuboost_analysis::{Error, Observer};
use simuboost_linux::KernelEvent;

const UNKNOWN: BlockId = BlockId(u32::MAX);

/// Stands between the stream and an observer.
pub struct Renumbered<O> {
    observer: Box<O>,
    /// For each of the stream's ids, the observer's.
    ids: Vec<BlockId>,
    /// The blocks that the observer knows.
    blocks: Vec<Block>,
    steps: Vec<Step>,
}

impl<O: Observer> Renumbered<O> {
    pub fn new(observer: O) -> Self {
        Self { observer: Box::new(observer), ids: Vec::new(), blocks: Vec::new(), steps: Vec::new() }
    }

    #[cold]
    fn announce(&mut self, block: &Block) -> BlockId {
        let id = BlockId(u32::try_from(self.blocks.len()).expect("the stream has an id for each"));
        self.observer.block(id, block, None);
        self.blocks.push(block.clone());
        id
    }
}

impl<O: Observer> Observer for Renumbered<O> {
    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.batch_with_notes(batch, &[])
    }

    fn batch_with_notes(&mut self, batch: &Batch, notes: &[Note]) -> Result<(), Error> {
        self.ids.resize(batch.blocks.len(), UNKNOWN);
        let mut steps = std::mem::take(&mut self.steps);
        steps.clear();
        steps.extend(batch.steps.iter().map(|step| {
            let index = step.block.index();
            if self.ids[index] == UNKNOWN {
                self.ids[index] = self.announce(&batch.blocks[index]);
            }
            Step { block: self.ids[index], ..*step }
        }));
        self.steps = steps;
        self.observer.batch_with_notes(&Batch { blocks: &self.blocks, steps: &self.steps, ..*batch }, notes)
    }

    fn kernel_event(&mut self, event: &KernelEvent) -> Result<(), Error> {
        self.observer.kernel_event(event)
    }

    fn finish(self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        self.observer.finish(&self.blocks)
    }
}
