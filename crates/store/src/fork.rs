//! Gives a new store the packs of another's checkpoint.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::directory::{Directory, PartialFile, Temporary, sync_directory};
use crate::entry::PackNumber;
use crate::live::Marker;
use crate::{Checkpoint, Error, Result, pack};

/// Shares the packs that the planes of `parent` need with `child`, and gives the highest of their numbers.
pub(crate) fn share_packs(parent: &Checkpoint, child: &Directory) -> Result<PackNumber> {
    let mut marker = Marker::new(&parent.pages);
    marker.mark_planes(&parent.manifest)?;
    for &number in marker.packs.keys() {
        parent.pages.with_pack_file(number, |path| share(path, child))?;
    }
    sync_directory(&child.packs())?;
    Ok(marker.packs.into_keys().max().unwrap_or(PackNumber(0)))
}

/// Gives `child` copies of the packs that `parent` itself added.
pub(crate) fn copy_packs(parent: &Checkpoint, child: &Directory) -> Result<()> {
    parent.manifest.packs.iter().try_for_each(|pack| parent.pages.with_pack_file(pack.number, |path| copy(path, child)))
}

/// Neither run ever changes a published file, so they can hold the same one.
fn share(path: &Path, child: &Directory) -> Result<()> {
    pack::open_file(path)?;
    let target = place_of(path, child);
    match fs::hard_link(path, &target) {
        Ok(()) => Ok(()),
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Err(Error::io("create", &target)(cause)),
        Err(_another_filesystem) => copy(path, child),
    }
}

fn copy(path: &Path, child: &Directory) -> Result<()> {
    let (mut source, _) = pack::open_file(path)?;
    let mut copy = PartialFile::create(child.packs(), Temporary::Draft)?;
    copy.copy(&mut source)?;
    copy.publish(&place_of(path, child))
}

fn place_of(pack: &Path, child: &Directory) -> PathBuf {
    child.packs().join(pack.file_name().unwrap_or_default())
}
