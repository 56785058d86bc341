//! Records as a ChampSim trace.

mod aarch64;
mod riscv64;
mod shape;
mod x86_64;

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use simuboost_analysis::Arch;
use simuboost_analysis::event::Instruction;
use simuboost_analysis::trace::{DataAccess, Record};

use self::shape::{Flow, Shape};

const LINE_BYTES: u64 = 64;

/// An instruction whose accesses and successor are still to come.
struct Pending {
    pc: u64,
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

    fn to_bytes(&self, next_pc: Option<u64>) -> [u8; 64] {
        let taken = match self.shape.flow {
            Flow::Next => false,
            Flow::Conditional(distance) => next_pc == Some(self.pc.wrapping_add(distance)),
            _ => true,
        };
        let mut bytes = [0; 64];
        bytes[..8].copy_from_slice(&self.pc.to_le_bytes());
        (bytes[8], bytes[9]) = ((self.shape.flow != Flow::Next).into(), taken.into());
        bytes[10..12].copy_from_slice(&self.shape.written);
        bytes[12..16].copy_from_slice(&self.shape.read);
        for (field, address) in bytes[16..].chunks_exact_mut(8).zip(self.stores.iter().chain(&self.loads)) {
            field.copy_from_slice(&address.to_le_bytes());
        }
        bytes
    }
}

pub(crate) struct Writer<W> {
    out: W,
    arch: Arch,
    /// Instructions from this index on only settle the branch before them.
    end: u64,
    shapes: FxHashMap<([u8; 15], u8), Shape>,
    pending: Option<Pending>,
    written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, arch: Arch, end: u64) -> Self {
        Self { out, arch, end, shapes: FxHashMap::default(), pending: None, written: 0 }
    }

    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        if let Some(access) = &record.access {
            self.pending.iter_mut().for_each(|pending| pending.add(access));
            return Ok(());
        }
        let instruction @ Instruction { pc, len, encoding, .. } = record.instruction;
        self.write_pending(Some(pc))?;
        if record.index < self.end {
            let shape =
                *self.shapes.entry((encoding, len)).or_insert_with(|| Shape::of(self.arch, instruction.bytes()));
            self.pending = Some(Pending { pc, shape, stores: [0; 2], loads: [0; 4] });
        }
        Ok(())
    }

    fn write_pending(&mut self, next_pc: Option<u64>) -> io::Result<()> {
        let Some(pending) = self.pending.take() else { return Ok(()) };
        self.written += 1;
        self.out.write_all(&pending.to_bytes(next_pc))
    }

    /// Returns the number of instructions written.
    pub fn finish(mut self) -> io::Result<u64> {
        self.write_pending(None)?;
        Ok(self.written)
    }
}
