//! What can go wrong, in words for the user.

use crate::RUN_FORMAT;
use simuboost_model::{CheckpointId, GuestEnding, InstructionCount, MalformedManifest, PAGE_SIZE, RegisterChange};
use simuboost_qemu::Version;
use simuboost_store::PageIndex;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

/// Why recording, simulating or reading a run failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request itself is wrong, and nothing was started.
    #[error("{0}")]
    Usage(String),
    /// The user interrupted work that had nothing to keep yet.
    #[error("interrupted")]
    Interrupted,
    /// A file could not be used.
    #[error("cannot {action} {path:?}: {cause}")]
    File {
        /// What was being done.
        action: &'static str,
        /// To which file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The run cannot be used as it is, or with this QEMU or base image.
    #[error(transparent)]
    Unusable(#[from] Unusable),
    /// Something else that no further attempt would get past, known only in words.
    #[error("{0}")]
    Run(String),
    /// The run names a file of the host, and is not known to be the user's own.
    #[error("{0}, or allow this with --trust")]
    Untrusted(String),
    /// The guest did not get as far as its command.
    #[error("the guest did not start its command: {reason}; its kernel said:\n{log}")]
    Boot {
        /// What happened instead.
        reason: String,
        /// The end of the kernel's console.
        log: String,
    },
    /// The recording ended early. The checkpoints before that are whole.
    #[error("recording failed after {stored} checkpoints, which remain usable: {cause}")]
    Recording {
        /// How many there are.
        stored: u32,
        /// What ended it.
        cause: Box<Error>,
    },
    /// One machine of a group failed.
    #[error("machine {name}{}: {cause}", host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default())]
    Machine {
        /// Which.
        name: String,
        /// Where it ran, if not here.
        host: Option<String>,
        /// How.
        cause: Box<Error>,
    },
    /// A replay did not repeat the recording.
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    /// A replay failed for a reason that is known only in words, as one on another host is.
    #[error("{0}")]
    Replay(String),
    /// The user's merge command failed.
    #[error("the --merge command {0}")]
    MergeCommand(String),
    /// The command that gets a trace failed, or the trace could not be written.
    #[error("the --pipe command {0}")]
    Pipe(String),
    /// The processes of a run's guest cannot be told.
    #[error("the run has no events, because {0}")]
    NoEvents(String),
    /// The debugger's client sent something that is not gdb's protocol.
    #[error("cannot understand gdb: {0}")]
    Gdb(io::Error),
    /// From a live guest, or from the control of one.
    #[error(transparent)]
    Record(#[from] crate::RecordError),
    /// From a cluster or a central store. That crate builds on this one, so its `ClusterError` takes a `downcast_ref`.
    #[error("{0}")]
    Cluster(Box<dyn std::error::Error + Send + Sync>),
    /// From QEMU.
    #[error(transparent)]
    Qemu(#[from] simuboost_qemu::Error),
    /// From guest RAM.
    #[error(transparent)]
    Memory(#[from] simuboost_memory::Error),
    /// From the store.
    #[error(transparent)]
    Store(#[from] simuboost_store::Error),
    /// From building the guest.
    #[error(transparent)]
    Guest(#[from] simuboost_guest::Error),
    /// From an analysis.
    #[error(transparent)]
    Analysis(#[from] simuboost_analysis::Error),
}

/// Names the action and the file in an I/O error.
pub fn on<E: Into<io::Error>>(action: &'static str, path: impl AsRef<Path>) -> impl FnOnce(E) -> Error {
    move |cause| Error::File { action, path: path.as_ref().to_owned(), cause: cause.into() }
}

impl From<MalformedManifest> for Error {
    fn from(error: MalformedManifest) -> Self {
        Unusable::Manifest(error).into()
    }
}

impl Error {
    /// Whether an attempt at any other interval would fail too, so that a simulation should end rather than retry.
    pub fn affects_every_interval(&self) -> bool {
        matches!(self, Self::Unusable(_) | Self::Cluster(_) | Self::Run(_))
    }

    /// Adds QEMU's exit status and last words, if the error is QEMU's.
    pub fn explained_by(self, qemu: &mut simuboost_qemu::Qemu) -> Self {
        match self {
            Self::Qemu(error) => Self::Qemu(qemu.explain(&error)),
            other => other,
        }
    }
}

/// Why a run cannot be used as it is, or on this host.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains its fields")]
pub enum Unusable {
    #[error("{dir:?} is not a run: it has no run.json")]
    NotARun { dir: PathBuf },
    #[error("{path:?} has format {format}, and this simuboost reads formats 1 to {RUN_FORMAT}; upgrade simuboost")]
    Format { path: PathBuf, format: u64 },
    #[error("the run {dir:?} has no checkpoint yet")]
    NoCheckpoint { dir: PathBuf },
    #[error("the run {dir:?} has only one checkpoint, and so no interval")]
    NoInterval { dir: PathBuf },
    #[error("the instruction counts of {dir:?} go backwards")]
    CountsGoBackwards { dir: PathBuf },
    #[error(transparent)]
    Manifest(MalformedManifest),
    #[error("{cause}")]
    Image { path: PathBuf, cause: simuboost_disk::Error },
    #[error(
        "the {role} is missing: the run was recorded with {recorded}, and {path:?} cannot be read: {cause}{}",
        if *role == FileRole::BaseImage { "; if it has moved, name it with --base-image" } else { "" }
    )]
    FileMissing { role: FileRole, recorded: Box<FileIdentity>, path: PathBuf, cause: io::Error },
    #[error("the {role} has changed: the run was recorded with {recorded}, but there is now {found}")]
    FileChanged { role: FileRole, recorded: Box<FileIdentity>, found: Box<FileIdentity> },
    #[error(
        "the run was recorded with QEMU {recorded}, and {program:?} is {found}; name a QEMU {}.{} with --qemu",
        recorded.major, recorded.minor
    )]
    QemuVersion { recorded: Version, program: PathBuf, found: Version },
    #[error("this QEMU's firmware takes {found} bytes, and the recording's took {recorded}; use the same BIOS files")]
    FirmwareSize { recorded: u64, found: u64 },
    #[error("the run passes {arguments:?} to QEMU, which can then read files of this host; allow that with --trust")]
    QemuArguments { arguments: Vec<String> },
    #[error("cannot find the registers in version {version} of QEMU's CPU state")]
    CpuState { version: u32 },
    #[error("the guest's page tables have more than {limit} separate mappings")]
    TooManyMappings { limit: usize },
    #[error(
        "the guest's disk has no ext2, ext3 or ext4 filesystem to take files from; `export --disk` writes all of it"
    )]
    NoFileSystem,
    #[error("cannot read {path:?} on the guest's disk: {problem}")]
    GuestFile { path: PathBuf, problem: String },
}

/// What a run needs a file for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileRole {
    /// The guest's kernel.
    Kernel,
    /// Its initial RAM disk.
    Initrd,
    /// The disk that it booted with.
    BaseImage,
    /// A file that a qcow2 base image builds on.
    BackingFile,
}

impl fmt::Display for FileRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kernel => "kernel",
            Self::Initrd => "initrd",
            Self::BaseImage => "base image",
            Self::BackingFile => "backing file of the base image",
        })
    }
}

/// What tells one file from another.
#[derive(Clone, Debug)]
pub struct FileIdentity {
    /// Where it is.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
    /// Its hash, unless the size already tells.
    pub hash: Option<String>,
}

impl fmt::Display for FileIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hash = self.hash.as_ref().map(|hash| format!(", hash {hash:.16}")).unwrap_or_default();
        write!(f, "{:?} ({} bytes{hash})", self.path, self.bytes)
    }
}

/// How a replay differs from the recording.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains its fields")]
pub enum Mismatch {
    #[error("the replay made no progress for {} seconds, after {replayed} of {recorded} instructions", timeout.as_secs())]
    Stalled { timeout: Duration, replayed: InstructionCount, recorded: InstructionCount },
    #[error("the replay of interval {interval} hangs at instruction {at}; `simuboost verify --replay` checks the run")]
    HungUnderGdb { interval: CheckpointId, at: InstructionCount },
    #[error("the replay of interval {interval} ended at instruction {at}; `simuboost verify --replay` checks the run")]
    EndedUnderGdb { interval: CheckpointId, at: InstructionCount },
    #[error("the replay ran {replayed} instructions, and the recording {recorded}")]
    Instructions { replayed: InstructionCount, recorded: InstructionCount },
    #[error("{blocks} disk blocks differ from checkpoint {checkpoint}, the first at offset {:#x}", offset(*first))]
    Disk { checkpoint: CheckpointId, blocks: usize, first: PageIndex },
    #[error("{pages} pages of RAM differ from checkpoint {checkpoint}, the first at offset {:#x}", offset(*first))]
    Ram { checkpoint: CheckpointId, pages: usize, first: PageIndex },
    #[error("{threads} threads did not end their shares where the search for landmarks had them")]
    Landmarks { threads: u64 },
    #[error("{simulated} in the simulation, but in the recording {recorded}")]
    Ending { simulated: GuestEnding, recorded: GuestEnding },
    /// Each difference goes `from` the recorded value `to` the replayed one.
    #[error("registers differ from checkpoint {checkpoint}: {}", list_registers(differences))]
    Registers { checkpoint: CheckpointId, differences: Vec<RegisterChange> },
}

fn offset(page: PageIndex) -> u64 {
    page.0 * PAGE_SIZE as u64
}

fn list_registers(differences: &[RegisterChange]) -> String {
    const MOST_SHOWN: usize = 8;
    let describe =
        |RegisterChange { cpu, name, from, to }: &RegisterChange| format!("{name} of vCPU {cpu} is {to}, not {from}");
    let mut parts: Vec<_> = differences.iter().take(MOST_SHOWN).map(describe).collect();
    if differences.len() > MOST_SHOWN {
        parts.push(format!("and {} more", differences.len() - MOST_SHOWN));
    }
    parts.join("; ")
}
