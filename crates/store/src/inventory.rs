//! Which checkpoints a store has, and which it should have, so that a lost manifest is noticed.
//!
//! Two kinds of empty file say what it should have by their names: `N.last` marks the newest checkpoint, and
//! `A-B.gone` marks those that were removed on purpose.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::directory::{Directory, create_private, list};
use crate::{CheckpointId, Result};

pub(crate) type Ids = RangeInclusive<u32>;

/// Says that checkpoint `id` has been committed.
fn last_mark(dir: &Directory, id: u32) -> PathBuf {
    dir.checkpoints().join(format!("{id:08}.last"))
}

/// Says that these checkpoints were removed on purpose.
pub(crate) fn gone_mark(dir: &Directory, ids: &Ids) -> PathBuf {
    dir.checkpoints().join(format!("{:08}-{:08}.gone", ids.start(), ids.end()))
}

/// Moves the mark of the newest checkpoint, whose manifest must be durable. A mark that lags behind does no harm, so
/// it is not synced, and a failure is no error.
pub(crate) fn mark_last(dir: &Directory, marked: &mut Option<CheckpointId>, id: CheckpointId) {
    let path = last_mark(dir, id.0);
    if marked.is_some_and(|old| fs::rename(last_mark(dir, old.0), &path).is_ok()) || create_private(&path).is_ok() {
        *marked = Some(id);
    }
}

pub(crate) struct Inventory {
    pub present: Vec<CheckpointId>,
    pub gone: Vec<Ids>,
    last: Option<u32>,
}

impl Inventory {
    /// A listing of a directory can miss a file that appears meanwhile. So the newest checkpoint is found first, and
    /// only later listings have to account for everything up to it.
    pub fn read(dir: &Directory) -> Result<Inventory> {
        let marked = list(&dir.checkpoints(), |name| name.strip_suffix(".last")?.parse().ok())?.into_iter().max();
        let last = dir.list_checkpoints()?.last().map(|id| id.0).max(marked);
        let mut present = dir.list_checkpoints()?;
        present.retain(|id| Some(id.0) <= last);
        let mut gone = list(&dir.checkpoints(), |name| {
            let (first, last) = name.strip_suffix(".gone")?.split_once('-')?;
            Some(first.parse().ok()?..=last.parse().ok()?)
        })?;
        if marked.is_none() && gone.is_empty() {
            // A copy that was made without the marks starts where it starts.
            gone.extend(present.first().and_then(|first| Some(0..=first.0.checked_sub(1)?)));
        }
        Ok(Inventory { present, gone, last })
    }

    /// The checkpoints that are neither there nor removed on purpose, ascending.
    pub fn missing(&self) -> Vec<Ids> {
        let Some(last) = self.last else { return Vec::new() };
        let mut known: Vec<_> = self.present.iter().map(|id| id.0..=id.0).chain(self.gone.iter().cloned()).collect();
        known.sort_unstable_by_key(|ids| *ids.start());
        let mut missing = Vec::new();
        let mut expected = 0;
        for ids in known.into_iter().filter(|ids| *ids.start() <= last) {
            if *ids.start() > expected {
                missing.push(expected..=ids.start() - 1);
            }
            let Some(next) = ids.end().checked_add(1) else { return missing };
            expected = expected.max(next);
        }
        missing.extend((expected <= last).then_some(expected..=last));
        missing
    }

    /// Whether the newest checkpoint, on which a writer builds, has lost its manifest.
    pub fn lacks_newest(&self) -> Option<CheckpointId> {
        self.last.filter(|last| self.missing().last().is_some_and(|ids| ids.end() == last)).map(CheckpointId)
    }
}
