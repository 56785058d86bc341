//! Reads the checkpoints of a run.

use std::path::Path;
use std::sync::Arc;

use crate::directory::{Directory, sync_directory};
use crate::manifest::Header;
use crate::pages::{Budget, Pages};
use crate::{
    BaseImage, Checkpoint, CheckpointId, Damage, Error, Layout, Lease, Manifest, PackSource, Part, Repair, Result,
    repair, verify,
};

const BUDGET: Budget = Budget { frames: 26 << 20, nodes: 5 << 20 };

/// A reader of a run's checkpoints. Clones share their caches.
#[derive(Clone)]
pub struct Store {
    pages: Arc<Pages>,
    lease: Option<Lease>,
    part: Arc<Part>,
}

impl Store {
    /// Opens the store in `dir`, which a writer may still be adding to. Without the base image, everything works
    /// but reading the pages that it holds.
    pub fn open(dir: &Path, base: Option<Arc<dyn BaseImage>>) -> Result<Store> {
        Store::open_with(dir, base, None)
    }

    /// Like [`Store::open`]. With a `source`, `dir` needs only `store.json` and the manifests.
    pub fn open_with(
        dir: &Path,
        base: Option<Arc<dyn BaseImage>>,
        source: Option<Arc<dyn PackSource>>,
    ) -> Result<Store> {
        let dir = Directory::open(dir)?;
        let header = Header::read(&dir)?;
        if let (Some(recorded), Some(found)) = (header.base_bytes, base.as_ref().map(|base| base.size()))
            && recorded != found
        {
            return Err(Error::BaseImageSize { recorded, found });
        }
        let part = Arc::new(Part::whole(header.layout));
        let mut pages = Pages::new(dir, header, base, &BUDGET);
        pages.source = source;
        Ok(Store { pages: Arc::new(pages), lease: None, part })
    }

    /// The checkpoints in `dir`, even if the store cannot be opened.
    pub fn list(dir: &Path) -> Result<Vec<CheckpointId>> {
        Directory::open(dir)?.list_checkpoints()
    }

    /// Protects checkpoint `first` and all later ones from any prune.
    pub fn lease(&self, first: CheckpointId) -> Result<Lease> {
        Lease::take(&self.pages.dir, first)
    }

    /// Protects all checkpoints, unless there is none yet.
    pub fn lease_all(&self) -> Result<Option<Lease>> {
        Lease::take_oldest(&self.pages.dir)
    }

    /// Holds `lease`, and shares it with the checkpoints that it covers, which then need no open file each.
    #[must_use]
    pub fn with_lease(self, lease: Option<Lease>) -> Store {
        Store { lease, ..self }
    }

    /// Shows only one machine of several, as if the store were its own.
    #[must_use]
    pub fn with_part(self, part: Part) -> Store {
        Store { part: Arc::new(part), ..self }
    }

    /// The size of its files.
    pub fn bytes(&self) -> Result<u64> {
        self.pages.dir.bytes()
    }

    /// The sizes of the planes.
    pub fn layout(&self) -> Layout {
        self.part.size
    }

    /// The checkpoints committed so far, ascending.
    pub fn checkpoints(&self) -> Result<Vec<CheckpointId>> {
        self.pages.dir.list_checkpoints()
    }

    /// Like [`Store::checkpoints`], but the newest also survives a power loss if its writer has not yet seen to that.
    pub fn durable_checkpoints(&self) -> Result<Vec<CheckpointId>> {
        let ids = self.checkpoints()?;
        // Filesystems that cannot be written refuse this, and do not need it.
        let _ = sync_directory(&self.pages.dir.checkpoints());
        Ok(ids)
    }

    /// Reads the description of a checkpoint.
    pub fn manifest(&self, id: CheckpointId) -> Result<Manifest> {
        Manifest::read(&self.pages.dir, &self.pages.header, id).map(|manifest| self.part.narrow(manifest))
    }

    /// Opens a checkpoint. This reads its manifest and nothing else.
    pub fn checkpoint(&self, id: CheckpointId) -> Result<Checkpoint> {
        let lease = self.lease.clone().filter(|lease| lease.first <= id).map_or_else(|| self.lease(id), Ok)?;
        let manifest = self.manifest(id)?;
        self.pages.learn(&manifest.packs);
        let pages = Arc::clone(&self.pages);
        let part = Arc::clone(&self.part);
        Ok(Checkpoint { pages, part, manifest: Arc::new(manifest), _lease: lease })
    }

    /// Checks every byte of every file, and every block of the base image that a checkpoint refers to.
    /// An empty list means that all is well.
    pub fn verify(&self) -> Result<Vec<Damage>> {
        let _lease = self.lease_all()?;
        verify::verify(&self.pages.reopen(&BUDGET)?)
    }

    /// Rebuilds damaged packs from what is left of them, and takes the checkpoints that cannot be read off the list.
    /// The base image must be known to be the recorded one: a page that differs from it counts as lost.
    pub fn repair(&self) -> Result<Repair> {
        repair::repair(&self.pages.reopen(&BUDGET)?)
    }
}
