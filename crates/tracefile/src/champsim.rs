//! Records as a ChampSim trace.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use simuboost_analysis::Arch;
use simuboost_analysis::event::Instruction;
use simuboost_analysis::trace::{DataAccess, Record};
use simuboost_decode::{Flow, Shape};

const LINE_BYTES: u64 = 64;
const RECORD_BYTES: usize = 64;
/// Where a record says that its branch is taken.
const TAKEN_AT: usize = 9;
/// An interrupted branch waits for so many instructions to be resumed. After that it counts as not taken.
pub(crate) const LOOKAHEAD: u64 = 2_000_000;

/// An instruction whose accesses and successor are still to come.
struct Pending {
    pc: u64,
    /// The address after it.
    next: u64,
    shape: Shape,
    stores: [u64; 2],
    loads: [u64; 4],
}

impl Pending {
    /// Notes each cache line once, as QEMU splits wide operands and the format has few slots.
    fn add(&mut self, access: &DataAccess) {
        let slots = if access.store { &mut self.stores[..] } else { &mut self.loads[..] };
        let slot = slots.iter_mut().find(|slot| **slot == 0 || **slot / LINE_BYTES == access.vaddr / LINE_BYTES);
        if let Some(slot @ 0) = slot {
            *slot = access.vaddr;
        }
    }

    /// Where a conditional branch leads if it is not taken, and if it is.
    fn successors(&self) -> Option<[u64; 2]> {
        let Flow::Conditional(distance) = self.shape.flow else { return None };
        Some([self.next, self.pc.wrapping_add(distance)])
    }

    fn to_bytes(&self, next_pc: Option<u64>) -> [u8; RECORD_BYTES] {
        let taken = self.successors().map_or(self.shape.flow != Flow::Next, |[_, target]| next_pc == Some(target));
        let mut bytes = [0; RECORD_BYTES];
        bytes[..8].copy_from_slice(&self.pc.to_le_bytes());
        (bytes[8], bytes[TAKEN_AT]) = ((self.shape.flow != Flow::Next).into(), taken.into());
        bytes[10..12].copy_from_slice(&self.shape.written);
        bytes[12..16].copy_from_slice(&self.shape.read);
        for (field, address) in bytes[16..].chunks_exact_mut(8).zip(self.stores.iter().chain(&self.loads)) {
            field.copy_from_slice(&address.to_le_bytes());
        }
        bytes
    }
}

/// A conditional branch that an interrupt has followed. The instruction at which the guest resumes tells where it went.
struct Interrupted {
    successors: [u64; 2],
    /// The number of its record among those written.
    record: u64,
    /// The number of the instruction after it in the trace.
    index: u64,
}

pub(crate) struct Writer<W> {
    out: W,
    arch: Arch,
    /// Instructions from this index on only settle the branches before them.
    end: u64,
    shapes: FxHashMap<([u8; 15], u8), Shape>,
    pending: Option<Pending>,
    /// Whether the latest instruction may have been a return from an interrupt.
    may_resume: bool,
    /// In order.
    interrupted: VecDeque<Interrupted>,
    /// The records from the first of those on.
    held: VecDeque<[u8; RECORD_BYTES]>,
    written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, arch: Arch, end: u64) -> Self {
        Self {
            out,
            arch,
            end,
            shapes: FxHashMap::default(),
            pending: None,
            may_resume: false,
            interrupted: VecDeque::new(),
            held: VecDeque::new(),
            written: 0,
        }
    }

    /// Breaks once it needs no further record.
    pub fn push(&mut self, record: &Record) -> io::Result<ControlFlow<()>> {
        if let Some(access) = &record.access {
            self.pending.iter_mut().for_each(|pending| pending.add(access));
            return Ok(ControlFlow::Continue(()));
        }
        let instruction @ Instruction { pc, len, encoding, .. } = record.instruction;
        if self.may_resume {
            self.resume_at(pc);
        }
        if let Some(pending) = self.pending.take() {
            let successors = pending.successors().filter(|successors| !successors.contains(&pc));
            self.interrupted.extend(successors.map(|successors| Interrupted {
                successors,
                record: self.written,
                index: record.index,
            }));
            self.hold(&pending, Some(pc));
        }
        while self.interrupted.front().is_some_and(|branch| record.index - branch.index >= LOOKAHEAD) {
            self.interrupted.pop_front();
        }
        self.write_settled()?;

        let shape = *self.shapes.entry((encoding, len)).or_insert_with(|| Shape::of(self.arch, instruction.bytes()));
        self.may_resume = shape.flow == Flow::Other;
        if record.index < self.end {
            self.pending =
                Some(Pending { pc, next: pc.wrapping_add(len.into()), shape, stores: [0; 2], loads: [0; 4] });
        }
        Ok(if self.pending.is_none() && self.held.is_empty() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }

    fn resume_at(&mut self, pc: u64) {
        let position = self.interrupted.iter().rposition(|branch| branch.successors.contains(&pc));
        if let Some(branch) = position.and_then(|position| self.interrupted.remove(position)) {
            let position = self.held.len() - self.records_from(&branch);
            self.held[position][TAKEN_AT] = (pc == branch.successors[1]).into();
        }
    }

    /// How many records there are from that of a branch on.
    fn records_from(&self, branch: &Interrupted) -> usize {
        usize::try_from(self.written - branch.record).expect("they are all in memory")
    }

    fn hold(&mut self, pending: &Pending, next_pc: Option<u64>) {
        self.held.push_back(pending.to_bytes(next_pc));
        self.written += 1;
    }

    fn write_settled(&mut self) -> io::Result<()> {
        let settled = self.held.len() - self.interrupted.front().map_or(0, |branch| self.records_from(branch));
        self.held.drain(..settled).try_for_each(|record| self.out.write_all(&record))
    }

    /// Returns the number of instructions written.
    pub fn finish(mut self) -> io::Result<u64> {
        if let Some(pending) = self.pending.take() {
            self.hold(&pending, None);
        }
        self.interrupted.clear();
        self.write_settled()?;
        Ok(self.written)
    }
}
