//! The ids, units and documents that simuboost stores or prints, each declared once.
//!
//! These are serde types with no behaviour beyond sums and accessors: nothing here opens a file or starts a process.
//! A type that a lower crate has to fill in itself, such as [`CheckpointId`] or an analysis's [`results`], is declared
//! there and re-exported here, so that a reader of documents needs only this crate.
//!
//! A field that a stored document lacks takes its default. That keeps the documents of older versions readable.
#![forbid(unsafe_code)]

mod address;
mod comparison;
mod cut;
mod difference;
mod document;
mod files;
mod join;
mod listing;
mod pipe;
mod pruned;
mod search;
mod simulation;
mod span;

pub use address::{PhysicalAddress, VirtualAddress};
pub use comparison::{Change, Compared, Comparison, FunctionChanges, Side};
pub use cut::{Cut, Ending, MalformedManifest};
pub use difference::{ChangedRange, Changes, Difference, RegisterChange};
pub use document::{MachinePage, RunDocument};
pub use files::{GuestFile, HostFile};
pub use join::{GuestEnding, NotJoined};
pub use listing::{CheckpointInfo, Listing, MachineInfo, pauses_ms};
pub use pipe::{PipePart, PipeResult};
pub use pruned::Pruned;
pub use search::{Found, Match, SearchPlace};
pub use simuboost_analysis::{Curve, CurvePoint, Estimate, Sample, results};
pub use simuboost_memory::{CopyCounts, RestoreKind, TrackerKind};
pub use simuboost_network::FrameCounts;
pub use simuboost_store::{CheckpointId, InstructionCount, PAGE_SIZE, Savings};
pub use simulation::{Distance, IntervalReport, MachineResults, Simulation};
pub use span::{Span, unbroken_start};
