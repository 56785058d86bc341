//! Files that a run needs unchanged: the kernel, the initrd and the base image.

use super::trust;
use crate::error::on;
use crate::{FileIdentity, FileRole, Result, Unusable};
use serde::{Deserialize, Serialize};
use simuboost_disk::fingerprint;
use std::fs::Metadata;
use std::io::ErrorKind;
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

/// When a file's content is compared with its recorded hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    Always,
    /// Only if its inode or change time is not the recorded one.
    IfTouched,
}

pub(crate) fn stamp(metadata: &Metadata) -> String {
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
    pub(crate) fn check_at(&self, path: &Path, role: FileRole, check: Check) -> Result<()> {
        let recorded =
            Box::new(FileIdentity { path: self.path.clone(), bytes: self.bytes, hash: Some(self.hash.clone()) });
        let metadata = match path.metadata() {
            Ok(metadata) => metadata,
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => return Err(on("read", path)(cause)),
            Err(cause) => return Err(Unusable::FileMissing { role, recorded, path: path.into(), cause }.into()),
        };
        if check == Check::IfTouched && stamp(&metadata) == self.stamp {
            return Ok(());
        }
        // Opening a pipe would wait for a writer.
        let is_readable = metadata.is_file() || metadata.file_type().is_block_device();
        let may_match = is_readable && metadata.len() == self.bytes;
        let hash = may_match.then(|| fingerprint(path).map_err(on("read", path))).transpose()?;
        if hash == recorded.hash {
            return Ok(());
        }
        let found = Box::new(FileIdentity { path: path.into(), bytes: metadata.len(), hash });
        Err(Unusable::FileChanged { role, recorded, found }.into())
    }
}
