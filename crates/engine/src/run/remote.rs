//! A run whose packs and base image are on another host.

use super::Run;
use simuboost_store::{BaseImage, PackSource};
use std::sync::Arc;

/// Where a run's pages come from, when its directory holds only the small files.
#[derive(Clone)]
pub struct Remote {
    /// The packs.
    pub packs: Arc<dyn PackSource>,
    /// The base image as the guest sees it, already known to be the recorded one.
    pub base: Arc<dyn BaseImage>,
}

impl Run {
    /// Reads pages through `remote`.
    #[must_use]
    pub fn with_remote(self, remote: Remote) -> Self {
        Self { remote: Some(remote), ..self }
    }
}
