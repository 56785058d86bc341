//! The recorder: boots the guest under QEMU's record/replay and takes a checkpoint at every interval.

mod console;
mod cutter;
mod input;
mod keeper;
mod options;
mod saver;
mod session;
mod setup;
mod start;
mod watch;

pub use options::{CommandGuest, DiskGuest, GuestSource, Interval, RecordOptions};
pub(crate) use session::{Follower, Recorder};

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
    recorder.record(&Follower { pace, stored: &|_| {}, needs: &u32::MAX.into() })?;
    Ok(run)
}
