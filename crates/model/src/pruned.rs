//! What `prune` prints.

use crate::CheckpointId;
use serde::Serialize;

/// What a prune did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Pruned {
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// The checkpoints that went, ascending.
    pub removed: Vec<CheckpointId>,
    /// Those that stay, ascending.
    pub kept: Vec<CheckpointId>,
    /// Those of them that stay only because they have a name.
    pub kept_for_name: Vec<CheckpointId>,
    /// The checkpoint at which it had to stop, because that is in use.
    pub in_use: Option<CheckpointId>,
    /// The size of all packs and manifests.
    pub bytes_before: u64,
    /// The same afterwards; an estimate in a dry run.
    pub bytes_after: u64,
}
