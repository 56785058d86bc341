//! What can go wrong in a store.

use std::io;
use std::path::{Path, PathBuf};

use crate::manifest::MAX_ATTACHMENTS;
use crate::{CheckpointId, FORMAT_VERSION, Layout, PageIndex, Plane};

/// A failure to read or write checkpoints.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {problem}; `simuboost verify` lists the checkpoints that need it", file.display())]
    Damaged { file: PathBuf, problem: String },
    #[error("{} holds no checkpoints (store.json is missing); name a run directory", .0.display())]
    NotAStore(PathBuf),
    #[error("{} already holds checkpoints; choose a new directory", .0.display())]
    AlreadyExists(PathBuf),
    #[error("{} has format version {found}, but this simuboost reads version {FORMAT_VERSION}; use the simuboost that recorded it", file.display())]
    Version { file: PathBuf, found: u64 },
    #[error("{} has no checkpoint {id}; `simuboost list` shows the ones it has", dir.display())]
    NoCheckpoint { dir: PathBuf, id: CheckpointId },
    #[error("checkpoint {id} has no attachment named {name:?}")]
    NoAttachment { id: CheckpointId, name: String },
    #[error("attachment {name:?} has {bytes} bytes, which is more than can be held")]
    AttachmentTooLarge { name: String, bytes: u64 },
    #[error("a checkpoint can have at most {MAX_ATTACHMENTS} attachments")]
    TooManyAttachments,
    #[error("the manifest would have {0} bytes, which is too many; put large data in an attachment")]
    ManifestTooLarge(usize),
    #[error("page {index} is outside the {pages} pages of {plane}")]
    OutOfRange { plane: Plane, index: PageIndex, pages: u64 },
    #[error("{pages} pages of {plane} are more than the limit of {}", Layout::MAX_PAGES)]
    PlaneTooLarge { plane: Plane, pages: u64 },
    #[error("this page is kept in the base image, but the run was opened without it")]
    NoBaseImage,
    #[error("the base image has {found} bytes, but had {recorded} when the run was recorded; restore the original")]
    BaseImageSize { recorded: u64, found: u64 },
    #[error("block {0} of the base image has changed since the run was recorded; restore the original")]
    BaseImageChanged(PageIndex),
    #[error("cannot read block {block} of the base image: {cause}")]
    BaseImageRead { block: PageIndex, cause: io::Error },
    #[error("cannot compare checkpoints of different runs")]
    DifferentRuns,
    #[error("cannot deliver page {index}: {cause}")]
    Delivery { index: PageIndex, cause: io::Error },
    #[error("a copy, or another prune or repair, is working on {}; try again when it has ended", .0.display())]
    Busy(PathBuf),
    #[error("{} is being recorded; repair it when the recording has ended", .0.display())]
    BeingRecorded(PathBuf),
    #[error("the run has used up its numbers for packs or checkpoints; record a new one")]
    OutOfNumbers,
    #[error("an earlier write of this checkpoint failed; begin it again")]
    DraftFailed,
}

impl Error {
    /// An adapter for `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io { action, path: path.to_owned(), cause }
    }

    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == kind)
    }

    pub(crate) fn damaged(file: &Path, problem: impl Into<String>) -> Error {
        Error::Damaged { file: file.to_owned(), problem: problem.into() }
    }
}
