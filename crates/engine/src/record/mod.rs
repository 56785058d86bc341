//! The recorder: boots or restores a guest, and takes a checkpoint at every interval.

mod choices;
mod console;
mod control;
mod cutter;
mod input;
mod keeper;
mod live;
mod marks;
mod options;
mod requests;
mod restore;
mod saver;
mod session;
mod setup;
mod start;
mod watch;

pub(crate) use console::Lines;
pub use control::{Checkpointing, RecorderStatus, Request, control};
pub(crate) use live::serial_ports;
pub use options::{CheckpointGuest, CommandGuest, DiskGuest, GuestSource, Interval, Mode, RecordOptions};
pub use restore::{RestoreOptions, Restored, restore};
pub(crate) use session::{Follower, Recorder};
pub(crate) use watch::Watch;

use crate::pace::Pace;
use crate::{Context, Result, Run};

/// The first serial port: the command's output, or a disk guest's console.
const CONSOLE_LOG: &str = "console.log";
/// The second: a command guest's kernel console.
const KERNEL_LOG: &str = "kernel.log";

/// Records a guest until it ends, its duration is over or the user interrupts.
///
/// After a failure the checkpoints stored so far remain; if there are none, neither does the directory.
pub fn record(options: RecordOptions, context: &Context) -> Result<Run> {
    let recorder = Recorder::start(options, context)?;
    let run = recorder.run()?;
    let pace = &Pace::new(crate::simulate::processors());
    recorder.record(&Follower { pace, stored: &|_| {}, needs: &context.needs })?;
    Ok(run)
}
