//! Which instructions are branches, and where they went.

use simuboost_decode::{Flow, Shape};

use crate::Arch;
use crate::event::Instruction;

/// The two kinds, as positions in arrays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BranchKind {
    Conditional,
    Indirect,
}

impl BranchKind {
    pub const ALL: [Self; 2] = [Self::Conditional, Self::Indirect];
}

/// A branch whose next instruction is still to come.
#[derive(Clone, Copy)]
pub struct Branch {
    pub kind: BranchKind,
    pub pc: u64,
    /// Where a conditional one leads if it is not taken, and if it is.
    pub successors: [u64; 2],
}

/// What a branch did.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub kind: BranchKind,
    pub pc: u64,
    /// The target of an indirect branch. For a conditional one, 1 if it was taken and otherwise 0.
    pub value: u64,
}

impl Branch {
    pub fn of(arch: Arch, instruction: &Instruction) -> Option<Self> {
        let pc = instruction.pc;
        let (kind, successors) = match Shape::of(arch, instruction.bytes()).flow {
            Flow::Conditional(distance) => (BranchKind::Conditional, [instruction.len.into(), distance]),
            Flow::IndirectJump | Flow::IndirectCall => (BranchKind::Indirect, [0; 2]),
            _ => return None,
        };
        Some(Self { kind, pc, successors: successors.map(|distance| pc.wrapping_add(distance)) })
    }

    /// `None` if an interrupt or a fault has come between the branch and the instruction that it leads to.
    #[inline]
    pub fn outcome(&self, next_pc: u64) -> Option<Outcome> {
        let is_taken = next_pc == self.successors[1];
        let (value, is_known) = match self.kind {
            BranchKind::Conditional => (is_taken.into(), is_taken | (next_pc == self.successors[0])),
            // The kernel is in the upper half of the address space.
            BranchKind::Indirect => (next_pc, (next_pc ^ self.pc).cast_signed() >= 0),
        };
        is_known.then_some(Outcome { kind: self.kind, pc: self.pc, value })
    }
}
