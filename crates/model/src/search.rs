//! What a search through a run's checkpoints has found.

use crate::CheckpointId;
use serde::Serialize;

/// Where bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchPlace {
    /// In the guest's memory.
    Ram,
    /// On its disk.
    Disk,
}

/// One place that has held the bytes.
#[derive(Clone, Debug, Serialize)]
pub struct Match {
    /// The first that holds them there.
    pub checkpoint: CheckpointId,
    /// RAM or the disk.
    pub place: SearchPlace,
    /// The guest-physical address, or the offset on the disk.
    pub address: u64,
    /// `utf-8`, `utf-16le` or `bytes`.
    pub encoding: &'static str,
    /// The host's file that this part of the disk holds, if it holds one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// The outcome of a search.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Found {
    /// By checkpoint, place and address.
    pub matches: Vec<Match>,
    /// Whether the search has ended at its limit.
    pub truncated: bool,
    /// How many checkpoints it has looked at.
    pub checkpoints: u64,
    /// How many pages it has scanned for them.
    pub scanned_pages: u64,
}
