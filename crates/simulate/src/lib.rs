//! Simulates the intervals of a run in parallel, and merges their results in order.
//!
//! [`simulate`] works on a recorded run, and [`LiveSimulation`] on one that is being recorded. For each machine, both
//! put the same parts together in `machine`:
//!
//! ```text
//! spans ─► scheduler ─► executor ─► order ─► merger ─► Simulation
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `scheduler` | Hands spans to workers, retries those that fail, and reuses those of an unfinished simulation |
//! | `executor` | The trait for one attempt at a span. `replay`, `joined`, `estimate` and `remote` implement it |
//! | `local` | Chooses the executor for this host |
//! | `kernel`, `pipe` | Tell an attempt where the guest's kernel keeps its processes; hand its trace on afterwards |
//! | `order` | Puts the reports back in order, and steps over a bad checkpoint |
//! | `merger` | Adds the intervals' files up to the results |
//! | `results`, `checksums` | The directory in which all that is kept |
#![forbid(unsafe_code)]

mod checksums;
mod control;
pub mod deprecated;
mod estimate;
mod executor;
mod free_run;
mod group;
mod instruments;
mod interval;
mod joined;
mod kernel;
mod launcher;
mod live;
mod local;
mod log_follower;
mod machine;
mod merge_command;
mod merger;
mod options;
mod order;
mod pipe;
mod queue;
mod ram_changes;
mod recorded;
mod remote;
mod replay;
mod results;
mod sampling;
mod scheduler;
mod standalone;
mod tools;
mod verification;

pub use executor::Replayed;
pub use live::LiveSimulation;
pub use options::WorkerProvider;
pub use options::{Pieces, SimulateOptions};
pub use pipe::{Pipe, PipeTarget};
pub use recorded::simulate;
pub use remote::RemoteWorkers;
pub use sampling::Sampling;
pub use simuboost_model::{Distance, IntervalReport, MachineResults, Simulation};
pub use standalone::StandaloneWorker;
pub use tools::Tools;
