//! The files through which the supervisor and the plugin talk, in an interval's directory.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The [`Plan`](crate::Plan) for a search.
pub const PLAN: &str = "search-plan.json";
/// An empty file that appears when the search needs the guest no longer.
pub const SEARCH_OVER: &str = "search-over";
/// The search's [`Findings`](crate::Findings), written when QEMU exits.
pub const FINDINGS: &str = "search-findings.json";
/// The [`Shares`](crate::Shares) that the analyses are to see.
pub const SHARES: &str = "shares.json";
/// The selection's [`Progress`](crate::Progress), written when QEMU exits.
pub const PROGRESS: &str = "selected.json";

/// Reads one of them.
pub fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Writes one of them.
pub fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::write(path, serde_json::to_vec(value)?)
}
