//! Joined intervals: simulates a fast recording so that each interval ends where the next one starts.
//!
//! The crate `landmark` explains the method. Here it is put to work, partly by the supervisor and partly by the worker,
//! which may be on another host. The two talk through files in the attempt's directory.
//!
//! | Module | Where | Job |
//! |---|---|---|
//! | `stored` | Supervisor | Gives an attempt the stored join or hints for a search, and stores the join that it makes |
//! | `kernel` | Supervisor | Finds out where the guest's kernel keeps its threads |
//! | `executor` | Worker | Makes an attempt: a search unless there is a join, and then the analyses |
//! | `plan` | Worker | Reads the landmarks from the two checkpoints |
//! | `replay` | Worker | Repeats a search's execution under the analyses |
//! | `totals` | Supervisor | Says how much of the result is joined, and how far off the rest may be |

mod executor;
mod hints;
mod plan;
mod replay;
mod stored;
mod totals;

pub(crate) use executor::JoinedInterval;
pub(crate) use stored::{Joins, WithStoredJoins};
pub(crate) use totals::conclude;

/// The interval's [`Join`](simuboost_run::Join), in an attempt's directory: the stored one before, or a new one after.
const JOIN_FILE: &str = "interval.join";
