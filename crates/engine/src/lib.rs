//! Records a guest into a run, and simulates the run's intervals in parallel, checking each against the recording.
//!
//! [`record`], [`simulate`] and [`record_and_simulate`] do the work; a [`Run`] lists, verifies and exports it.
//! [`restore`] and [`debug`] step into one, and [`control`] steers one that is being recorded.
//! `examples/misses.rs` is a whole program.
#![forbid(unsafe_code)]

mod context;
mod debug;
pub mod doctor;
mod embedded;
mod error;
mod origin;
mod overlap;
mod pace;
mod record;
mod run;
mod self_test;
mod servant;
mod served_disk;
mod simulate;

pub use context::{Context, Event};
pub use debug::{DebugOptions, Moment, Whereabouts, debug};
pub use embedded::ANALYSES as ANALYSIS_PLUGIN;
pub use error::Error;
pub use overlap::*;
pub use record::*;
pub use run::*;
pub use simuboost_analysis::Analyses;
pub use simuboost_memory::{Activation, RestoreKind, TrackerKind};
pub use simuboost_network::{FrameCounts, Interface, Ipv4Net, Network, check_name as check_host_name};
pub use simuboost_qemu::{Accelerator, Arch, DiskBus, Firmware, Machine, Outside, Plugin};
pub use simuboost_store::CheckpointId;
pub use simulate::*;

/// The result of the engine's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;
