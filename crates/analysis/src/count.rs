//! `count`: instructions, loads and stores, in user and kernel code.
//!
//! QEMU reports that an instruction starts, but not whether it completes. A start is taken not to retire if execution
//! goes on elsewhere than after it, and it either lacks its access or is a `rep`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use simuboost_decode::Completion;

use crate::curve::Slicer;
use crate::event::{Access, Batch, Block, BlockId, Instruction, PAGE_SIZE};
use crate::figures;
use crate::registry::Kind;
use crate::results::{CountResult, Counts};
use crate::{Analysis, Arch, Curve, CurvePoint, Error, GuestImage, Merge, Needs, Observer, Place, Setting};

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

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(Counter {
            place,
            setting,
            outlines: Vec::new(),
            doubts: vec![None; setting.cpus as usize],
            figures: Figures::default(),
            slicer: Slicer::default(),
            sliced: [0; 2],
        }))
    }

    fn merge(&self, _: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(Sum::default()))
    }
}

/// A start that retires only if the instruction at `next_pc` follows it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Doubt {
    next_pc: u64,
    kernel: bool,
}

/// What an interval leaves for the merge.
#[derive(Default, Serialize, Deserialize)]
struct Figures {
    /// Of user code, then of kernel code.
    counts: [Counts; 2],
    /// Its first instruction, which settles the doubt that the interval before has left.
    first_pc: Option<u64>,
    last_doubt: Option<Doubt>,
    /// Each point counts the kernel's instructions.
    curve: Curve,
}

/// What is looked up about a block each time that it runs.
struct Outline {
    pc: u64,
    kernel: bool,
    length: usize,
    /// That of its last instruction, and the address after it.
    ending: (Completion, u64),
}

fn ending(arch: Arch, instruction: &Instruction) -> (Completion, u64) {
    (Completion::of(arch, instruction.bytes()), instruction.pc.wrapping_add(instruction.len.into()))
}

struct Counter {
    place: Place,
    setting: Setting,
    outlines: Vec<Outline>,
    /// By vCPU, about its latest instruction.
    doubts: Vec<Option<Doubt>>,
    figures: Figures,
    slicer: Slicer,
    /// The instructions that the curve covers, by privilege.
    sliced: [u64; 2],
}

impl Counter {
    fn count_instructions(&mut self, batch: &Batch) {
        let counts = &mut self.figures.counts;
        let doubt = &mut self.doubts[batch.cpu as usize];
        let mut accesses = batch.accesses;
        let mut end = 0;
        for &step in batch.steps {
            let outline = &self.outlines[step.block.index()];
            if let Some(earlier) = doubt.take().filter(|earlier| earlier.next_pc == outline.pc) {
                counts[usize::from(earlier.kernel)].retired += 1;
            }
            end += step.executed;
            let executed = step.executed as usize;
            let (completion, next_pc) = if executed == outline.length {
                outline.ending
            } else {
                ending(self.setting.arch, &batch.executed(step)[executed - 1])
            };
            let has_completed = has_completed(completion, &mut accesses, end - 1);
            let own = &mut counts[usize::from(outline.kernel)];
            own.instructions += u64::from(step.executed);
            own.retired += u64::from(step.executed - 1) + u64::from(has_completed);
            *doubt = (!has_completed).then_some(Doubt { next_pc, kernel: outline.kernel });
        }
    }

    fn count_accesses(&mut self, accesses: &[Access]) {
        let (mut stores, mut kernel, mut kernel_stores) = (0, 0, 0);
        for access in accesses {
            stores += u64::from(access.store);
            kernel += u64::from(access.kernel);
            kernel_stores += u64::from(access.store & access.kernel);
        }
        let [in_user, in_kernel] = &mut self.figures.counts;
        in_kernel.stores += kernel_stores;
        in_kernel.loads += kernel - kernel_stores;
        in_user.stores += stores - kernel_stores;
        in_user.loads += accesses.len() as u64 - kernel - (stores - kernel_stores);
    }

    fn end_slice(&mut self) {
        let now = self.figures.counts.map(|counts| counts.instructions);
        let [user, kernel] = [0, 1].map(|privilege| now[privilege] - self.sliced[privilege]);
        self.figures.curve.push(CurvePoint { instructions: user + kernel, counts: vec![kernel] });
        self.sliced = now;
    }
}

/// Whether the accesses show that an instruction has completed. This may drop those of earlier instructions.
#[inline]
fn has_completed(completion: Completion, accesses: &mut &[Access], instruction: u32) -> bool {
    let needs_store = match completion {
        Completion::Always => return true,
        Completion::Never => return false,
        Completion::Access => false,
        Completion::Store => true,
    };
    *accesses = &accesses[accesses.iter().take_while(|access| access.instruction < instruction).count()..];
    accesses.iter().take_while(|access| access.instruction == instruction).any(|access| access.store || !needs_store)
}

impl Observer for Counter {
    fn block(&mut self, _: BlockId, block: &Block, _: Option<&[u8; PAGE_SIZE]>) {
        let length = block.instructions.len();
        let ending = ending(self.setting.arch, &block.instructions[length - 1]);
        self.outlines.push(Outline { pc: block.instructions[0].pc, kernel: block.is_kernel(), length, ending });
    }

    fn batch(&mut self, batch: &Batch) -> Result<(), Error> {
        let first_pc = batch.steps.first().map(|step| self.outlines[step.block.index()].pc);
        self.figures.first_pc = self.figures.first_pc.or(first_pc);
        self.count_instructions(batch);
        self.count_accesses(batch.accesses);
        if self.slicer.ends_at(self.figures.counts.iter().map(|counts| counts.instructions).sum()) {
            self.end_slice();
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        self.end_slice();
        self.figures.last_doubt = self.doubts[0].filter(|_| !self.setting.stands_alone);
        figures::write(&self.place.file("json"), &self.figures)
    }
}

#[derive(Default)]
struct Sum {
    total: CountResult,
    doubt: Option<Doubt>,
    curve: Curve,
}

impl Merge for Sum {
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error> {
        let Figures { mut counts, first_pc, last_doubt, curve } = figures::read(&interval.file("json"))?;
        if let Some(first_pc) = first_pc {
            let earlier = std::mem::replace(&mut self.doubt, last_doubt);
            if let Some(earlier) = earlier.filter(|earlier| earlier.next_pc == first_pc) {
                counts[usize::from(earlier.kernel)] += Counts { retired: 1, ..Counts::default() };
            }
        }
        let [user, kernel] = counts;
        let mut own = CountResult { all: user, user, kernel };
        own.all += kernel;
        self.total += own;
        curve.points.into_iter().for_each(|point| self.curve.push(point));
        Ok(json!(own))
    }

    fn curve(&self) -> Option<Curve> {
        Some(self.curve.clone())
    }

    fn finish(self: Box<Self>, _: &Arc<dyn GuestImage>) -> Result<Value, Error> {
        Ok(json!(self.total))
    }
}
