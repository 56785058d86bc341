//! Which checkpoints a run keeps, and `prune`.
//!
//! A [`Retention`] says which are recent enough. Two kinds of older checkpoint stay all the same: those that have a
//! name, and those on which a simulation, a restore or an upload holds a lease. The store sees to the leases.

use super::{Contents, machines};
use crate::{Error, Result};
use simuboost_model::{CheckpointId, Cut, Pruned};
use simuboost_store::Pruner;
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
    /// What becomes of named checkpoints that those limits would remove.
    pub named: NamedCheckpoints,
}

/// Whether a name keeps a checkpoint from being pruned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NamedCheckpoints {
    /// It stays, and counts towards `max_bytes`.
    #[default]
    Keep,
    /// It goes like any other.
    Prune,
}

impl Retention {
    /// Whether it has no limit.
    pub fn keeps_all(&self) -> bool {
        self.keep_last.is_none() && self.keep_within.is_none() && self.max_bytes.is_none()
    }

    /// The end of `ids` that count and age keep.
    pub fn recent<'a>(&self, pruner: &Pruner, ids: &'a [CheckpointId]) -> Result<&'a [CheckpointId]> {
        let Some(&newest) = ids.last() else { return Ok(ids) };
        let by_count = self.keep_last.map(|count| ids.len().saturating_sub(count.max(1) as usize));
        let Some(span) = self.keep_within else { return Ok(&ids[by_count.unwrap_or(0)..]) };
        let seconds = |id| -> Result<f64> { Ok(Cut::of(&pruner.manifest(id)?)?.seconds) };
        let earliest = seconds(newest)? - span.as_secs_f64();
        let mut first = 0;
        while first < by_count.unwrap_or(ids.len() - 1) && seconds(ids[first])? < earliest {
            first += 1;
        }
        Ok(&ids[first..])
    }

    /// Those of `ids` that their names keep.
    fn spared(&self, pruner: &Pruner, ids: &[CheckpointId]) -> Result<Vec<CheckpointId>> {
        let mut named = Vec::new();
        for &id in ids.iter().filter(|_| self.named == NamedCheckpoints::Keep) {
            match pruner.manifest(id) {
                Ok(manifest) => named.extend(Cut::of(&manifest)?.name.map(|_| id)),
                // Nothing can be restored from a damaged manifest, whatever name it had.
                Err(simuboost_store::Error::Damaged { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(named)
    }

    /// The oldest of `ids` from which on all stay, if they have to fit in `limit` bytes together with the named ones.
    /// Damage to any that would stay fails it, before older ones that may be intact are removed.
    pub fn first_kept(&self, pruner: &Pruner, ids: &[CheckpointId], limit: u64) -> Result<CheckpointId> {
        let Some((&newest, older)) = ids.split_last() else { return Ok(CheckpointId::default()) };
        let named = self.spared(pruner, older)?;
        let recent = self.recent(pruner, ids)?;
        let optional: Vec<_> = recent.iter().copied().filter(|id| *id != newest && !named.contains(id)).collect();
        // The store takes them from the end for as long as they fit.
        let (fitting, _) = pruner.fit(&[&optional, &named[..], &[newest]].concat(), limit)?;
        let dropped = optional.len() - fitting.saturating_sub(named.len() + 1);
        let last_dropped = optional[..dropped].last();
        Ok(recent.iter().copied().find(|id| Some(id) > last_dropped).unwrap_or(newest))
    }

    /// Removes the checkpoints before `first` that are neither named nor in use, and gives them.
    pub fn remove_before(&self, pruner: &Pruner, first: CheckpointId) -> Result<Vec<CheckpointId>> {
        let ids = pruner.checkpoints()?;
        let spared = self.spared(pruner, before(&ids, first))?;
        Ok(pruner.remove_before_except(first, &spared)?)
    }

    /// Prunes until the limits hold, or the rest is named or in use.
    pub fn apply(&self, pruner: &Pruner) -> Result<Pruned> {
        let mut pruned = Pruned { bytes_before: pruner.bytes()?, ..Pruned::default() };
        let max = self.max_bytes.unwrap_or(u64::MAX);
        let mut at_least = CheckpointId::default();
        for _ in 0..ROUNDS {
            let first = self.first_kept(pruner, &pruner.checkpoints()?, max)?.max(at_least);
            pruned.removed.extend(self.remove_before(pruner, first)?);
            pruner.sweep()?;
            pruned.kept = pruner.checkpoints()?;
            pruned.bytes_after = pruner.bytes()?;
            self.explain_older(pruner, first, &mut pruned)?;
            // If that has left too much, one more goes in the next round, whatever the estimate says.
            match pruned.kept.iter().find(|&&id| id > first) {
                Some(&next) if pruned.bytes_after > max && pruned.in_use.is_none() => at_least = next,
                _ => break,
            }
        }
        Ok(pruned)
    }

    fn foresee(&self, pruner: &Pruner) -> Result<Pruned> {
        let ids = pruner.checkpoints()?;
        let first = self.first_kept(pruner, &ids, self.max_bytes.unwrap_or(u64::MAX))?;
        let unused = &ids[..pruner.count_unused(before(&ids, first))?];
        let spared = self.spared(pruner, unused)?;
        let (removed, kept): (Vec<_>, Vec<_>) = ids.iter().partition(|id| unused.contains(id) && !spared.contains(id));
        let bytes_before = pruner.bytes()?;
        let (_, estimate) = pruner.fit(&kept, u64::MAX)?;
        let bytes_after = estimate.min(bytes_before);
        let mut pruned = Pruned { dry_run: true, removed, kept, bytes_before, bytes_after, ..Pruned::default() };
        self.explain_older(pruner, first, &mut pruned)?;
        Ok(pruned)
    }

    /// Says why checkpoints before `first` are kept.
    fn explain_older(&self, pruner: &Pruner, first: CheckpointId, pruned: &mut Pruned) -> Result<()> {
        let older = before(&pruned.kept, first);
        pruned.kept_for_name = self.spared(pruner, older)?;
        pruned.in_use = older.iter().copied().find(|id| !pruned.kept_for_name.contains(id));
        Ok(())
    }
}

/// Those of the ascending `ids` that are older than `first`.
fn before(ids: &[CheckpointId], first: CheckpointId) -> &[CheckpointId] {
    &ids[..ids.partition_point(|&id| id < first)]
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
    if dry_run { retention.foresee(&pruner) } else { retention.apply(&pruner) }
}
