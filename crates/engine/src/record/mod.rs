//! The recorder: boots or restores a guest or a group, and takes a checkpoint at every interval.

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
mod session;
mod setup;
mod start;
mod watch;
mod wiring;

pub(crate) use console::Lines;
pub use control::{Checkpointing, RecorderStatus, Request, control};
pub use group::{Host, Hosts, Letter, Link, Post, Task};
pub(crate) use live::serial_ports;
pub use options::*;
pub use restore::{RestoreOptions, Restored, RestoredMachine, restore};
pub(crate) use watch::Watch;

use crate::pace::Pace;
use crate::{CheckpointId, Context, Error, Result, Retention, Run, self_test};
use keeper::Keeper;
use session::Session;
use simuboost_qemu::{Arch, Program};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The first serial port: the command's output, or a disk guest's console.
const CONSOLE_LOG: &str = "console.log";
/// The second: a command guest's kernel console.
const KERNEL_LOG: &str = "kernel.log";

/// Records a guest or a group until it ends, its duration is over or the user interrupts.
///
/// After a failure the checkpoints stored so far remain; if there are none, neither does the directory.
pub fn record(options: RecordOptions, context: &Context) -> Result<Run> {
    let recorder = Recorder::start(options, context)?;
    let run = recorder.run.clone();
    let pace = &Pace::new(crate::simulate::processors());
    recorder.record(&Follower { pace, stored: &|_| {}, needs: &context.needs })?;
    Ok(run)
}

fn try_untested_qemus(options: &RecordOptions, context: &Context) -> Result<()> {
    let wanted = options.architectures();
    let programs = Arch::ALL.into_iter().filter(|arch| wanted.contains(arch));
    // One that cannot be found is refused later, in its turn.
    for program in programs.filter_map(|arch| Program::find(options.qemu.as_deref(), arch).ok()) {
        if !program.version.is_tested() {
            context.note(self_test::verdict(&program).map_err(Error::Run)?);
        }
    }
    Ok(())
}

/// Whoever works on checkpoints as they appear.
pub(crate) struct Follower<'a> {
    pub pace: &'a Pace,
    pub stored: &'a (dyn Fn(CheckpointId) + Sync),
    /// The oldest checkpoint that it still needs; `u32::MAX` for none.
    pub needs: &'a AtomicU32,
}

/// A recording whose run exists, and whose guests have yet to run.
pub(crate) struct Recorder {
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
    pub(crate) fn start(options: RecordOptions, context: &Context) -> Result<Self> {
        if options.tests_qemu && options.mode == Mode::Exact && !matches!(options.guest, GuestSource::Checkpoint(_)) {
            try_untested_qemus(&options, context)?;
        }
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

    /// What the follower needs stays protected until the result is dropped.
    pub(crate) fn record(self, follower: &Follower<'_>) -> Result<Keeper> {
        let keeper = Keeper::start(self.run, self.retention, &self.context)?;
        let stored = |id| {
            (follower.stored)(id);
            keeper.stored(id, follower.needs.load(Relaxed));
        };
        let follower = &Follower { stored: &stored, ..*follower };
        let recorded = match self.course {
            Course::Lone(session) => session.record(follower),
            Course::Group(session) => session.record(follower),
        };
        recorded.map(|()| keeper)
    }
}
