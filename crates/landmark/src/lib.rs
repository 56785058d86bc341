//! Finds where a simulated interval of a fast recording has to end, so that the next one continues it.
//!
//! A fast recording has no replay log, so a simulation from checkpoint k takes its interrupts at other instructions
//! and never reaches checkpoint k+1 exactly. But interrupts do not change what a program computes. Each thread
//! therefore passes through the user-mode state that checkpoint k+1 holds for it, which is its *landmark*.
//!
//! Joining takes three steps:
//!
//! 1. The supervisor compares the two checkpoints and makes a [`Plan`], with a landmark for each thread that moved.
//! 2. In a first pass without analyses, a [`Search`] looks for the moment that is nearest to each landmark. Its
//!    [`Findings`] give each thread its share of the interval, as a number of user instructions.
//! 3. In the pass with analyses, a [`Selection`] hides whatever a thread does outside its share.
//!
//! Nothing here knows QEMU. The guest is untrusted, so every walk through its memory is bounded.

#![forbid(unsafe_code)]

mod budget;
pub mod files;
mod landmark;
mod matcher;
mod plan;
mod search;
mod selection;
mod shares;
mod stream_position;
mod witnesses;

pub use plan::{Limits, Plan, Snapshot};
pub use search::{Findings, Search};
pub use selection::{Progress, Selection};
pub use shares::Shares;
