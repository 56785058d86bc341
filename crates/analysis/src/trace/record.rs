//! What a trace holds.

use crate::event::Instruction;

/// A load or a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataAccess {
    /// Virtual address.
    pub vaddr: u64,
    /// Guest-physical address of the first byte.
    pub paddr: u64,
    /// Bytes moved.
    pub size: u8,
    /// A store rather than a load.
    pub store: bool,
    /// To a device rather than to memory.
    pub io: bool,
    /// The data as a little-endian number, in a trace that has values.
    pub value: Option<u128>,
}

/// The execution of an instruction, or one of the accesses that it then makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// How many instructions ran before this one on all vCPUs, whether or not a filter kept them.
    pub index: u64,
    /// The vCPU that ran it.
    pub cpu: u32,
    /// The instruction.
    pub instruction: Instruction,
    /// The access, or `None` in the instruction's own record.
    pub access: Option<DataAccess>,
}
