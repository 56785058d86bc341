//! Which instructions belong to an interval, thread by thread: what a search hands to a selection.

use serde::{Deserialize, Serialize};

use simuboost_linux::{Layout, TaskAddress};

/// What an interval consists of. The kernel's own threads belong to it until the last share has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shares {
    /// Without it, each vCPU counts as a thread, and all code as its program.
    pub(crate) layout: Option<Layout>,
    /// Parents come before their children.
    pub(crate) threads: Vec<Share>,
    /// The thread that each vCPU is running at the start.
    pub(crate) running: Vec<Option<TaskAddress>>,
    pub(crate) extent: Extent,
}

/// What ends an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Extent {
    /// The end of the last share.
    Shares,
    /// The supervisor, once the interval's time has passed.
    Time,
    /// The supervisor, once the guest has ended. Every thread that is born until then belongs to the interval.
    GuestEnding,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub origin: Origin,
    /// Whether it starts in a system call that belongs to the interval before.
    pub starts_in_call: bool,
    pub end: End,
}

/// Names a thread in a way that does not depend on how threads are scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Origin {
    /// It exists at the start.
    Task(TaskAddress),
    /// It is a child of the thread at this position in the list, or of the kernel. `number` counts that one's children.
    Child { parent: Option<usize>, number: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    /// It belongs to the interval for as long as it lives.
    Exit,
    /// It ends with this many instructions of its program.
    After(u64),
    /// The same, where the next one is known to be at `pc`.
    Before { instructions: u64, pc: u64 },
    /// The last of this many, at `pc`, makes a system call. It ends when that returns or waits.
    InCall { instructions: u64, pc: u64 },
}

impl End {
    pub fn instructions(self) -> u64 {
        match self {
            Self::Exit => u64::MAX,
            Self::After(instructions) | Self::Before { instructions, .. } | Self::InCall { instructions, .. } => {
                instructions
            }
        }
    }
}

impl Shares {
    /// Whether the plugin ends QEMU by itself, after the last share.
    pub fn end_by_themselves(&self) -> bool {
        self.extent == Extent::Shares
    }

    /// Whether they last until the interval's time has passed.
    pub fn end_with_time(&self) -> bool {
        self.extent == Extent::Time
    }

    /// Whether they last until the guest ends.
    pub fn end_with_guest(&self) -> bool {
        self.extent == Extent::GuestEnding
    }
}
