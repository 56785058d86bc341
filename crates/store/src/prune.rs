//! Removes old checkpoints, and then what no other checkpoint needs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use crate::directory::{Directory, PartialFile, Temporary, remove, sync_directory};
use crate::entry::{FrameId, PackNumber};
use crate::frame::Frame;
use crate::inventory::{Inventory, gone_mark};
use crate::live::{Marker, Records};
use crate::lock::{self, Pause};
use crate::manifest::Header;
use crate::pack::{self, Encoding, Pack, PackWriter};
use crate::pages::{Budget, Pages};
use crate::{CheckpointId, Error, Manifest, Result};

/// Small, because a prune reads in storage order and may be part of a recorder.
const BUDGET: Budget = Budget { frames: 2 << 20, nodes: 2 << 20 };
/// Manifests that are locked at once.
const BATCH: usize = 256;

/// The one prune of a store. A writer and any number of readers may work beside it.
pub struct Pruner {
    pages: Pages,
    /// How long to wait for a lease to end. A `list` holds one for a moment.
    pub patience: Duration,
    _lock: File,
}

impl Pruner {
    /// Waits up to a minute for another prune or repair.
    pub fn open(dir: &Path) -> Result<Pruner> {
        let dir = Directory::open(dir)?;
        let pages = Pages::new(dir.clone(), Header::read(&dir)?, None, &BUDGET);
        Ok(Pruner { pages, patience: Duration::ZERO, _lock: lock::lock_for_upkeep(&dir)? })
    }

    /// The checkpoints that there are now, ascending.
    pub fn checkpoints(&self) -> Result<Vec<CheckpointId>> {
        self.pages.dir.list_checkpoints()
    }

    /// Reads the description of a checkpoint.
    pub fn manifest(&self, id: CheckpointId) -> Result<Manifest> {
        Manifest::read(&self.pages.dir, &self.pages.header, id)
    }

    /// The size of the store's files.
    pub fn bytes(&self) -> Result<u64> {
        self.pages.dir.bytes()
    }

    /// Takes checkpoints from the end of `ids`, one at least, while they fit in `limit` bytes. Gives how many those
    /// are, and about what the store would take with them alone. It fails if one has a damaged map or lacks a pack.
    pub fn fit(&self, ids: &[CheckpointId], limit: u64) -> Result<(usize, u64)> {
        let size = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
        let mut marker = Marker::new(&self.pages);
        let mut small_files = size(&self.pages.dir.header());
        let mut fitting = (0, small_files);
        for &id in ids.iter().rev() {
            marker.mark_checkpoint(&self.manifest(id)?)?;
            small_files += size(&self.pages.dir.manifest(id));
            if fitting.0 > 0 && marker.bytes + small_files > limit {
                break;
            }
            fitting = (fitting.0 + 1, marker.bytes + small_files);
        }
        Ok(fitting)
    }

    /// How many of `ids`, which must be the oldest checkpoints, come before the first that is in use.
    pub fn count_unused(&self, ids: &[CheckpointId]) -> Result<usize> {
        self.with_unused(ids, &[], |_| Ok(()))
    }

    /// Removes the checkpoints before `first`, but not the newest, nor one in use or any after that. Gives those that
    /// it removed. Their space comes back with [`Pruner::sweep`].
    pub fn remove_before(&self, first: CheckpointId) -> Result<Vec<CheckpointId>> {
        self.remove_before_except(first, &[])
    }

    /// Like [`Pruner::remove_before`], but the `spared` ones stay. A lease on one of them still protects all after it.
    pub fn remove_before_except(&self, first: CheckpointId, spared: &[CheckpointId]) -> Result<Vec<CheckpointId>> {
        let mut ids = self.checkpoints()?;
        ids.pop();
        ids.retain(|&id| id < first);
        let unused = self.with_unused(&ids, spared, |batch| {
            for stretch in batch.split(|id| spared.contains(id)).filter(|stretch| !stretch.is_empty()) {
                let spared_before = spared.iter().filter(|&&id| id < stretch[0]).max();
                self.remove_stretch(stretch, spared_before.map_or(0, |id| id.0 + 1))?;
            }
            Ok(())
        })?;
        ids.truncate(unused);
        ids.retain(|id| !spared.contains(id));
        Ok(ids)
    }

    /// Replaces manifests by one mark, which also covers the numbers from `mark_from` on that have gone before.
    fn remove_stretch(&self, ids: &[CheckpointId], mark_from: u32) -> Result<()> {
        let dir = &self.pages.dir;
        let newest = ids[ids.len() - 1];
        // A rename needs no space, and makes the mark before anything is missing.
        let mark = gone_mark(dir, &(mark_from..=newest.0));
        fs::rename(dir.manifest(ids[0]), &mark).map_err(Error::io("create", &mark))?;
        sync_directory(&dir.checkpoints())?;
        ids.iter().try_for_each(|&id| remove(&dir.manifest(id)))?;
        let marks = Inventory::read(dir)?.gone.into_iter();
        let mut covered = marks.filter(|gone| *gone.start() >= mark_from && *gone.end() < newest.0);
        covered.try_for_each(|gone| remove(&gone_mark(dir, &gone)))
    }

    /// Calls `work` with batches of locked checkpoints until one is in use, and gives how many came before that.
    /// The `spared` ones stay locked until the end, because a lease taken on one would count on all later ones.
    fn with_unused(
        &self,
        ids: &[CheckpointId],
        spared: &[CheckpointId],
        work: impl Fn(&[CheckpointId]) -> Result<()>,
    ) -> Result<usize> {
        let mut count = 0;
        let mut spared_locks = Vec::new();
        for batch in ids.chunks(BATCH) {
            let lock = |&id| lock::try_lock(&self.pages.dir.manifest(id), self.patience).transpose();
            let locks = batch.iter().map_while(lock).collect::<Result<Vec<_>>>()?;
            if !locks.is_empty() {
                work(&batch[..locks.len()])?;
            }
            count += locks.len();
            if locks.len() < batch.len() {
                break;
            }
            spared_locks.extend(batch.iter().zip(locks).filter(|(id, _)| spared.contains(id)));
        }
        Ok(count)
    }

    /// Removes the packs that no checkpoint needs, and rewrites those that are partly needed.
    pub fn sweep(&self) -> Result<()> {
        let dir = &self.pages.dir;
        let mut marker = Marker::new(&self.pages);
        // Most of the work is done before the writer has to wait.
        let marked = self.mark_after(None, &mut marker)?;
        let pause = Pause::take(dir)?;
        if self.mark_after(marked, &mut marker)?.is_none() {
            // A fork has packs before it has a checkpoint.
            return Ok(());
        }
        let mut versions = BTreeMap::<_, Vec<_>>::new();
        dir.list_packs()?.into_iter().for_each(|(number, hash)| versions.entry(number).or_default().push(hash));
        dir.remove_temporary_files()?;
        pause.map(|pause| pause.end(&marker.records)).transpose()?;
        self.pages.retain(&marker.records);

        // No manifest may come back after a power loss, once its packs are gone.
        sync_directory(&dir.checkpoints())?;
        // Removing comes first, because it makes room for rewriting.
        for (&number, hashes) in versions.iter().filter(|(number, _)| !marker.packs.contains_key(number)) {
            hashes.iter().try_for_each(|hash| remove(&dir.pack(number, hash)))?;
        }
        for (number, hashes) in versions {
            if marker.packs.get(&number).is_some_and(|pack| pack.is_wasteful() || hashes.len() > 1) {
                rewrite(dir, number, &hashes, &marker.records)?;
            }
        }
        sync_directory(&dir.packs())
    }

    /// Marks the checkpoints after `marked`, and gives the newest.
    fn mark_after(&self, marked: Option<CheckpointId>, marker: &mut Marker) -> Result<Option<CheckpointId>> {
        let inventory = Inventory::read(&self.pages.dir)?;
        if let Some(id) = inventory.lacks_newest() {
            return Err(Error::damaged(&self.pages.dir.manifest(id), "it is missing"));
        }
        for &id in inventory.present.iter().filter(|&&id| Some(id) > marked) {
            marker.mark_checkpoint(&self.manifest(id)?)?;
        }
        Ok(inventory.present.last().copied())
    }
}

/// Replaces a pack with one in which every record that is not `live` is empty, so that all others keep their places.
/// A crash may have left several `versions` of it; each holds all that is live.
fn rewrite(dir: &Directory, number: PackNumber, versions: &[blake3::Hash], live: &Records) -> Result<()> {
    // Damage must not get a new hash that vouches for it.
    let checked = versions.iter().map(|hash| pack::check_file(&dir.pack(number, hash), hash).map(|()| hash));
    let sound = checked.reduce(Result::or).expect("a listed pack has a file")?;
    let old = Pack::open(&dir.pack(number, sound))?;
    let mut new = PackWriter::new(PartialFile::create(dir.packs(), Temporary::Upkeep)?, number)?;
    for label in old.labels() {
        let id = FrameId { pack: number, frame: label.frame };
        if live.count(id) == 0 {
            continue;
        }
        if label.encoding != Encoding::Deltas && live.count(id) >= label.pages.into() {
            new.copy_frame(label, &old.read_stored(label.frame)?)?;
            continue;
        }
        let mut kept = Frame::default();
        for (slot, record) in old.read_frame(label.frame)?.records() {
            kept.push(if live.contains(id, slot) { record } else { &[] });
        }
        new.write_frame(label.frame, &mut kept)?;
    }
    let hash = new.finish(dir)?.hash;
    versions.iter().filter(|&old| *old != hash).try_for_each(|old| remove(&dir.pack(number, old)))
}
