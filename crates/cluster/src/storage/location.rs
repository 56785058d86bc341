//! Where a run lives, as the user names it.

use super::s3::{Account, Bucket};
use super::{Directory, ObjectStore};
use crate::layout;
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// A directory, or `s3://BUCKET/PREFIX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A directory on any filesystem.
    Directory(PathBuf),
    /// A prefix in an S3-compatible store.
    S3 {
        /// The name of a bucket that exists.
        bucket: String,
        /// What the keys start with, without a slash at either end.
        prefix: String,
    },
}

impl Location {
    /// Anything that is not a URL is a directory.
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let url = text.to_str().and_then(|text| text.split_once("://"));
        let is_scheme = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
        let Some((scheme, rest)) = url.filter(|(scheme, _)| is_scheme(scheme)) else {
            return if text.is_empty() { Err("the name is empty".into()) } else { Ok(Self::Directory(text.into())) };
        };
        if !scheme.eq_ignore_ascii_case("s3") {
            return Err(format!(
                "{text:?} is neither a directory nor s3://BUCKET/NAME; AWS_ENDPOINT_URL names a server"
            ));
        }
        let is_bucket =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match rest.trim_end_matches('/').split_once('/') {
            Some((bucket, prefix)) if is_bucket(bucket) && layout::inside(prefix).is_ok() => {
                Ok(Self::S3 { bucket: bucket.into(), prefix: prefix.into() })
            }
            _ => Err(format!("{text:?} does not have the form s3://BUCKET/NAME")),
        }
    }

    /// Whether both are one directory that exists, perhaps under two names.
    pub(crate) fn is_same_directory(&self, other: &Self) -> bool {
        let identity = |location: &Self| match location {
            Self::Directory(path) => path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino())),
            Self::S3 { .. } => None,
        };
        identity(self).is_some_and(|own| Some(own) == identity(other))
    }

    /// Finds the user's credentials, or the absolute path.
    pub(crate) fn access(&self) -> io::Result<Access> {
        Ok(match self.clone() {
            Self::Directory(path) => Access::Directory(std::path::absolute(path)?.into()),
            Self::S3 { bucket, prefix } => Access::S3 { account: Account::of_user()?.into(), bucket, prefix },
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

/// All that another host needs to reach a location, secrets included.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Access {
    Directory(OsString),
    S3 { account: Box<Account>, bucket: String, prefix: String },
}

impl Access {
    pub fn open(&self) -> io::Result<Arc<dyn ObjectStore>> {
        Ok(match self {
            Self::Directory(path) => Arc::new(Directory::new(path.as_ref())),
            Self::S3 { account, bucket, prefix } => Arc::new(Bucket::new(account, bucket, prefix)?),
        })
    }

    /// The directory on this host for the run's small files and results: its own, or one in the user's cache.
    pub fn local_dir(&self) -> io::Result<PathBuf> {
        let (account, bucket, prefix) = match self {
            Self::Directory(path) => return Ok(path.into()),
            Self::S3 { account, bucket, prefix } => (account, bucket, prefix),
        };
        let cache = std::path::absolute(simuboost_guest::cache_directory().map_err(io::Error::other)?)?;
        let hash = blake3::hash(format!("{:?}/{bucket}/{prefix}", account.endpoint).as_bytes()).to_hex();
        Ok(cache.join("runs").join(&hash[..16]).join(Path::new(prefix).file_name().unwrap_or_default()))
    }

    /// What the user should know before guest memory goes there.
    pub fn warning(&self) -> Option<String> {
        let Self::S3 { account, .. } = self else { return None };
        let endpoint = account.endpoint.as_ref().filter(|_| account.is_exposed())?;
        Some(format!("{endpoint} is not HTTPS, so the guest's memory crosses the network unencrypted"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_a_directory_or_a_bucket_with_a_name() {
        let parse = |text: &str| Location::parse(text.as_ref());
        assert_eq!(parse("s3://b.1/runs/ü x/"), Ok(Location::S3 { bucket: "b.1".into(), prefix: "runs/ü x".into() }));
        assert_eq!(parse("./s3://x"), Ok(Location::Directory("./s3://x".into())));
        for text in ["", "s3://", "s3://b", "s3://b/", "s3:///x", "s3://b/../x", "s3://a@b/x", "https://b/x"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
