//! Simulations and groups of machines on a Slurm cluster, and runs that live in a central store.
//!
//! The process that simulates is the *producer*. It submits jobs, each of which is a *node* with some workers. Nodes
//! ask the producer for intervals and return their files. Checkpoints reach them by multicast, by pulling from the
//! producer, or from a central store, and wait in a cache that a node's workers share. `docs/cluster.md` is the manual.
//!
//! Each module uses only those in the rows below it:
//!
//! | Modules | Job |
//! |---|---|
//! | `slurm` | Submits and follows jobs |
//! | `producer`, `host_server`, `node` | The submitting side of a simulation and of a group; the side in a job |
//! | `options`, `file_server`, `copy` | Serves a run's files to nodes; copies and uploads runs |
//! | `source`, `protocol`, `key_file` | Opens a run wherever it lives; what nodes and the producer exchange |
//! | `net` | Encrypted connections and multicast |
//! | `fetch` | Reads packs and the base image piece by piece, through a cache |
//! | `storage`, `layout` | Directories and S3 buckets; the names of a run's files |
#![forbid(unsafe_code)]

mod copy;
mod error;
mod fetch;
mod file_server;
mod host_server;
mod key_file;
mod layout;
mod net;
mod node;
mod options;
mod producer;
mod protocol;
mod slurm;
mod source;
mod storage;
mod threads;

pub use copy::{Copied, Upload};
pub use error::ClusterError;
pub use node::serve;
pub use options::{ClusterOptions, MulticastOptions, SlurmOptions, Transport};
pub use slurm::Slurm;
pub use source::Source;
pub use storage::Location;

/// A size or an offset within a buffer.
fn to_usize(bytes: u64) -> usize {
    usize::try_from(bytes).expect("hosts have 64-bit addresses")
}
