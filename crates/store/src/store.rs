//! Reads the checkpoints of a run.

use std::path::Path;
use std::sync::Arc;

use crate::directory::Directory;
use crate::manifest::Header;
use crate::pages::{Budget, Pages};
use crate::{BaseImage, Checkpoint, CheckpointId, Damage, Error, Layout, Manifest, PackSource, Result, verify};

const BUDGET: Budget = Budget { frames: 26 << 20, nodes: 5 << 20 };

/// A reader of a run's checkpoints. Clones share their caches.
#[derive(Clone)]
pub struct Store {
    pages: Arc<Pages>,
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
        let dir = Directory(dir.to_owned());
        let header = Header::read(&dir)?;
        if let (Some(recorded), Some(found)) = (header.base_bytes, base.as_ref().map(|base| base.size()))
            && recorded != found
        {
            return Err(Error::BaseImageSize { recorded, found });
        }
        let mut pages = Pages::new(dir, header, base, &BUDGET);
        pages.source = source;
        Ok(Store { pages: Arc::new(pages) })
    }

    /// The sizes of the planes.
    pub fn layout(&self) -> Layout {
        self.pages.header.layout
    }

    /// The checkpoints committed so far, ascending.
    pub fn checkpoints(&self) -> Result<Vec<CheckpointId>> {
        self.pages.dir.list_checkpoints()
    }

    /// Reads the description of a checkpoint.
    pub fn manifest(&self, id: CheckpointId) -> Result<Manifest> {
        Manifest::read(&self.pages.dir, &self.pages.header, id)
    }

    /// Opens a checkpoint. This reads its manifest and nothing else.
    pub fn checkpoint(&self, id: CheckpointId) -> Result<Checkpoint> {
        let manifest = self.manifest(id)?;
        self.pages.learn(&manifest.packs);
        Ok(Checkpoint { pages: Arc::clone(&self.pages), manifest: Arc::new(manifest) })
    }

    /// Checks every byte of every file, and every block of the base image that a checkpoint refers to.
    /// An empty list means that all is well.
    pub fn verify(&self) -> Result<Vec<Damage>> {
        verify::verify(&self.pages.reopen(&BUDGET)?)
    }
}
