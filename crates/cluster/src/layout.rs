//! The names of a run's files, as `docs/format.md` gives them, and of those that a central store adds.

use simuboost_store::CheckpointId;
use std::io;
use std::path::Path;

pub(crate) const DESCRIPTION: &str = "run.json";
pub(crate) const HEADER: &str = "store.json";
pub(crate) const PACKS: &str = "packs";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const RESULTS: &str = "results";
/// The folder in which a fast run keeps what the search for landmarks has found, one file for each interval.
const JOINS: &str = "results/joins";
pub(crate) const LOGS: [&str; 2] = ["console.log", "kernel.log"];
/// The folder with the chunks of the base image that are not all zeros.
pub(crate) const IMAGE: &str = "image";
/// The list of those chunks, which is written after them.
pub(crate) const IMAGE_INDEX: &str = "image/index.json";

pub(crate) fn manifest(id: CheckpointId) -> String {
    format!("{CHECKPOINTS}/{:08}.json", id.0)
}

pub(crate) fn chunk(number: u32) -> String {
    format!("{IMAGE}/{number:08}")
}

pub(crate) fn parse_manifest(name: &str) -> Option<CheckpointId> {
    let id = CheckpointId(name.strip_prefix("checkpoints/")?.strip_suffix(".json")?.parse().ok()?);
    (name == manifest(id)).then_some(id)
}

/// The checkpoints that a mark says were removed on purpose.
pub(crate) fn parse_removal_mark(name: &str) -> Option<impl Iterator<Item = CheckpointId> + use<>> {
    let (first, last) = name.strip_prefix("checkpoints/")?.strip_suffix(".gone")?.split_once('-')?;
    Some(CheckpointId(first.parse().ok()?).through(CheckpointId(last.parse().ok()?)))
}

/// The number of a pack, and the hash of its content.
pub(crate) fn parse_pack(name: &str) -> Option<(u32, blake3::Hash)> {
    let (number, hash) = name.strip_prefix("packs/")?.strip_suffix(".pack")?.split_once('-')?;
    Some((number.parse().ok()?, hash.parse().ok()?))
}

/// The name of a file in a machine's directory.
pub(crate) fn at_home(home: &Path, name: &str) -> String {
    home.join(name).display().to_string()
}

/// The folder with the joins of the machine whose directory is `home`.
pub(crate) fn joins(home: &Path) -> String {
    at_home(home, JOINS)
}

/// Whether a file in that folder is a whole join, and not one that is being written.
pub(crate) fn is_join(name: &str) -> bool {
    name.ends_with(".join")
}

/// A name from an untrusted run, if it stays inside the run.
pub(crate) fn inside(name: &(impl AsRef<Path> + ?Sized)) -> io::Result<&str> {
    let name = name.as_ref();
    let plain = |text: &&str| text.split('/').all(|part| !matches!(part, "" | "." | ".."));
    name.to_str().filter(plain).ok_or_else(|| io::Error::other(format!("{name:?} is no name for a file inside a run")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_a_run() {
        assert!(inside("results/001-a b/..x").is_ok());
        for name in ["", "/etc/passwd", "../x", "results/../../x", "a//b", "a/"] {
            assert!(inside(name).is_err(), "{name}");
        }
    }
}
