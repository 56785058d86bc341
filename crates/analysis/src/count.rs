//! `count`: instructions, loads and stores, in user and kernel code.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::figures;
use crate::registry::Kind;
use crate::results::{self, CountResult};
use crate::{Analysis, Error, GuestImage, Merge, Needs, Observer, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "count",
    help: "Instructions, loads and stores, user and kernel",
    repeatable: false,
    parse: |_| Ok(Arc::new(Count)),
};

struct Count;

impl Analysis for Count {
    fn needs(&self) -> Needs {
        Needs { accesses: true, ..Needs::default() }
    }

    fn observer(&self, place: Place, _: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(Counter { place, kernel_blocks: Vec::new(), counts: Counts::default() }))
    }

    fn merge(&self, _: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(CountResult::default()))
    }
}

/// Each figure for user code, then for kernel code.
#[derive(Default, Serialize, Deserialize)]
struct Counts {
    instructions: [u64; 2],
    loads: [u64; 2],
    stores: [u64; 2],
}

impl Counts {
    fn result(&self) -> CountResult {
        let [user, kernel] = [0, 1].map(|privilege| results::Counts {
            instructions: self.instructions[privilege],
            loads: self.loads[privilege],
            stores: self.stores[privilege],
        });
        let mut all = user;
        all += kernel;
        CountResult { all, user, kernel }
    }
}

struct Counter {
    place: Place,
    kernel_blocks: Vec<bool>,
    counts: Counts,
}

impl Observer for Counter {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        self.kernel_blocks.push(block.is_kernel());
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        let in_kernel = |step: &crate::event::Step| step.executed * u32::from(self.kernel_blocks[step.block.index()]);
        let kernel_instructions: u32 = batch.steps.iter().map(in_kernel).sum();
        let (mut stores, mut kernel, mut kernel_stores) = (0, 0, 0);
        for access in batch.accesses {
            stores += u64::from(access.store);
            kernel += u64::from(access.kernel);
            kernel_stores += u64::from(access.store & access.kernel);
        }
        let add = |[user, kernel]: &mut [u64; 2], all: u64, in_kernel: u64| {
            *user += all - in_kernel;
            *kernel += in_kernel;
        };
        add(&mut self.counts.instructions, batch.instructions.into(), kernel_instructions.into());
        add(&mut self.counts.loads, batch.accesses.len() as u64 - stores, kernel - kernel_stores);
        add(&mut self.counts.stores, stores, kernel_stores);
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        figures::write(&self.place.file("json"), &self.counts)
    }
}

impl Merge for CountResult {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let own = figures::read::<Counts>(&interval.file("json"))?.result();
        *self += own;
        Ok(json!(own))
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        Ok(json!(self))
    }
}
