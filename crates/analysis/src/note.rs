//! What the simulator's plugin adds to a [`Batch`](crate::event::Batch), where QEMU itself reports nothing.

use std::borrow::Cow;

use crate::event::Access;

/// Something that an instruction did after its accesses. A batch's notes are in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note {
    /// The instruction, counted from the start of the batch.
    pub instruction: u32,
    /// What it did.
    pub deed: Deed,
}

/// The kinds of [`Note`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deed {
    /// One of its accesses reached into the next page, and this is the part there. Its `instruction` is not set.
    NextPage(Access),
    /// It prefetched the line at this physical address.
    Prefetch(u64),
    /// It flushed the line at this physical address.
    Flush(u64),
    /// It called a function, with the stack pointer at this value before the call.
    Call(u64),
    /// It returned from one, with the stack pointer at this value afterwards.
    Return(u64),
}

/// The accesses of a batch, and among them their parts in further pages as accesses of their own.
pub fn with_next_pages<'a>(accesses: &'a [Access], notes: &[Note]) -> Cow<'a, [Access]> {
    let mut all = Cow::Borrowed(accesses);
    for &Note { instruction, deed } in notes {
        if let Deed::NextPage(part) = deed {
            let position = all.partition_point(|access| access.instruction <= instruction);
            all.to_mut().insert(position, Access { instruction, ..part });
        }
    }
    all
}

/// Takes the items that belong to instructions before `end` off the front of a batch's accesses or notes.
pub(crate) fn take_before<'a, T>(items: &mut &'a [T], end: u32, instruction: impl Fn(&T) -> u32) -> &'a [T] {
    let (before, rest) = items.split_at(items.partition_point(|item| instruction(item) < end));
    *items = rest;
    before
}
