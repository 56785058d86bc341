//! Live guests: boots or restores a machine or a group, and takes a checkpoint at every interval.
//!
//! A single machine is a group of one. `setup` creates the run. `recorder` is the recording loop, which gives its orders
//! through the `coordinator`. Each `machine` carries them out on a thread of its own, on this `host` or another, and
//! sends its checkpoints in pieces to the `saver`. [`restore`] uses the same coordinator, without the loop and the saver.
#![forbid(unsafe_code)]

mod cached_boot;
mod candidate;
mod choices;
mod console;
mod continuing;
mod control;
mod coordinator;
mod deprecated;
mod diagnosis;
mod files;
mod host;
mod machine;
mod message;
mod network;
mod options;
mod pruning;
mod recorder;
mod requests;
mod restore;
mod saver;
mod schedule;
mod setup;
mod task;
mod thread;

pub use control::{Checkpointing, RecorderStatus, Request, control};
pub use files::files_at;
pub use host::{Host, Hosts, Link};
pub use message::{Message, MessageSink};
pub use options::*;
pub use pruning::Pruning;
pub use recorder::{Follower, Recorder};
pub use restore::{RestoreOptions, Restored, RestoredMachine, restore};
pub use simuboost_guest::OutputKind;
pub use task::Task;

use simuboost_run::{Context, IntervalAdvisor, Result, Run};

/// How soon output, the guest's signals and the user's requests are noticed.
const TICK: std::time::Duration = std::time::Duration::from_millis(5);

/// Records a guest or a group until it ends, its duration is over or the user interrupts.
///
/// After a failure the checkpoints stored so far remain; if there are none, neither does the directory.
pub fn record(options: RecordOptions, context: &Context) -> Result<Run> {
    let recorder = Recorder::start(options, context)?;
    let run = recorder.run.clone();
    let advisor = &IntervalAdvisor::new(simuboost_run::processors());
    recorder.record(&Follower { advisor, stored: &|_| {} })?;
    Ok(run)
}
