//! A run directory: what was recorded, on which machine, and its checkpoints.
//!
//! [`Run`] opens one, and each module adds one thing that can be done with it without starting QEMU: list, verify,
//! export, diff, prune. The crates that record, simulate and debug build on this one, so it also holds what they share:
//! the [`Error`], and the [`Context`] through which a caller follows and interrupts them.
#![forbid(unsafe_code)]

mod advisor;
mod base;
mod contents;
mod context;
mod description;
mod diff;
mod elf_core;
mod error;
mod export;
mod files;
mod flush;
mod guest_files;
mod host_files;
mod joins;
mod listing;
mod machines;
mod names;
mod paging;
mod processor;
mod record_error;
mod remote;
pub mod results;
mod retention;
mod search;
mod share;
mod trust;
mod verify;
mod view;
mod workers;

pub use advisor::IntervalAdvisor;
pub use contents::MAX_MACHINES;
pub use contents::{Contents, DESCRIPTION_FILE, lone_network};
pub use context::{Context, Event};
pub use description::Member;
pub use description::{CommandDetails, Description, HostView, MACHINES, RUN_FORMAT};
pub use error::{Error, FileIdentity, FileRole, Mismatch, Unusable, on};
pub use export::Export;
pub use files::NeededFile;
pub use flush::{AtCut, FlushedBlocks, UNFLUSHED};
pub use guest_files::GuestFiles;
pub use joins::{Join, JoinReplay};
pub use names::check_name;
pub use processor::core_registers_of;
pub use record_error::RecordError;
pub use remote::*;
pub use retention::{NamedCheckpoints, Retention, prune};
pub use search::Pattern;
pub use simuboost_model::{
    ChangedRange, Changes, CheckpointInfo, Cut, Difference, Distance, Ending, GuestFile, HostFile, IntervalReport,
    Listing, MachineInfo, MachineResults, Pruned, RegisterChange, Simulation,
};
pub use simuboost_store::Repair;
pub use verify::Problem;
pub use view::View;
pub use workers::{default_workers, processors, worker_bytes};

use files::Check;
use simuboost_model::{InstructionCount, Span, unbroken_start};
use simuboost_qemu::Program;
use simuboost_store::{CheckpointId, Lease, Store};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of an operation on a run.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The name of a checkpoint's device state.
pub const DEVICES: &str = "devices";
/// The name of the replay log that leads up to a checkpoint.
pub const LOG: &str = "log";

/// The name of the frames that are on their way to a network card at a checkpoint.
pub fn frames_attachment(card: usize) -> String {
    format!("frames-{card}")
}

/// A run, which may still be growing. While it is open, no prune removes a checkpoint of it; but one that was opened
/// before its first checkpoint protects only those that are opened through it.
#[derive(Clone)]
pub struct Run {
    /// Its directory, as an absolute path.
    pub dir: PathBuf,
    /// All of its machines.
    pub contents: Arc<Contents>,
    /// Which machine of a group it is.
    pub position: Option<usize>,
    /// For a whole group, that of its first machine.
    pub description: Description,
    /// Without the base image: enough for manifests.
    index: Store,
    lease: Option<Lease>,
    /// Whether it may name any file of the host.
    pub trusted: bool,
    moved_image: Option<PathBuf>,
    remote: Option<Remote>,
}

impl Run {
    /// Reads its description. One machine of a group is at `GROUP/machines/NAME`.
    pub fn open(dir: &Path) -> Result<Self> {
        if let Some((group, name)) = machines::split(dir)? {
            return Self::open(&group)?.machine(&name);
        }
        let contents = Arc::new(Contents::read(dir)?);
        let description = contents.machines[0].clone();
        let dir = std::path::absolute(dir).map_err(on("find", dir))?;
        let index = Store::open(&dir, None)?;
        let lease = index.lease_all()?;
        let index = index.with_lease(lease.clone());
        let run = Self {
            index,
            lease,
            trusted: false,
            dir,
            contents,
            position: None,
            description,
            moved_image: None,
            remote: None,
        };
        run.check_description().map(|()| run)
    }

    /// A changed description would give the checkpoints another meaning.
    fn check_description(&self) -> Result<()> {
        // A damaged manifest is reported when it is needed.
        let recorded = self.index.checkpoints()?.into_iter().find_map(|id| self.cut(id).ok()?.description_hash);
        if recorded.is_some() && recorded != Some(Contents::hash(&self.dir)?) {
            return Err(contents::damaged(&self.dir, "it has changed since the recording"));
        }
        if !self.contents.has_layout(self.index.layout()) {
            return Err(contents::damaged(&self.dir, "its sizes are not those of the checkpoints"));
        }
        Ok(())
    }

    /// Protects checkpoint `first` and all later ones from any prune.
    pub fn lease(&self, first: CheckpointId) -> Result<Lease> {
        Ok(self.index.lease(first)?)
    }

    /// Protects all checkpoints from any prune, unless there is none yet.
    pub fn lease_all(&self) -> Result<Option<Lease>> {
        Ok(self.index.lease_all()?)
    }

    /// Says where the base image is now. Its backing files must be in the same places relative to it.
    #[must_use]
    pub fn with_base_image(self, path: Option<PathBuf>) -> Self {
        Self { moved_image: path, ..self }
    }

    /// Its directory. A machine of a group has that of the group.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether its file system is known to have no locks.
    pub fn lacks_locks(&self) -> bool {
        simuboost_store::lacks_locks(&self.dir.join(DESCRIPTION_FILE))
    }

    /// Whether it has a replay log.
    pub fn is_exact(&self) -> bool {
        self.description.machine.is_exact()
    }

    /// The oldest checkpoint.
    pub fn first(&self) -> Result<CheckpointId> {
        self.index.checkpoints()?.first().copied().map_or_else(|| self.last(), Ok)
    }

    /// The checkpoint at which its intervals start. Older ones that a prune has kept for their names may come before.
    pub fn first_replayable(&self) -> Result<CheckpointId> {
        let ids = self.index.checkpoints()?;
        let start = unbroken_start(&ids, |position| self.cut(ids[position]).is_ok_and(|cut| cut.name.is_some()));
        ids.get(start).copied().map_or_else(|| self.last(), Ok)
    }

    /// The newest checkpoint.
    pub fn last(&self) -> Result<CheckpointId> {
        let last = self.index.checkpoints()?.last().copied();
        last.ok_or_else(|| Unusable::NoCheckpoint { dir: self.dir.clone() }.into())
    }

    /// Fails, naming those that there are, if a user has asked for a checkpoint beyond them.
    pub fn require(&self, id: CheckpointId) -> Result<()> {
        let first = self.first()?;
        let last = self.last()?;
        if !(first..=last).contains(&id) {
            return Err(Error::Usage(format!("there is no checkpoint {id}; the run has {first} to {last}")));
        }
        if id < self.first_replayable()? && !self.index.checkpoints()?.contains(&id) {
            return Err(Error::Usage(format!("checkpoint {id} has been removed; `simuboost list` shows the others")));
        }
        Ok(())
    }

    /// What was noted at a checkpoint's cut.
    pub fn cut(&self, id: CheckpointId) -> Result<Cut> {
        Ok(Cut::of(&self.index.manifest(id)?)?)
    }

    /// How many instructions `span` has, or zero if that is [not known](Run::known_instructions).
    pub fn instructions(&self, span: Span) -> Result<InstructionCount> {
        Ok(self.known_instructions(span)?.unwrap_or_default())
    }

    /// How much `span` weighs against other spans: its instructions, or under KVM its processor time in nanoseconds.
    pub fn work(&self, span: Span) -> Result<u64> {
        Ok(self.cut(span.end)?.instructions.0.saturating_sub(self.cut(span.start)?.instructions.0))
    }

    /// The store, able to read every page of this machine.
    pub fn store(&self) -> Result<Store> {
        self.require_one_machine()?;
        let store = self.whole_store()?;
        Ok(match self.position {
            Some(position) => store.with_part(self.contents.parts().0.swap_remove(position)),
            None => store,
        })
    }

    /// The same, with all machines of a group end to end.
    pub fn whole_store(&self) -> Result<Store> {
        let packs = self.remote.as_ref().map(|remote| Arc::clone(&remote.packs));
        Ok(Store::open_with(&self.dir, Some(self.base()?), packs)?.with_lease(self.lease.clone()))
    }

    /// The kernel and initrd, if they are the ones that were recorded and the run is safe to replay in.
    pub fn boot_files(&self) -> Result<[Option<PathBuf>; 2]> {
        self.check_results()?;
        let checked = |file: &Option<NeededFile>, role| {
            let Some(file) = file else { return Ok(None) };
            let path = self.locate(file, role)?;
            file.check_at(&path, role, Check::IfTouched).map(|()| Some(path))
        };
        Ok([checked(&self.description.kernel, FileRole::Kernel)?, checked(&self.description.initrd, FileRole::Initrd)?])
    }

    /// Fails unless `program` can load its checkpoints.
    pub fn check_qemu(&self, program: &Program) -> Result<()> {
        let recorded = self.description.qemu;
        if !program.version.replays(recorded) {
            return Err(
                Unusable::QemuVersion { recorded, program: program.path.clone(), found: program.version }.into()
            );
        }
        Ok(self.description.machine.check()?)
    }
}
