//! What a [`Tracker`](crate::Tracker) sees the kernel do.

use serde::{Deserialize, Serialize};

use crate::{Call, Thread};

/// One thing that has happened to the running thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelEvent {
    /// The instructions before it.
    pub instruction: u64,
    /// The vCPU.
    pub cpu: u32,
    /// The id of the thread.
    pub tid: u64,
    /// Whether it lies in a part of a joined interval that belongs to a neighbour.
    pub is_hidden: bool,
    /// What it is.
    pub what: Happening,
}

/// The kinds of [`KernelEvent`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Happening {
    /// It runs from now on.
    Running(Thread),
    /// It seems to be running at the start of an interval that continues the one before. A checkpoint can fall inside a
    /// switch or an `execve`, so what the interval before has seen last is more reliable.
    Continuing(Thread),
    /// It has created this thread or process.
    Created(Thread),
    /// It has loaded a program.
    Executed(Box<Execution>),
    /// It has made a system call.
    Called(Call),
    /// It has finished the call that it was in, if any.
    Returned {
        /// The result, or a negated error number. There is none if the call will be made again after a signal.
        result: Option<i64>,
        /// The call as it looks now that the kernel has read and written its buffers, if that tells anything.
        call: Option<Call>,
    },
    /// It has got a signal that ends its process with a core dump.
    Crashed {
        /// The signal's number.
        signal: u64,
        /// The instruction that it was at.
        pc: u64,
        /// The address of the fault, if a fault caused the signal.
        address: Option<u64>,
    },
    /// It has begun to exit.
    Exited {
        /// If it was the last thread of its process: the status, as `wait` gives it.
        status: Option<u64>,
    },
}

/// A program that is about to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execution {
    /// The thread, with the new program.
    pub thread: Thread,
    /// The pid of its parent.
    pub parent: u64,
    /// The program's arguments, from its own name on.
    pub arguments: Vec<String>,
    /// What the kernel tells the program about itself, such as where it is loaded.
    pub auxiliary_vector: Vec<[u64; 2]>,
}
