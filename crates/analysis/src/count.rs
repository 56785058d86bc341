//! `count`: instructions, loads and stores, in user and kernel code.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::figures::{self, grouped, percent};
use crate::registry::Kind;
use crate::{Analysis, Error, GuestImage, Merge, Needs, Observer, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "count",
    help: "Instructions, loads and stores, user and kernel",
    repeatable: false,
    parse: |_| Ok(Arc::new(Count)),
    summary,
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
        Ok(Box::new(Counts::default()))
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
    fn to_json(&self) -> Value {
        let Counts { instructions, loads, stores } = self;
        let part = |i: usize| json!({"instructions": instructions[i], "loads": loads[i], "stores": stores[i]});
        let sum = |[user, kernel]: &[u64; 2]| user.saturating_add(*kernel);
        json!({
            "instructions": sum(instructions), "loads": sum(loads), "stores": sum(stores),
            "user": part(0), "kernel": part(1),
        })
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

impl Merge for Counts {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let own: Counts = figures::read(&interval.file("json"))?;
        let totals = [&mut self.instructions, &mut self.loads, &mut self.stores].into_iter().flatten();
        for (total, part) in totals.zip([own.instructions, own.loads, own.stores].into_iter().flatten()) {
            *total = total.saturating_add(part);
        }
        Ok(own.to_json())
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        Ok(self.to_json())
    }
}

fn summary(results: &Value) -> String {
    let line = |name: &str| {
        let [all, kernel] = [&results[name], &results["kernel"][name]].map(|figure| figure.as_u64().unwrap_or(0));
        format!("{name:<13}{:>18}  {:5.1}% kernel\n", grouped(all), percent(kernel, all))
    };
    ["instructions", "loads", "stores"].map(line).concat()
}
