//! What an observer sees of the guest.
//!
//! The sequence of instructions and accesses is the same however a recording is cut. Its grouping into [`Block`]s,
//! [`Step`]s and [`Batch`]es is not: the simulator ends a block at every branch, but also wherever a timer or a cut
//! happens to fall. Results must rest on the sequence alone.
//!
//! An instruction counts each time it starts, so one that faults appears again when the guest retries it, and a
//! `rep` instruction appears once for each iteration. Totals are therefore a little above the simulator's own count,
//! and an interval learns its position in the whole only when it is merged.

/// Bytes in a page.
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;
/// Bits of an address that lie within a page.
pub const PAGE_SHIFT: u32 = 12;

/// A block's position in [`Batch::blocks`]. Dense, counted from zero, and meaningful within one interval only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlockId(pub u32);

impl BlockId {
    /// The id as an index into a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One translated instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// Virtual address.
    pub pc: u64,
    /// Guest-physical address of the first byte. For code outside RAM, such as firmware, it equals `pc`.
    pub paddr: u64,
    /// Length in bytes, at most 15.
    pub len: u8,
    /// The encoding, padded with zeros.
    pub encoding: [u8; 15],
}

impl Instruction {
    /// The encoding.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.encoding[..usize::from(self.len)]
    }

    /// Whether this is kernel code: code in the upper half of the address space, or firmware that serves it.
    #[inline]
    pub fn is_kernel(&self) -> bool {
        simuboost_arch::is_kernel(self.pc, self.paddr)
    }
}

/// Instructions at consecutive addresses, all starting in one page. Only the last can be a branch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    /// Never empty.
    pub instructions: Box<[Instruction]>,
}

impl Block {
    /// Whether this is kernel code.
    #[inline]
    pub fn is_kernel(&self) -> bool {
        self.instructions[0].is_kernel()
    }
}

/// One execution of a block, or of its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The block.
    pub block: BlockId,
    /// How many of its instructions ran, from the first on. At least one.
    pub executed: u32,
}

/// One load or store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Virtual address.
    pub vaddr: u64,
    /// Guest-physical address of the first byte; zero unless [`Needs::physical`](crate::Needs::physical) is set.
    pub paddr: u64,
    /// The instruction that made it, counted from the start of the batch.
    pub instruction: u32,
    /// Size in bytes: 1, 2, 4, 8 or 16, or 64 for an instruction that clears a block.
    pub size: u8,
    /// A store rather than a load.
    pub store: bool,
    /// To a device rather than to memory; false unless [`Needs::physical`](crate::Needs::physical) is set.
    pub io: bool,
    /// Made by kernel code.
    pub kernel: bool,
}

/// A stretch of one vCPU's execution in one address space. An instruction and its accesses are always in the same batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// Every block announced so far, by [`BlockId`].
    pub blocks: &'a [Block],
    /// The vCPU. They take turns, and one can be interrupted anywhere.
    pub cpu: u32,
    /// Instructions of this interval before the batch, on all vCPUs.
    pub first: u64,
    /// Instructions in the batch: the sum of [`Step::executed`].
    pub instructions: u32,
    /// What ran, in order.
    pub steps: &'a [Step],
    /// The loads and stores in order; empty unless [`Needs::accesses`](crate::Needs::accesses) is set.
    pub accesses: &'a [Access],
    /// The value of each access, if [`Needs::values`](crate::Needs::values) is set and the simulator offers values;
    /// otherwise empty.
    pub values: &'a [u128],
    /// The physical address of the page table, if [`Needs::address_space`](crate::Needs::address_space) is set and the
    /// simulator offers registers.
    pub address_space: Option<u64>,
}

impl<'a> Batch<'a> {
    /// The instructions that ran in a step.
    #[inline]
    pub fn executed(&self, step: Step) -> &'a [Instruction] {
        &self.blocks[step.block.index()].instructions[..step.executed as usize]
    }

    /// Calls `visit` for each instruction in order, with its block, its position in the block, and the range of
    /// [`accesses`](Self::accesses) and [`values`](Self::values) that it made.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(BlockId, usize, &'a Instruction, std::ops::Range<usize>)) {
        let (mut number, mut next) = (0, 0);
        for &step in self.steps {
            for (position, instruction) in self.executed(step).iter().enumerate() {
                let start = next;
                while self.accesses.get(next).is_some_and(|access| access.instruction == number) {
                    next += 1;
                }
                visit(step.block, position, instruction, start..next);
                number += 1;
            }
        }
    }
}
