//! Analyses of a guest's execution, and the rules that merge intervals into the result of a serial run.
//!
//! Nothing here knows QEMU. An [`Analysis`] has two halves: an [`Observer`] runs inside the simulator, sees one
//! interval's [events](event) and leaves files in the interval's directory; a [`Merge`] reads those directories in
//! order. Merged results never depend on where the intervals were cut.

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "merge"), allow(dead_code, unused_imports, reason = "the plugin leaves the merges out"))]

mod analyses;
mod attribution;
mod bbv;
mod branch;
mod cache;
mod changes;
mod count;
mod curve;
mod error;
mod estimate;
pub mod event;
pub mod events;
pub mod figures;
mod interface;
mod job;
mod joined;
mod merger;
pub mod note;
mod options;
mod packed;
mod profile;
mod registry;
pub mod results;
mod reuse;
pub mod trace;
mod window;
mod words;
mod workingset;

pub use analyses::{Analyses, help};
pub use changes::Changes;
pub use curve::{Curve, CurvePoint};
pub use error::Error;
pub use estimate::{Estimate, Sample};
pub use interface::{Analysis, Extras, GuestImage, Merge, Needs, NoGuest, Observer, Place, Setting};
pub use job::Job;
pub use joined::{JoinedPart, Length};
pub use merger::{Merged, Merger};
pub use options::Options;
pub use results::{summary, total};
pub use simuboost_arch::Arch;
pub use window::{Part, Phases, Window};
