//! Makes a damaged store sound again, with every checkpoint that can still be read.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::directory::{Directory, create_private, remove, sync_directory};
use crate::inventory::{Inventory, gone_mark};
use crate::pages::Pages;
use crate::salvage::salvage;
use crate::verify::{self, listed};
use crate::{CheckpointId, Error, Result, lock, pack};

/// What a repair did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Repair {
    /// Packs that are again exactly as they were written.
    pub restored: Vec<PathBuf>,
    /// Packs that were replaced by what was left of them.
    pub salvaged: Vec<PathBuf>,
    /// Checkpoints that cannot be read any more and are no longer listed, ascending.
    pub lost: Vec<CheckpointId>,
}

/// `pages` must not have read anything yet.
pub(crate) fn repair(pages: &Pages) -> Result<Repair> {
    let dir = &pages.dir;
    let _lock = lock::lock_for_upkeep(dir)?;
    if lock::has_writer(dir)? {
        return Err(Error::BeingRecorded(dir.0.clone()));
    }
    dir.remove_temporary_files()?;
    let mut repair = Repair::default();
    mend_packs(dir, &mut repair)?;

    let inventory = Inventory::read(dir)?;
    let mut lost = BTreeSet::new();
    for finding in verify::read_checkpoints(pages, &inventory.present) {
        match finding.error {
            Error::Damaged { .. } | Error::BaseImageChanged(_) => {}
            error if error.is_io(ErrorKind::NotFound) => {}
            // Missing rights or a missing base image say nothing about the checkpoints.
            error => return Err(error),
        }
        lost.extend(finding.checkpoints);
    }
    for &id in &lost {
        // The mark keeps the manifest's content, in case the missing data turns up.
        let mark = gone_mark(dir, &(id.0..=id.0));
        fs::rename(dir.manifest(id), &mark).map_err(Error::io("create", &mark))?;
    }
    for ids in inventory.missing() {
        create_private(&gone_mark(dir, &ids))?;
        lost.extend(listed(ids));
    }
    sync_directory(&dir.checkpoints())?;
    repair.lost = Vec::from_iter(lost);
    Ok(repair)
}

fn mend_packs(dir: &Directory, repair: &mut Repair) -> Result<()> {
    let mut sound = BTreeSet::new();
    let mut damaged = Vec::new();
    for (number, hash) in dir.list_packs()? {
        match pack::check_file(&dir.pack(number, &hash), &hash) {
            Ok(()) => drop(sound.insert(number)),
            Err(error @ Error::Io { action: "open", .. }) => return Err(error),
            Err(_) => damaged.push((number, hash)),
        }
    }
    damaged.sort_by_key(|&(number, _)| number);
    for (number, hash) in damaged {
        let path = dir.pack(number, &hash);
        if let Err(Error::Damaged { .. }) = pack::open_file(&path) {
            // No pack was ever like this.
            fs::rename(&path, path.with_extension("damaged")).map_err(Error::io("rename", &path))?;
        } else if sound.insert(number) && salvage(dir, number, &path)? == hash {
            repair.restored.push(path);
            continue;
        } else {
            // Another version holds all that is left: the one just written, or one that a crash left beside it.
            remove(&path)?;
        }
        repair.salvaged.push(path);
    }
    sync_directory(&dir.packs())
}
