//! What can go wrong only while a guest is recorded, restored or controlled.

use simuboost_model::Ending;
use simuboost_qemu::Version;
use std::io;
use std::path::PathBuf;

/// Why a live guest, or the control of one, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and its fields mean")]
pub enum RecordError {
    #[error("{path:?} already exists, and a run is never overwritten; choose another -o")]
    OutputExists { path: PathBuf },
    /// The error of a machine on another host, of which only the text is known.
    #[error("{0}")]
    OnHost(String),
    #[error(
        "QEMU {version} is not among the tested versions ({}), and it failed a short test of record and replay, so \
         name a tested one with --qemu: {cause}",
        Version::tested()
    )]
    SelfTestFailed { version: Version, cause: Box<crate::Error> },
    #[error("KVM is not available here: {reason}")]
    NoKvm { reason: String },
    #[error("{ending} before the first checkpoint; the guest said:\n{log}")]
    EndedEarly { ending: Ending, log: String },
    #[error("the guest cannot go on: {reason}")]
    GuestFailed { reason: String },
    #[error("the run is complete, but nothing was copied out: {reason}")]
    NotCopiedOut { reason: String },
    #[error("the last {bytes} bytes of the guest's output are lost, because {path:?} cannot be written: {cause}")]
    OutputLost { path: PathBuf, bytes: usize, cause: io::Error },
    #[error("the recorder's {name} thread has died")]
    ThreadDied { name: &'static str },
    #[error("the machine got an order that it was not prepared for")]
    OrderOutOfTurn,
    #[error("nothing on this host is recording into {dir:?}")]
    NotRecording { dir: PathBuf },
    #[error("the process that answers for {dir:?} is neither yours nor its owner's")]
    ForeignRecorder { dir: PathBuf },
    #[error("the recording into {dir:?} ended before it could answer")]
    NoAnswer { dir: PathBuf },
    /// The recorder's reason for refusing a request.
    #[error("{0}")]
    RequestRefused(String),
}
