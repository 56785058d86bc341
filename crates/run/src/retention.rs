//! Which checkpoints a run keeps, and `prune`.

use super::{Contents, Cut, machines};
use crate::{Error, Result};
use serde::Serialize;
use simuboost_store::{CheckpointId, Pruner};
use std::path::Path;
use std::time::Duration;

/// How long `prune` waits for a checkpoint that is in use, which outlasts a `list`.
const PATIENCE: Duration = Duration::from_secs(1);
/// Sizes are estimates until the packs have been rewritten, so a limit can take more than one round.
const ROUNDS: usize = 32;

/// Checkpoints go from the old end only, and the newest always stays. The default keeps all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// Keeps this many.
    pub keep_last: Option<u32>,
    /// Keeps those taken at most this long before the newest, whatever `keep_last` says.
    pub keep_within: Option<Duration>,
    /// Keeps no more than fit in this, whatever the others say.
    pub max_bytes: Option<u64>,
}

/// What a prune did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// Ascending.
    pub removed: Vec<CheckpointId>,
    /// Ascending.
    pub kept: Vec<CheckpointId>,
    /// The checkpoint at which it had to stop, because that is in use.
    pub in_use: Option<CheckpointId>,
    /// The size of all packs and manifests.
    pub bytes_before: u64,
    /// The same afterwards; an estimate in a dry run.
    pub bytes_after: u64,
}

impl Retention {
    /// The end of `ids` that count and age keep.
    pub fn recent<'a>(&self, pruner: &Pruner, ids: &'a [CheckpointId]) -> Result<&'a [CheckpointId]> {
        let Some(&newest) = ids.last() else { return Ok(ids) };
        let by_count = self.keep_last.map(|count| ids.len().saturating_sub(count.max(1) as usize));
        let Some(span) = self.keep_within else { return Ok(&ids[by_count.unwrap_or(0)..]) };
        let seconds = |id| -> Result<f64> { Ok(Cut::of(&pruner.manifest(id)?)?.seconds) };
        let (earliest, mut first) = (seconds(newest)? - span.as_secs_f64(), 0);
        while first < by_count.unwrap_or(ids.len() - 1) && seconds(ids[first])? < earliest {
            first += 1;
        }
        Ok(&ids[first..])
    }

    /// The oldest of `ids` that stays if they have to fit in `limit` bytes. Damage to them fails it, before older ones
    /// that may be intact are removed.
    pub fn first_kept(&self, pruner: &Pruner, ids: &[CheckpointId], limit: u64) -> Result<CheckpointId> {
        let (count, _) = pruner.fit(self.recent(pruner, ids)?, limit)?;
        Ok(ids.get(ids.len() - count).copied().unwrap_or_default())
    }

    /// Also keeps `needed` and all after it.
    pub fn apply(&self, pruner: &Pruner, needed: CheckpointId) -> Result<Pruned> {
        let mut pruned = Pruned { bytes_before: pruner.bytes()?, ..Pruned::default() };
        let max = self.max_bytes.unwrap_or(u64::MAX);
        for _ in 0..ROUNDS {
            // After a round that left too much, one more goes, whatever the estimate says.
            let at_least = pruned.kept.get(1).copied().unwrap_or_default();
            let first = self.first_kept(pruner, &pruner.checkpoints()?, max)?.max(at_least).min(needed);
            pruned.removed.extend(pruner.remove_before(first)?);
            pruner.sweep()?;
            (pruned.kept, pruned.bytes_after) = (pruner.checkpoints()?, pruner.bytes()?);
            pruned.in_use = pruned.kept.first().copied().filter(|&oldest| oldest < first);
            if pruned.bytes_after <= max || pruned.in_use.is_some() || pruned.kept.len() <= 1 || first == needed {
                break;
            }
        }
        Ok(pruned)
    }

    fn foresee(&self, pruner: &Pruner) -> Result<Pruned> {
        let mut removed = pruner.checkpoints()?;
        let first = self.first_kept(pruner, &removed, self.max_bytes.unwrap_or(u64::MAX))?;
        let kept = removed.split_off(pruner.count_unused(&removed[..removed.partition_point(|&id| id < first)])?);
        let (bytes_before, (_, bytes_after)) = (pruner.bytes()?, pruner.fit(&kept, u64::MAX)?);
        let in_use = kept.first().copied().filter(|&oldest| oldest < first);
        Ok(Pruned { dry_run: true, removed, kept, in_use, bytes_before, bytes_after: bytes_after.min(bytes_before) })
    }
}

/// Removes the checkpoints that `retention` does not keep and nobody uses, and frees what only they needed.
///
/// It takes the run's directory because an open [`Run`](crate::Run) uses all of its checkpoints.
pub fn prune(dir: &Path, retention: &Retention, dry_run: bool) -> Result<Pruned> {
    if let Some((group, _)) = machines::split(dir)? {
        return Err(Error::Usage(format!("the machines of a group share their checkpoints, so prune {group:?}")));
    }
    Contents::read(dir)?;
    let mut pruner = Pruner::open(dir)?;
    pruner.patience = PATIENCE;
    if dry_run { retention.foresee(&pruner) } else { retention.apply(&pruner, CheckpointId(u32::MAX)) }
}
