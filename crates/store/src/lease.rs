//! Keeps a prune away from checkpoints that are in use, in this process or another.
//!
//! A prune goes from the oldest checkpoint on and stops at the first whose manifest it cannot lock, so a shared lock on
//! one manifest protects all later ones too. The lock ends with its process, however that ends.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::Arc;

use crate::directory::{Directory, open_regular};
use crate::{CheckpointId, Error, Result};

/// While this or a clone of it exists, no prune removes its checkpoint or a later one.
#[derive(Clone)]
pub struct Lease {
    pub(crate) first: CheckpointId,
    _manifest: Arc<File>,
}

impl Lease {
    pub(crate) fn take(dir: &Directory, first: CheckpointId) -> Result<Lease> {
        let path = dir.manifest(first);
        let gone = || Error::NoCheckpoint { dir: dir.0.clone(), id: first };
        let (manifest, _) =
            open_regular(&path).map_err(|error| if error.is_io(ErrorKind::NotFound) { gone() } else { error })?;
        // Where the filesystem has no locks, a prune refuses to start.
        let _ = crate::lock::wait(|| manifest.lock_shared());
        if path.exists() { Ok(Lease { first, _manifest: Arc::new(manifest) }) } else { Err(gone()) }
    }

    /// On the oldest checkpoint whose manifest can be opened, if there is one.
    pub(crate) fn take_oldest(dir: &Directory) -> Result<Option<Lease>> {
        loop {
            let ids = dir.list_checkpoints()?;
            let lease = ids.iter().find_map(|&id| Lease::take(dir, id).ok());
            // A rolling prune may have overtaken the listing.
            if lease.is_some() || dir.list_checkpoints()? == ids {
                return Ok(lease);
            }
        }
    }
}
