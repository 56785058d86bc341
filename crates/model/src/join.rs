//! What became of an interval of a fast recording: whether it could be joined to the next, and how its guest ended.

use crate::Ending;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Why an interval did not end where the next one starts, so that its length is an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NotJoined {
    /// A thread never came near the state in which the next checkpoint holds it.
    MissedLandmark,
    /// The guest waited for longer than the recorded one did. Fast mode does not record input.
    WaitedForInput,
    /// The guest does another amount of work when its clock runs at another rate.
    DependsOnClock,
    /// Only the kernel ran, and it has no landmarks.
    OnlyKernel,
}

impl fmt::Display for NotJoined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MissedLandmark => "a thread did not reach the state that the next checkpoint holds",
            Self::WaitedForInput => "the guest waited for input, which fast mode does not record",
            Self::DependsOnClock => "the program's work depends on the clock",
            Self::OnlyKernel => "only the kernel ran",
        })
    }
}

/// How a guest ended by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestEnding {
    /// What it did.
    pub ending: Ending,
    /// How its command ended, if it did.
    pub command_status: Option<i32>,
}

impl fmt::Display for GuestEnding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.command_status {
            Some(status) if self.ending == Ending::Exited => write!(f, "{} with status {status}", self.ending),
            _ => self.ending.fmt(f),
        }
    }
}
