//! A checkpoint's RAM and disk as plain bytes.

use crate::{Result, on};
use simuboost_analysis::{Arch, GuestImage};
use simuboost_store::{BaseImage, Checkpoint, PAGE_SIZE, PageIndex, Plane};
use simuboost_symbols::{LowerLayer, Medium, NoLayout, RunningKernel};
use std::io;
use std::sync::Arc;

/// Reads a checkpoint at byte offsets.
pub struct View(pub Checkpoint);

impl View {
    fn bytes(&self, plane: Plane) -> u64 {
        self.0.layout().pages(plane) * PAGE_SIZE as u64
    }

    /// Reads zeros past the end.
    fn read(&self, plane: Plane, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        let mut page = [0; PAGE_SIZE];
        while !into.is_empty() && offset < self.bytes(plane) {
            self.0.read_page(plane, PageIndex(offset / PAGE_SIZE as u64), &mut page).map_err(io::Error::other)?;
            let wanted = &page[usize::try_from(offset % PAGE_SIZE as u64).map_err(io::Error::other)?..];
            let (part, rest) = into.split_at_mut(wanted.len().min(into.len()));
            part.copy_from_slice(&wanted[..part.len()]);
            offset += part.len() as u64;
            into = rest;
        }
        into.fill(0);
        Ok(())
    }

    /// The Linux that is running in it. The outer result fails only if the checkpoint cannot be read.
    pub fn kernel(self, arch: Arch) -> Result<Result<RunningKernel, NoLayout>> {
        let ram = Medium::new(self.ram_size(), move |offset, into| self.read_ram(offset, into));
        RunningKernel::find(arch, &ram).map_err(on("search", "the guest's RAM"))
    }

    /// The disk, as a place to read the guest's files from.
    pub fn files(self) -> Result<Medium> {
        let lower = self.lower_layer().map_err(on("read", "the guest's disk"))?;
        Ok(Medium::new(self.disk_size(), move |offset, into| self.read_disk(offset, into)).with_lower_layer(lower))
    }

    /// The disk, whose size in sectors need not be whole pages.
    pub fn into_disk(self, bytes: u64) -> impl BaseImage {
        DiskView { view: self, bytes }
    }

    /// All that the checkpoint holds of the disk, the host's files included.
    pub fn whole_disk(&self) -> Arc<dyn BaseImage> {
        Arc::new(View(self.0.clone()).into_disk(self.bytes(Plane::Disk)))
    }
}

struct DiskView {
    view: View,
    bytes: u64,
}

impl BaseImage for DiskView {
    fn size(&self) -> u64 {
        self.bytes
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.view.read(Plane::Disk, offset, into)
    }
}

impl GuestImage for View {
    fn ram_size(&self) -> u64 {
        self.bytes(Plane::Ram)
    }

    fn read_ram(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read(Plane::Ram, offset, into)
    }

    fn disk_size(&self) -> u64 {
        self.bytes(Plane::Disk)
    }

    fn read_disk(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read(Plane::Disk, offset, into)
    }

    fn lower_layer(&self) -> io::Result<LowerLayer> {
        let extents = simuboost_hostview::files(&*self.whole_disk())?;
        let upper_directory = if extents.is_empty() { "" } else { simuboost_guest::UPPER_DIRECTORY };
        let files = extents.into_iter().map(|file| (file.path.display().to_string(), file.range)).collect();
        Ok(LowerLayer { files, upper_directory })
    }
}
