//! Finds damage in a store, and the checkpoints that it affects.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::Serialize;

use crate::address::ZERO_PAGE;
use crate::entry::Entry;
use crate::inventory::{Ids, Inventory};
use crate::map::{PageMap, Span};
use crate::pages::Pages;
use crate::{CheckpointId, Error, Manifest, Plane, Result, pack};

/// A gap in the numbering lists at most this many of the checkpoints that it lacks.
const MAX_LISTED: usize = 10_000;

/// A file that is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// The file. The store does not know where the base image is, and calls it [`Damage::BASE_IMAGE`].
    pub file: PathBuf,
    /// The first problem found in it.
    pub problem: String,
    /// The checkpoints that cannot be read because of it, ascending.
    pub checkpoints: Vec<CheckpointId>,
}

impl Damage {
    /// What [`Damage::file`] holds for the base image.
    pub const BASE_IMAGE: &str = "base image";
}

/// The first error in one file, and the checkpoints that met an error there.
pub(crate) struct Finding {
    pub error: Error,
    pub checkpoints: BTreeSet<CheckpointId>,
}

#[derive(Default)]
struct Findings {
    positions: BTreeMap<PathBuf, usize>,
    found: Vec<Finding>,
}

impl Findings {
    /// Gives the position of the finding for the error's file.
    fn note(&mut self, error: Error) -> usize {
        *self.positions.entry(describe(&error).0).or_insert_with(|| {
            self.found.push(Finding { error, checkpoints: BTreeSet::new() });
            self.found.len() - 1
        })
    }

    fn add(&mut self, error: Error, checkpoints: impl IntoIterator<Item = CheckpointId>) {
        let position = self.note(error);
        self.found[position].checkpoints.extend(checkpoints);
    }
}

/// The file at fault, and what is wrong with it.
fn describe(error: &Error) -> (PathBuf, String) {
    match error {
        Error::Damaged { file, problem } => (file.clone(), problem.clone()),
        Error::Io { path, .. } if error.is_io(ErrorKind::NotFound) => (path.clone(), "it is missing".into()),
        Error::Io { action, path, cause } => (path.clone(), format!("cannot {action} it: {cause}")),
        Error::NoCheckpoint { dir, .. } => (dir.clone(), error.to_string()),
        of_the_base_image => (Damage::BASE_IMAGE.into(), of_the_base_image.to_string()),
    }
}

pub(crate) fn listed(ids: Ids) -> impl Iterator<Item = CheckpointId> {
    ids.take(MAX_LISTED).map(CheckpointId)
}

pub(crate) fn verify(pages: &Pages) -> Result<Vec<Damage>> {
    let dir = &pages.dir;
    let mut findings = Findings::default();
    let inventory = Inventory::read(dir)?;
    for ids in inventory.missing() {
        let problem = match u64::from(ids.end() - ids.start()) + 1 {
            1 => "it is missing".to_owned(),
            count => format!("it is the first of {count} missing manifests"),
        };
        findings.add(Error::damaged(&dir.manifest(CheckpointId(*ids.start())), problem), listed(ids));
    }
    for (number, hash) in dir.list_packs()? {
        // A prune or a failed draft may have removed it since.
        match pack::check_file(&dir.pack(number, &hash), &hash) {
            Err(error) if !error.is_io(ErrorKind::NotFound) => findings.add(error, []),
            _ => {}
        }
    }
    for Finding { error, checkpoints } in read_checkpoints(pages, &inventory.present) {
        findings.add(error, checkpoints);
    }
    let damage = findings.positions.into_values().map(|position| {
        let Finding { error, checkpoints } = &findings.found[position];
        let (file, problem) = describe(error);
        Damage { file, problem, checkpoints: checkpoints.iter().copied().collect() }
    });
    Ok(damage.collect())
}

/// Reads all that `ids` hold, but for the disk blocks that still have their initial entry.
pub(crate) fn read_checkpoints(pages: &Pages, ids: &[CheckpointId]) -> Vec<Finding> {
    let mut findings = Findings::default();
    let mut planes = Plane::ALL.map(|_| PlaneCheck::default());
    for &id in ids {
        let manifest = match Manifest::read(&pages.dir, &pages.header, id) {
            Ok(manifest) => manifest,
            Err(error) => {
                findings.add(error, [id]);
                continue;
            }
        };
        pages.learn(&manifest.packs);
        for (plane, check) in Plane::ALL.into_iter().zip(&mut planes) {
            check.advance(manifest.map(&pages.header.layout, plane), pages, &mut findings);
            for &position in check.unreadable.values() {
                findings.found[position].checkpoints.insert(id);
            }
        }
        for attachment in manifest.attachments.values() {
            if let Err(error) = attachment.read(pages, |_| {}) {
                findings.add(error, [id]);
            }
        }
    }
    findings.found
}

/// What is known of a plane's last map, so that only the differences from it need reading.
#[derive(Default)]
struct PlaneCheck {
    root: Entry,
    /// Each with the position of its finding.
    unreadable: BTreeMap<Span, usize>,
}

impl PlaneCheck {
    fn advance(&mut self, map: PageMap, pages: &Pages, findings: &mut Findings) {
        let mut page = ZERO_PAGE;
        let walked = map.walk(std::mem::replace(&mut self.root, map.root), pages, &mut |span, entry| {
            self.unreadable.remove(&span);
            let read = match entry {
                Ok(Entry::INITIAL) => Ok(()),
                Ok(_) if span.level > 0 => return Ok(()),
                entry => entry.and_then(|entry| pages.read(entry, &mut page)),
            };
            // The walk ends here, so nothing that was below this entry is part of the new map.
            while let Some((&below, _)) = self.unreadable.range(span.overlapping()).next() {
                self.unreadable.remove(&below);
            }
            self.unreadable.extend(read.err().map(|error| (span, findings.note(error))));
            Ok(())
        });
        walked.expect("the visitor never fails");
    }
}
