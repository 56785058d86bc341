//! Several machines in one store. Each has a range of the pages of every plane, and so one manifest commits them all.

use std::ops::Range;

use crate::{Layout, Manifest, PageIndex, Plane, Result};

/// One machine's share of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Its key under [`Part::META_KEY`], and the start of the names of its attachments.
    pub name: String,
    /// Where it starts in each plane.
    pub first: Layout,
    /// How many pages it has there.
    pub size: Layout,
}

impl Part {
    /// Where a manifest's `meta` holds that of each part.
    pub const META_KEY: &str = "parts";

    /// Where one of its pages is in the store.
    pub fn place(&self, plane: Plane, index: PageIndex) -> Result<PageIndex> {
        self.size.check_index(plane, index).map(|()| PageIndex(self.first.pages(plane) + index.0))
    }

    /// What one of its attachments is called in the store.
    pub fn attachment(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    pub(crate) fn whole(layout: Layout) -> Self {
        Part { name: String::new(), first: Layout::default(), size: layout }
    }

    pub(crate) fn range(&self, plane: Plane) -> Range<u64> {
        self.first.pages(plane)..self.first.pages(plane) + self.size.pages(plane)
    }

    /// Leaves the `meta` and the attachments that are its own.
    pub(crate) fn narrow(&self, mut manifest: Manifest) -> Manifest {
        if self.name.is_empty() {
            return manifest;
        }
        let prefix = self.attachment("");
        let own = |(name, attachment): (String, _)| Some((name.strip_prefix(&prefix)?.to_owned(), attachment));
        manifest.attachments = manifest.attachments.into_iter().filter_map(own).collect();
        manifest.meta = manifest.meta[Self::META_KEY][&self.name].clone();
        manifest
    }
}
