//! A disk's content that can be taken from a later checkpoint while a guest uses it.

use simuboost_store::BaseImage;
use std::io;
use std::sync::{Arc, PoisonError, RwLock};

pub(crate) struct ReplaceableImage(RwLock<Arc<dyn BaseImage>>);

impl ReplaceableImage {
    pub(crate) fn new(image: Arc<dyn BaseImage>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(image)))
    }

    pub(crate) fn replace(&self, image: Arc<dyn BaseImage>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = image;
    }
}

impl BaseImage for ReplaceableImage {
    fn size(&self) -> u64 {
        self.0.read().unwrap_or_else(PoisonError::into_inner).size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).read_at(offset, buffer)
    }
}
