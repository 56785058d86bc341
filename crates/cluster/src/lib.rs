//! Simulations and groups of machines on a Slurm cluster, and runs that live in a central store. `docs/cluster.md` is the manual.
//!
//! The process that simulates is the *producer*. It submits jobs, each of which is a *node* with some workers. Nodes
//! call the producer for intervals and return their files. Checkpoints reach them by multicast, by pulling from the
//! producer, or from a central store, and wait in a cache that a node's workers share.
#![forbid(unsafe_code)]

mod central;
mod hosts;
mod net;
mod node;
mod options;
mod producer;
mod protocol;
mod slurm;
mod supply;
mod ticket;

pub use central::{Copied, Location, Source, Upload};
pub use node::serve;
pub use options::{ClusterOptions, MulticastOptions, SlurmOptions, Transport};
pub use slurm::Slurm;

use simuboost_engine::Error;
use std::fmt::Display;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says in an error what could not be done, and keeps its kind.
fn cannot<E: Into<io::Error>>(action: impl Display) -> impl FnOnce(E) -> io::Error {
    move |cause| {
        let cause = cause.into();
        io::Error::new(cause.kind(), format!("cannot {action}: {cause}"))
    }
}

/// An error that no retry mends.
fn fatal(error: impl Display) -> Error {
    Error::Run(error.to_string())
}

/// A size or an offset within a buffer.
fn in_memory(bytes: u64) -> usize {
    usize::try_from(bytes).expect("hosts have 64-bit addresses")
}
