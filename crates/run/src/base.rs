//! A run's base image. That of a group is its machines' images end to end.

use super::{Contents, Description, NeededFile, Run, trust};
use crate::error::on;
use crate::files::Check;
use crate::{FileRole, Result, Unusable};
use simuboost_disk::Image;
use simuboost_store::{BaseImage, PAGE_SIZE};
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

impl Contents {
    /// Where each machine's disk is in the run's base image, and the size of that.
    pub(crate) fn disk_ranges(&self) -> (Vec<Range<u64>>, u64) {
        let (parts, whole) = self.parts();
        let starts = parts.iter().map(|part| part.first.disk_pages * PAGE_SIZE as u64);
        let ranges: Vec<_> = starts.zip(&self.machines).map(|(start, own)| start..start + own.disk_bytes).collect();
        let bytes = if self.is_group() { whole.disk_pages * PAGE_SIZE as u64 } else { ranges[0].end };
        (ranges, bytes)
    }

    /// The base image of a run whose machines have these.
    pub fn join(&self, mut images: Vec<Arc<Image>>) -> Arc<dyn BaseImage> {
        if !self.is_group() {
            return images.remove(0);
        }
        let (ranges, bytes) = self.disk_ranges();
        Arc::new(Concatenated { images: ranges.into_iter().map(|range| range.start).zip(images).collect(), bytes })
    }
}

/// The base image of a group.
struct Concatenated {
    /// Each with its start. The first starts at 0.
    images: Vec<(u64, Arc<Image>)>,
    bytes: u64,
}

impl BaseImage for Concatenated {
    fn size(&self) -> u64 {
        self.bytes
    }

    fn read_at(&self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            let next = self.images.partition_point(|(start, _)| *start <= offset);
            let room = self.images.get(next).map_or(u64::MAX, |(start, _)| start - offset);
            let (part, rest) = into.split_at_mut(into.len().min(usize::try_from(room).unwrap_or(usize::MAX)));
            let (start, image) = &self.images[next - 1];
            image.read_at(offset - start, part)?;
            offset += part.len() as u64;
            into = rest;
        }
        Ok(())
    }
}

/// One machine's disk in a run's base image. The guest cannot read past its end.
struct MachineDisk {
    base: Arc<dyn BaseImage>,
    range: Range<u64>,
}

impl BaseImage for MachineDisk {
    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let inside = usize::try_from(self.size().saturating_sub(offset)).unwrap_or(usize::MAX);
        let (inside, beyond) = into.split_at_mut(into.len().min(inside));
        beyond.fill(0);
        self.base.read_at(self.range.start + offset, inside)
    }
}

impl Run {
    /// The recorded base image, wherever it is.
    pub fn base(&self) -> Result<Arc<dyn BaseImage>> {
        match &self.remote {
            Some(remote) => Ok(Arc::clone(&remote.base)),
            None => self.open_base(Check::IfTouched),
        }
    }

    /// The parts of that which may hold other than zeros, if this host has the files.
    pub fn base_extents(&self) -> Result<Option<Vec<Range<u64>>>> {
        if self.remote.is_some() {
            return Ok(None);
        }
        let images = self.open_images(Check::IfTouched)?;
        let mut extents = Vec::new();
        for (image, Range { start, .. }) in images.iter().zip(self.contents.disk_ranges().0) {
            let own = image.data_extents().map_err(on("read", &image.files()[0]))?;
            extents.extend(own.into_iter().map(|extent| start + extent.start..start + extent.end));
        }
        Ok(Some(extents))
    }

    /// The disk with which this machine booted.
    pub fn own_base(&self) -> Result<Arc<dyn BaseImage>> {
        let range = self.contents.disk_ranges().0.swap_remove(self.position.unwrap_or(0));
        Ok(Arc::new(MachineDisk { base: self.base()?, range }))
    }

    pub(crate) fn open_base(&self, check: Check) -> Result<Arc<dyn BaseImage>> {
        Ok(self.contents.join(self.open_images(check)?))
    }

    fn open_images(&self, check: Check) -> Result<Vec<Arc<Image>>> {
        let mut opened = HashMap::new();
        for description in &self.contents.machines {
            if !opened.contains_key(&description.disk.path) {
                opened.insert(&description.disk.path, Arc::new(self.open_image(description, check)?));
            }
        }
        Ok(self.contents.machines.iter().map(|description| Arc::clone(&opened[&description.disk.path])).collect())
    }

    /// In a group, the user's word goes for the images that are no longer where they were.
    fn moved(&self, description: &Description) -> Option<PathBuf> {
        self.moved_image
            .clone()
            .filter(|_| !self.contents.is_group() || !self.dir.join(&description.disk.path).exists())
    }

    pub(crate) fn image_path(&self, description: &Description) -> PathBuf {
        self.moved(description).unwrap_or_else(|| self.dir.join(&description.disk.path))
    }

    pub(crate) fn open_image(&self, of: &Description, check: Check) -> Result<Image> {
        let Description { disk, disk_format, backing_files, .. } = of;
        let path = self.moved(of).map_or_else(|| self.locate(disk, FileRole::BaseImage), Ok)?;
        disk.check_at(&path, FileRole::BaseImage, check)?;
        // An image that the user recorded, and that has not changed, names only what it named then.
        let own = self.trusted || disk.is_signed() && backing_files.iter().all(NeededFile::is_signed);
        let image = Image::open_with(&path, Some(*disk_format), &|backing| own || self.holds(backing));
        let image = image.map_err(|error| match error {
            simuboost_disk::Error::Forbidden(backing) => trust::refusal(&backing, FileRole::BackingFile),
            cause => Unusable::Image { path, cause }.into(),
        })?;
        for (path, recorded) in image.files().into_iter().skip(1).zip(backing_files) {
            recorded.check_at(&path, FileRole::BackingFile, check)?;
        }
        Ok(image)
    }
}
