//! Keeps a prune away from checkpoints that are in use, in this process or another.
//!
//! A prune goes from the oldest checkpoint on and stops at the first whose manifest it cannot lock, so a shared lock on
//! one manifest protects all later ones too. The lock ends with its process, however that ends.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::io::Errno;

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

    /// Takes a lease on the oldest checkpoint whose manifest can be opened, if there is one.
    pub(crate) fn take_oldest(dir: &Directory) -> Result<Option<Lease>> {
        loop {
            let ids = dir.list_checkpoints()?;
            for &id in &ids {
                match Lease::take(dir, id) {
                    Ok(lease) => return Ok(Some(lease)),
                    // The checkpoint is intact, so it must not be left unprotected.
                    Err(error) if is_out_of_descriptors(&error) => return Err(error),
                    Err(_) => {}
                }
            }
            // A rolling prune may have overtaken the listing.
            if dir.list_checkpoints()? == ids {
                return Ok(None);
            }
        }
    }
}

fn is_out_of_descriptors(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. } if matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)))
}

/// A lease for a reader that follows a recording, such as an upload or a simulation.
///
/// It can be made before the run exists. It [begins](Hold::begin) at the oldest checkpoint, and the reader
/// [advances](Hold::advance) it past those that it has finished with.
#[derive(Default)]
pub struct Hold(Mutex<Option<(Directory, Lease)>>);

impl Hold {
    /// Protects all checkpoints in `dir`. This does nothing if the hold has begun, or there is no checkpoint yet.
    pub fn begin(&self, dir: &Path) -> Result<()> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if held.is_none() {
            let dir = Directory::open(dir)?;
            *held = Lease::take_oldest(&dir)?.map(|lease| (dir, lease));
        }
        Ok(())
    }

    /// Lets a prune remove the checkpoints before `first`.
    pub fn advance(&self, first: CheckpointId) {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // If the new lease cannot be taken, the old one stays: it protects at least the same checkpoints.
        if let Some((dir, lease)) = held.as_mut().filter(|(_, lease)| lease.first < first)
            && let Ok(later) = Lease::take(dir, first)
        {
            *lease = later;
        }
    }
}
