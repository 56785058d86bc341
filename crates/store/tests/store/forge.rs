//! Writes a store's files as a stranger could: from the format page alone, with every hash right.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use simuboost_store::Page;

use crate::fixture::ZERO;

pub const PLAIN: u32 = 1;

/// A label and what follows it. The label's length is set when the pack is written.
pub type Frame = (u32, Vec<u8>);

pub struct Forger {
    pub dir: PathBuf,
    key: [u8; 32],
}

fn body(path: &Path) -> Value {
    serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap()["body"].take()
}

impl Forger {
    pub fn new(dir: &Path) -> Forger {
        let key = blake3::Hash::from_hex(body(&dir.join("store.json"))["key"].as_str().unwrap()).unwrap();
        Forger { dir: dir.to_owned(), key: key.into() }
    }

    /// Changes `store.json` or a manifest.
    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let path = self.dir.join(name);
        let mut body = body(&path);
        change(&mut body);
        let check =
            blake3::keyed_hash(if name == "store.json" { &[0; 32] } else { &self.key }, body.to_string().as_bytes());
        fs::write(path, format!("{{\"check\":\"{check}\",\"body\":{body}}}\n")).unwrap();
    }

    /// The entry of `page`, as the only record of a frame.
    pub fn entry(&self, page: &Page, pack: u32, frame: u32) -> u128 {
        let digest = u64::from_le_bytes(blake3::keyed_hash(&self.key, page).as_bytes().as_chunks().0[0]);
        (u128::from(pack) << 32 | u128::from(frame) << 16) << 64 | u128::from(digest)
    }

    pub fn write_pack(&self, number: u32, frames: &[Frame]) {
        let (mut bytes, mut index) = (Vec::new(), Vec::new());
        for (label, stored) in frames {
            let label = (label & !0xffff | u32::try_from(stored.len()).unwrap()).to_le_bytes();
            bytes.extend(label.iter().chain(stored));
            index.extend(label);
        }
        let count = u32::try_from(frames.len()).unwrap().to_le_bytes();
        bytes.extend([&index, &blake3::hash(&index).as_bytes()[..4], &count, b"SBPK"].concat());
        fs::write(self.dir.join(format!("packs/{number:08}-{}.pack", blake3::hash(&bytes))), bytes).unwrap();
    }

    /// Stores `levels` nodes in a new pack, each filled by `node` from the entry of the one below, and gives the root.
    pub fn write_map(&self, pack: u32, levels: u32, mut below: u128, mut node: impl FnMut(u128) -> Page) -> String {
        let frames = (0..levels).map(|frame| {
            let page = node(below);
            below = self.entry(&page, pack, frame);
            (PLAIN << 30 | frame << 16, page.to_vec())
        });
        self.write_pack(pack, &frames.collect::<Vec<_>>());
        format!("{below:x}")
    }
}

/// Removes a pack, and gives its number and its frames.
pub fn take_pack(path: &Path) -> (u32, Vec<Frame>) {
    let bytes = fs::read(path).unwrap();
    fs::remove_file(path).unwrap();
    let word = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap());
    let mut at = 0;
    let frames = (0..word(bytes.len() - 8)).map(|_| {
        let (label, start) = (word(at), at + 4);
        at = start + (label & 0xffff) as usize;
        (label, bytes[start..at].to_vec())
    });
    (path.file_name().unwrap().to_str().unwrap()[..8].parse().unwrap(), frames.collect())
}

/// A node whose every entry is `entry`.
pub fn repeating(entry: u128) -> Page {
    let mut node = ZERO;
    node.as_chunks_mut().0.fill(entry.to_le_bytes());
    node
}
