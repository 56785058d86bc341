//! The JSON files of a store: its header, and one manifest for each checkpoint.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::ops::AddAssign;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::address::ZERO_PAGE;
use crate::directory::{Directory, PartialFile, Temporary, read_small};
use crate::entry::{Entry, Key, PackNumber};
use crate::map::PageMap;
use crate::pages::Pages;
use crate::{CheckpointId, Error, FORMAT_VERSION, Layout, PAGE_SIZE, PageIndex, Plane, Result};

const MAX_FILE_BYTES: usize = 16 << 20;
pub(crate) const MAX_ATTACHMENTS: usize = 4096;

/// Bytes that each technique saved, out of the pages that a checkpoint was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Savings {
    /// Pages of zeros, other than the `free` ones.
    pub zero: u64,
    /// RAM pages that held data and are now zero.
    pub free: u64,
    /// Pages equal to another page of this checkpoint.
    pub duplicate_within: u64,
    /// Pages equal to one of an earlier checkpoint, unchanged ones included.
    pub duplicate_earlier: u64,
    /// Pages equal to a block of the base image or of the guest's disk.
    pub disk_backed: u64,
    /// Parts of pages that an earlier page supplies.
    pub delta: u64,
    /// What compression took off the rest.
    pub compression: u64,
}

impl Savings {
    /// The sum over all techniques.
    pub fn total(&self) -> u64 {
        let Savings { zero, free, duplicate_within, duplicate_earlier, disk_backed, delta, compression } = *self;
        [zero, free, duplicate_within, duplicate_earlier, disk_backed, delta, compression]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

impl AddAssign for Savings {
    fn add_assign(&mut self, other: Savings) {
        self.zero = self.zero.saturating_add(other.zero);
        self.free = self.free.saturating_add(other.free);
        self.duplicate_within = self.duplicate_within.saturating_add(other.duplicate_within);
        self.duplicate_earlier = self.duplicate_earlier.saturating_add(other.duplicate_earlier);
        self.disk_backed = self.disk_backed.saturating_add(other.disk_backed);
        self.delta = self.delta.saturating_add(other.delta);
        self.compression = self.compression.saturating_add(other.compression);
    }
}

/// The description of one checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Which checkpoint this is.
    pub id: CheckpointId,
    /// What the caller gave to [`Draft::commit`](crate::Draft::commit).
    pub meta: serde_json::Value,
    /// The size of every file that the checkpoint added to the run, this manifest included.
    #[serde(skip)]
    pub stored_bytes: u64,
    /// What each technique saved.
    pub savings: Savings,
    pub(crate) roots: [Entry; 3],
    pub(crate) attachments: BTreeMap<String, Attachment>,
    pub(crate) packs: Vec<PackName>,
}

/// A string of bytes, kept as pages under a map of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub bytes: u32,
    pub root: Entry,
}

impl Attachment {
    pub fn map(self) -> PageMap {
        PageMap { root: self.root, pages: u64::from(self.bytes).div_ceil(PAGE_SIZE as u64) }
    }

    /// Gives its bytes to `take`, in order.
    pub fn read(self, pages: &Pages, mut take: impl FnMut(&[u8])) -> Result<()> {
        let mut cursor = self.map().cursor();
        let mut page = ZERO_PAGE;
        let mut left = self.bytes as usize;
        let mut seen = HashSet::new();
        for index in (0..self.map().pages).map(PageIndex) {
            let entry = cursor.get(pages, index)?;
            // A writer gives each page a record of its own, so a small forgery cannot claim gigabytes.
            if !seen.insert(entry.location) {
                return Err(pages.blame(entry.location, "occurs twice in one attachment"));
            }
            pages.read(entry, &mut page)?;
            take(&page[..left.min(PAGE_SIZE)]);
            left = left.saturating_sub(PAGE_SIZE);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PackName {
    pub number: PackNumber,
    #[serde(with = "hex")]
    pub hash: [u8; 32],
    pub bytes: u32,
}

impl Manifest {
    pub(crate) fn map(&self, layout: &Layout, plane: Plane) -> PageMap {
        PageMap { root: self.roots[plane as usize], pages: layout.pages(plane) }
    }

    pub(crate) fn read(dir: &Directory, header: &Header, id: CheckpointId) -> Result<Manifest> {
        let path = dir.manifest(id);
        let text = read_small(&path, MAX_FILE_BYTES)?.ok_or_else(|| Error::NoCheckpoint { dir: dir.0.clone(), id })?;
        let mut manifest: Manifest = unseal(&path, &text, &header.key())?;
        if manifest.id != id {
            return Err(Error::damaged(&path, format!("it describes checkpoint {}", manifest.id)));
        }
        if manifest.attachments.len() > MAX_ATTACHMENTS {
            return Err(Error::damaged(&path, format!("it has more than the limit of {MAX_ATTACHMENTS} attachments")));
        }
        manifest.count_bytes(header, text.len());
        Ok(manifest)
    }

    pub(crate) fn write(&mut self, dir: &Directory, header: &Header) -> Result<()> {
        let text = seal(self, &header.key());
        if text.len() > MAX_FILE_BYTES {
            return Err(Error::ManifestTooLarge(text.len()));
        }
        self.count_bytes(header, text.len());
        let mut file = PartialFile::create(dir.checkpoints(), Temporary::Draft)?;
        file.write(text.as_bytes())?;
        file.publish(&dir.manifest(self.id))
    }

    fn count_bytes(&mut self, header: &Header, own: usize) {
        let shared = if self.id.0 == 0 { header.text().len() } else { 0 };
        self.stored_bytes = (own + shared) as u64 + self.packs.iter().map(|pack| u64::from(pack.bytes)).sum::<u64>();
    }
}

/// What holds for all checkpoints of a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Header {
    version: u32,
    pub layout: Layout,
    pub base_bytes: Option<u64>,
    #[serde(with = "hex")]
    key: [u8; 32],
    /// A fork has its parent's key. This tells its header from the parent's, and from those of other forks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fork: Option<String>,
}

/// The header holds the run's key, so its own check uses a fixed one.
const HEADER_KEY: Key = Key([0; 32]);

impl Header {
    pub fn new(layout: Layout, base_bytes: Option<u64>) -> Result<Header> {
        layout.check()?;
        Ok(Header { version: FORMAT_VERSION, layout, base_bytes, key: random_bytes()?, fork: None })
    }

    pub fn for_fork(&self) -> Result<Header> {
        Ok(Header { fork: Some(blake3::Hash::from(random_bytes()?).to_string()), ..self.clone() })
    }

    pub fn key(&self) -> Key {
        Key(self.key)
    }

    fn text(&self) -> String {
        seal(self, &HEADER_KEY)
    }

    pub fn read(dir: &Directory) -> Result<Header> {
        let path = dir.header();
        let text = read_small(&path, MAX_FILE_BYTES)?.ok_or_else(|| Error::NotAStore(dir.0.clone()))?;
        // The version comes first, because another version may check its files in another way.
        let loose: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        if let Some(found) = loose["body"]["version"].as_u64().filter(|&found| found != u64::from(FORMAT_VERSION)) {
            return Err(Error::Version { file: path, found });
        }
        let header: Header = unseal(&path, &text, &HEADER_KEY)?;
        header.layout.check()?;
        Ok(header)
    }

    pub fn write(&self, dir: &Directory) -> Result<()> {
        let mut file = PartialFile::create(dir.0.clone(), Temporary::Draft)?;
        file.write(self.text().as_bytes())?;
        file.publish(&dir.header())
    }
}

fn random_bytes() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    let random = Path::new("/dev/urandom");
    File::open(random).and_then(|mut file| file.read_exact(&mut bytes)).map_err(Error::io("read", random))?;
    Ok(bytes)
}

const SEAL_END: &str = "}\n";

fn seal_start(body: &[u8], key: &Key) -> String {
    format!(r#"{{"check":"{}","body":"#, blake3::keyed_hash(&key.0, body))
}

/// A JSON document that carries the hash of its own body.
fn seal(body: &impl Serialize, key: &Key) -> String {
    let body = serde_json::to_string(body).expect("every map in a manifest has string keys");
    seal_start(body.as_bytes(), key) + &body + SEAL_END
}

fn unseal<T: DeserializeOwned>(path: &Path, text: &[u8], key: &Key) -> Result<T> {
    let (_, body) = text
        .strip_suffix(SEAL_END.as_bytes())
        .and_then(|text| text.split_at_checked(seal_start(&[], key).len()))
        .filter(|(start, body)| *start == seal_start(body, key).as_bytes())
        .ok_or_else(|| Error::damaged(path, "its content does not match its hash"))?;
    serde_json::from_slice(body).map_err(|error| Error::damaged(path, error.to_string()))
}

mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&blake3::Hash::from(*bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u8; 32], D::Error> {
        blake3::Hash::from_hex(String::deserialize(deserializer)?).map(Into::into).map_err(de::Error::custom)
    }
}
