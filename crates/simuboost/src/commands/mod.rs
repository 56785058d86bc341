//! The verbs, one in each file: its arguments, its call of the library, and what it prints.

pub mod compare;
pub mod control;
pub mod copy;
pub mod diff;
pub mod doctor;
pub mod events;
pub mod export;
pub mod list;
pub mod manual;
pub mod node;
mod outputs;
pub mod plan;
pub mod plugin;
pub mod prune;
pub mod record;
pub mod repair;
pub mod report;
pub mod restore;
pub mod run;
pub mod search;
pub mod setup;
pub mod simpoints;
pub mod simulate;
pub mod trace;
mod upload;
pub mod verify;

use crate::Status;
use simuboost_engine::{Ending, Listing};

/// For a verb that has just made the recording.
fn recording_status(listing: &Listing) -> Status {
    if listing.ending == Ending::Interrupted { Status::Failed } else { guest_status(listing) }
}

fn guest_status(listing: &Listing) -> Status {
    if listing.guest_failed { Status::GuestFailed } else { Status::Done }
}
