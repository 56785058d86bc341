//! Finds damage in a store, and the checkpoints that it affects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use serde::Serialize;

use crate::address::ZERO_PAGE;
use crate::directory::open_regular;
use crate::entry::PackNumber;
use crate::map::PageMap;
use crate::pages::Pages;
use crate::{CheckpointId, Error, Manifest, Plane, Result};

/// A gap in the numbering lists at most this many of the checkpoints that it lacks.
const MAX_LISTED: usize = 10_000;

/// A file that is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// The file. The store does not know where the base image is, and calls it [`Damage::BASE_IMAGE`].
    pub file: PathBuf,
    /// The first problem found in it.
    pub problem: String,
    /// The checkpoints that wrote it or cannot be read because of it, ascending.
    pub checkpoints: Vec<CheckpointId>,
}

impl Damage {
    /// What [`Damage::file`] holds for the base image.
    pub const BASE_IMAGE: &str = "base image";
}

#[derive(Default)]
struct Findings(BTreeMap<PathBuf, (String, BTreeSet<CheckpointId>)>);

impl Findings {
    fn add(&mut self, error: Error, checkpoints: impl IntoIterator<Item = CheckpointId>) {
        let (file, problem) = match error {
            Error::Damaged { file, problem } => (file, problem),
            Error::Io { action, path, cause } => (path, format!("cannot {action} it: {cause}")),
            Error::NoCheckpoint { ref dir, .. } => (dir.clone(), error.to_string()),
            of_the_base_image => (Damage::BASE_IMAGE.into(), of_the_base_image.to_string()),
        };
        self.0.entry(file).or_insert((problem, BTreeSet::new())).1.extend(checkpoints);
    }
}

pub(crate) fn verify(pages: &Pages) -> Result<Vec<Damage>> {
    let mut findings = Findings::default();
    let mut checked_packs = BTreeSet::new();
    // For each plane, the latest map without damage. Only what differs from it needs reading.
    let mut sound = HashMap::new();
    let mut expected = 0;
    for id in pages.dir.list_checkpoints()? {
        if id.0 > expected {
            let problem = match id.0 - expected {
                1 => "it is missing".to_owned(),
                count => format!("it is the first of {count} missing manifests"),
            };
            let missing = (expected..id.0).take(MAX_LISTED).map(CheckpointId);
            findings.add(Error::damaged(&pages.dir.manifest(CheckpointId(expected)), problem), missing);
        }
        expected = id.0.saturating_add(1);
        let manifest = match Manifest::read(&pages.dir, &pages.header, id) {
            Ok(manifest) => manifest,
            Err(error) => {
                findings.add(error, [id]);
                continue;
            }
        };
        pages.learn(&manifest.packs);
        for pack in &manifest.packs {
            checked_packs.insert((pack.number, pack.hash));
            check_pack(pages, pack.number, &pack.hash.into()).unwrap_or_else(|error| findings.add(error, [id]));
        }
        for plane in Plane::ALL {
            let map = manifest.map(&pages.header.layout, plane);
            let sound = sound.entry(plane).or_insert(map.emptied());
            if check_map(pages, map, *sound, id, &mut findings)? {
                *sound = map;
            }
        }
        for attachment in manifest.attachments.values() {
            check_map(pages, attachment.map(), attachment.map().emptied(), id, &mut findings)?;
        }
    }
    // These belong to a draft in progress, a crashed one, or a manifest that is lost.
    for (number, hash) in pages.dir.list_packs()? {
        if !checked_packs.contains(&(number, hash.into()))
            && let Err(error) = check_pack(pages, number, &hash)
            && pages.dir.pack(number, &hash).exists()
        {
            findings.add(error, []);
        }
    }
    let damage = findings.0.into_iter();
    Ok(damage.map(|(file, (problem, ids))| Damage { file, problem, checkpoints: Vec::from_iter(ids) }).collect())
}

fn check_pack(pages: &Pages, number: PackNumber, hash: &blake3::Hash) -> Result<()> {
    let path = pages.dir.pack(number, hash);
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(open_regular(&path)?.0).map_err(Error::io("read", &path))?;
    if hasher.finalize() == *hash { Ok(()) } else { Err(Error::damaged(&path, "its content does not match its name")) }
}

/// Reads every page in which `map` differs from `sound`, and tells whether all were good.
fn check_map(pages: &Pages, map: PageMap, sound: PageMap, id: CheckpointId, findings: &mut Findings) -> Result<bool> {
    let mut good = true;
    let mut page = ZERO_PAGE;
    map.walk(sound.root, pages, &mut |_, entry| {
        if let Err(error) = entry.and_then(|entry| pages.read(entry, &mut page)) {
            findings.add(error, [id]);
            good = false;
        }
        Ok(())
    })?;
    Ok(good)
}
