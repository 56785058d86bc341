//! Reads a guest's Linux from outside: its threads, processes, files and system calls.
//!
//! The layouts say where one booted kernel keeps all that. They come from its own symbols and types, which
//! `simuboost-symbols` finds in RAM. Nothing here knows QEMU. The guest is untrusted, so every walk through its memory
//! is bounded.

#![forbid(unsafe_code)]

mod calls;
mod events;
mod files;
mod memory;
mod processes;
pub mod signatures;
mod socket_address;
mod threads;
mod tracker;

pub use calls::Call;
pub use events::{Execution, Happening, KernelEvent};
pub use files::FileMembers;
pub use memory::{AddressSpace, PAGE_BYTES, PhysicalMemory, WORD_BYTES};
pub use processes::{Process, ProcessKey, ProcessLayout, ProcessMembers, Processes, Thread, ThreadKey};
pub use threads::{Entry, Hooks, Layout, Linux, TaskAddress, TaskMembers};
pub use tracker::{Hook, Tracker};
