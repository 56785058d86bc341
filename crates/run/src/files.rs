//! Files that a run needs unchanged: the kernel, the initrd and the base image.

use super::trust;
use crate::error::on;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use simuboost_disk::fingerprint;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// A file's place and content, as they were at the recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NeededFile {
    /// Relative to the run if it is inside.
    pub path: PathBuf,
    bytes: u64,
    hash: String,
    /// Inode and change time. While they hold, the file need not be hashed again.
    stamp: String,
    /// For a file outside the run: shows that the user, and no stranger, has named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

fn stamp(metadata: &Metadata) -> String {
    format!("{}:{}.{:09}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}

impl NeededFile {
    /// Hashes the file at `path`, for the run in `run_dir`.
    pub fn describe(path: &Path, run_dir: &Path) -> Result<Self> {
        Self::with_hash(path, run_dir, fingerprint(path).map_err(on("read", path))?)
    }

    /// The same content in another place.
    pub(crate) fn found_at(&self, path: &Path, run_dir: &Path) -> Result<Self> {
        Self::with_hash(path, run_dir, self.hash.clone())
    }

    fn with_hash(path: &Path, run_dir: &Path, hash: String) -> Result<Self> {
        let metadata = path.metadata().map_err(on("read", path))?;
        let file = Self {
            path: path.strip_prefix(run_dir).unwrap_or(path).to_owned(),
            bytes: metadata.len(),
            hash,
            stamp: stamp(&metadata),
            signature: None,
        };
        Ok(Self { signature: file.path.is_absolute().then(|| trust::sign(&file.signed_text())).flatten(), ..file })
    }

    /// Whether both files have the same hash.
    pub fn has_content_of(&self, other: &Self) -> bool {
        self.hash == other.hash
    }

    fn signed_text(&self) -> String {
        serde_json::json!([self.path.to_string_lossy(), self.bytes, self.hash, self.stamp]).to_string()
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.signature.as_ref().is_some_and(|signature| trust::is_signed(&self.signed_text(), signature))
    }

    /// Fails, naming both sides, unless `path` holds what was recorded.
    pub fn check_at(&self, path: &Path, what: &str, always_hash: bool) -> Result<()> {
        let recorded =
            format!("the run was recorded with {:?} ({} bytes, hash {:.16})", self.path, self.bytes, self.hash);
        let metadata = path.metadata().map_err(|cause| {
            let hint = if what == "base image" { "; if it has moved, name it with --base-image" } else { "" };
            Error::Run(format!("the {what} is missing: {recorded}, and {path:?} cannot be read: {cause}{hint}"))
        })?;
        if !always_hash && stamp(&metadata) == self.stamp {
            return Ok(());
        }
        // Opening a pipe would wait for a writer.
        let readable = metadata.is_file() || metadata.file_type().is_block_device();
        let found = if readable && metadata.len() == self.bytes {
            Some(fingerprint(path).map_err(on("read", path))?)
        } else {
            None
        };
        if found.as_ref() == Some(&self.hash) {
            return Ok(());
        }
        let hash = found.map(|hash| format!(", hash {hash:.16}")).unwrap_or_default();
        Err(Error::Run(format!("the {what} has changed: {recorded}, but {path:?} has {} bytes{hash}", metadata.len())))
    }
}
