//! Time-travel debugging. gdb talks to us, and we talk to the gdb stub of a QEMU that replays one interval.
//! Going back means replaying again from the checkpoint before.
//!
//! `timeline` moves through the whole machine's history. To follow one process, `followed` takes its life from the run's
//! events, `follower` tells whether it is running, `target` keeps gdb's moves inside it, and `files` gives gdb its
//! program and libraries.

#![forbid(unsafe_code)]

mod files;
mod followed;
mod follower;
mod listener;
mod player;
mod recording;
mod session;
mod target;
mod timeline;

pub use followed::Followed;

use serde::Serialize;
use simuboost_memory::RestoreKind;
use simuboost_run::{Context, Error, Result, Run};
use simuboost_store::CheckpointId;
use std::path::PathBuf;

/// A point in a recording.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Moment {
    /// At a checkpoint.
    Checkpoint(CheckpointId),
    /// After this many instructions since checkpoint 0.
    Instruction(u64),
}

/// What gdb is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Focus {
    /// The whole machine.
    Machine,
    /// The process of the run's command, if it has one that can be followed. Otherwise the whole machine.
    Command,
    /// The first process with this name, program or pid.
    Process(String),
}

/// A debugging session to offer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DebugOptions {
    /// Where the guest stands when gdb connects.
    pub start: Moment,
    /// The TCP port on loopback; 0 takes any free one.
    pub port: u16,
    /// What it is shown.
    pub focus: Focus,
    /// A QEMU other than the one on `PATH`.
    pub qemu: Option<PathBuf>,
    /// `None` picks the best that works.
    pub restore: Option<RestoreKind>,
}

impl DebugOptions {
    /// For the whole machine, with the usual QEMU.
    pub fn new(start: Moment, port: u16) -> Self {
        Self { start, port, focus: Focus::Machine, qemu: None, restore: None }
    }
}

/// Where a debugged guest stands.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Whereabouts {
    /// Instructions since checkpoint 0.
    pub instructions: u64,
    /// The latest checkpoint that is not after that.
    pub checkpoint: CheckpointId,
}

impl std::fmt::Display for Whereabouts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "instruction {}, checkpoint {}", self.instructions, self.checkpoint)
    }
}

/// Serves one gdb of this user until it leaves, and says where the guest then stood. A fast recording must have been
/// simulated before.
pub fn debug(run: Run, options: &DebugOptions, followed: Option<Followed>, context: &Context) -> Result<Whereabouts> {
    if run.description.machine.cpus > 1 {
        return Err(Error::Usage(format!(
            "--gdb replays, and {:?} was recorded in fast mode with several vCPUs, which QEMU cannot replay",
            run.dir
        )));
    }
    let listener = listener::Listener::bind(options.port)?;
    let recording = recording::Recording::open(run, options, context)?;
    let mut timeline = timeline::Timeline::new(&recording, options.start)?;
    let mut files = None;
    if let Some(followed) = followed {
        context.note(format!("following {followed}; --process chooses another, and --whole-machine none"));
        files = Some(files::ProcessFiles::open(&recording, &followed)?);
        timeline.follower = Some(follower::Follower::new(&recording, followed)?);
    }
    context.note(format!("at {}; in gdb, type: target remote {}", timeline.whereabouts(), listener.address()));
    let gdb = listener.accept(context)?;
    let mut target = target::Target::new(timeline, files);
    session::serve(gdb, &mut target, context)?;
    Ok(target.timeline.whereabouts())
}
