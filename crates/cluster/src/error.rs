//! What can go wrong on a cluster or with a central store.
//!
//! Inside this crate errors travel as [`io::Error`], because most pass through readers and writers. [`fatal`] takes
//! the [`ClusterError`] out again, and the caller finds it in [`Error::Cluster`].

use simuboost_engine::Error;
use simuboost_store::CheckpointId;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;

/// Why work on a cluster or with a central store failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
#[non_exhaustive]
pub enum ClusterError {
    #[error("{location} holds something other than this run, and is never overwritten")]
    Occupied { location: String },
    #[error("{location} is no run: it has no {file}")]
    NotARun { location: String, file: String },
    #[error(
        "{dir:?} holds a recording for {location} that was not uploaded to its end; `simuboost copy` it, or remove it"
    )]
    UnsentRecording { dir: PathBuf, location: String },
    #[error("{cause}; the run is safe in {dir:?}, and `simuboost copy` sends the rest to {location}")]
    UploadUnfinished { cause: io::Error, dir: PathBuf, location: String },
    #[error("{count} checkpoints, from {first} on, were removed from {dir:?} before they reached {location}")]
    RemovedBeforeUpload { first: CheckpointId, count: usize, dir: PathBuf, location: String },
    #[error(
        "there are no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the profile \
         {profile:?} keys in ~/.aws/credentials"
    )]
    NoCredentials { profile: String },
    #[error("the S3 endpoint {0:?} is not a URL such as https://HOST:9000")]
    BadEndpoint(String),
    #[error("others may use the file (mode {mode:o}); name a --shared-dir on a filesystem that keeps modes")]
    KeyNotPrivate { mode: u32 },
    #[error("{node} cannot reach the submitting host ({attempts}); --address and --port choose where that listens")]
    Unreachable { node: String, attempts: String },
    #[error("it has simuboost {here}, and the submitting host has {there}")]
    OtherBuild { here: String, there: String },
    #[error("a message has {bytes} bytes, more than the limit of {limit}")]
    MessageTooLong { bytes: usize, limit: usize },
    #[error("cannot run {program}: {cause}; --on slurm needs a host from which jobs are submitted")]
    NoSlurm { program: String, cause: io::Error },
    #[error("{program} failed ({status}): {stderr}")]
    SlurmFailed { program: String, status: std::process::ExitStatus, stderr: String },
    #[error("Slurm has no nodes in the partition {wanted:?}; its partitions are: {}", known.join(", "))]
    NoSuchPartition { wanted: String, known: Vec<String> },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error(transparent)]
    Other(io::Error),
}

impl From<ClusterError> for io::Error {
    fn from(error: ClusterError) -> Self {
        let kind = if let ClusterError::Io { cause, .. } = &error { cause.kind() } else { io::ErrorKind::Other };
        Self::new(kind, error)
    }
}

/// An adapter for `map_err` that says what could not be done, and keeps the error's kind.
pub(crate) fn cannot<E: Into<io::Error>>(action: impl Display) -> impl FnOnce(E) -> io::Error {
    move |cause| ClusterError::Io { action: action.to_string(), cause: cause.into() }.into()
}

/// An error that ends the whole operation, because another attempt would fail in the same way.
pub(crate) fn fatal(error: impl Into<io::Error>) -> Error {
    let error: ClusterError = error.into().downcast().unwrap_or_else(ClusterError::Other);
    Error::Cluster(Box::new(error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Location, Upload};
    use simuboost_engine::Context;

    #[test]
    fn a_caller_can_match_the_cause() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("thesis"), "mine").unwrap();
        let taken = Location::Directory(dir.path().into());
        let refusal = Upload::behind(&taken, &taken, &Context::new(|_| {})).err().unwrap();
        assert!(refusal.affects_every_interval());
        let Error::Cluster(cause) = refusal else { panic!("{refusal:?}") };
        assert!(matches!(cause.downcast_ref(), Some(ClusterError::Occupied { .. })), "{cause:?}");
    }
}
