//! The recorder: boots or restores a guest or a group, and takes a checkpoint at every interval.

#![forbid(unsafe_code)]

mod candidate;
mod cards;
mod choices;
mod command;
mod console;
mod control;
mod cutter;
mod directory;
mod group;
mod input;
mod job;
mod keeper;
mod launch;
mod live;
mod marks;
mod options;
mod requests;
mod restore;
mod saver;
mod schedule;
mod servant;
mod session;
mod setup;
mod start;
mod wiring;

pub use control::{Checkpointing, RecorderStatus, Request, control};
pub use group::{Host, Hosts, Letter, Link, Post, Task};
pub use keeper::Keeper;
pub use options::*;
pub use restore::{RestoreOptions, Restored, RestoredMachine, restore};

use session::Session;
use simuboost_run::{Context, Pace, Result, Retention, Run};
use simuboost_store::CheckpointId;

/// Records a guest or a group until it ends, its duration is over or the user interrupts.
///
/// After a failure the checkpoints stored so far remain; if there are none, neither does the directory.
pub fn record(options: RecordOptions, context: &Context) -> Result<Run> {
    let recorder = Recorder::start(options, context)?;
    let run = recorder.run.clone();
    let pace = &Pace::new(simuboost_run::processors());
    recorder.record(&Follower { pace, stored: &|_| {} })?;
    Ok(run)
}

/// Whoever works on checkpoints as they appear.
pub struct Follower<'a> {
    /// Advises `--interval auto`.
    pub pace: &'a Pace,
    /// Hears of each checkpoint once it is durable.
    pub stored: &'a (dyn Fn(CheckpointId) + Sync),
}

/// A recording whose run exists, and whose guests have yet to run.
pub struct Recorder {
    /// The new run.
    pub run: Run,
    course: Course,
    retention: Retention,
    context: Context,
}

enum Course {
    Lone(Box<Session>),
    Group(Box<group::Session>),
}

impl Recorder {
    /// Creates the run, and starts QEMU.
    pub fn start(options: RecordOptions, context: &Context) -> Result<Self> {
        let retention = options.retention;
        let (dir, course) = if options.guest.is_group() {
            let session = group::Session::start(options, context)?;
            (session.directory.path.clone(), Course::Group(session.into()))
        } else {
            let session = Session::start(options, context)?;
            (session.directory.path.clone(), Course::Lone(session.into()))
        };
        Ok(Self { run: Run::open(&dir)?.with_trust(true), course, retention, context: context.clone() })
    }

    /// Dropping the result prunes a last time, so a follower that is still at work should finish first.
    pub fn record(self, follower: &Follower<'_>) -> Result<Keeper> {
        let keeper = Keeper::start(self.run, self.retention, &self.context)?;
        let stored = |id| {
            keeper.stored(id);
            (follower.stored)(id);
        };
        let follower = &Follower { stored: &stored, ..*follower };
        let recorded = match self.course {
            Course::Lone(session) => session.record(follower),
            Course::Group(session) => session.record(follower),
        };
        recorded.map(|()| keeper)
    }
}
