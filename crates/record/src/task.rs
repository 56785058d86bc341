//! How one machine is to be started, in a form that can be sent to another host.

use serde::{Deserialize, Serialize};
use simuboost_disk::Disk;
use simuboost_guest::{CopyOut, ViewedCommand};
use simuboost_memory::{Activation, RestoreKind};
use simuboost_qemu::Program;
use simuboost_run::{Description, Run};
use simuboost_store::{BaseImage, CheckpointId};
use simuboost_vm::VmConfig;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

/// How one machine of a run is to be started.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub(crate) machine: usize,
    /// The machine as it runs now, which can differ from the recorded one in its accelerator and its tracker.
    pub(crate) description: Description,
    pub(crate) checkpoint: Option<CheckpointId>,
    pub(crate) restore: Option<RestoreKind>,
    /// Only a machine that is recorded has these.
    pub(crate) tracking: Option<TrackerSettings>,
    /// Whether the guest marks its region of interest.
    pub(crate) region: bool,
    pub(crate) qemu: Option<OsString>,
    pub(crate) trusted: bool,
    #[serde(skip)]
    pub(crate) local: Local,
}

/// How the tracker that the description names is to work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TrackerSettings {
    pub budget_bytes: u64,
    pub activation: Activation,
}

/// What a machine has only if it runs in the coordinator's process.
#[derive(Clone, Default)]
pub(crate) struct Local {
    /// Where the guest's writes to its disk are kept, instead of in the directory for temporary files.
    pub scratch_dir: Option<PathBuf>,
    /// The files that its command is to hand back.
    pub copy_out: Option<CopyOut>,
    /// If the task's checkpoint is a cached boot: the command to start there.
    pub viewed_command: Option<Arc<ViewedCommand>>,
    /// The QEMU, if it has been found already. Asking it for its version again would delay the start.
    pub program: Option<Program>,
    /// Gets the guest's disk when the machine starts.
    pub disk: Arc<OnceLock<Disk>>,
    /// The command's standard input, or what is typed at a disk guest's console.
    pub input: Option<Arc<File>>,
    /// Set when the user interrupts.
    pub interrupt: Arc<AtomicBool>,
}

/// Where machines find their files.
#[derive(Clone)]
pub(crate) enum Source {
    /// The run that they go on from, or the new run of a group that boots.
    Run(Box<Run>),
    /// A single machine that boots has no run yet, because its store is sized to the firmware that its QEMU loads.
    Image { config: Box<VmConfig>, image: Arc<dyn BaseImage> },
}

impl Task {
    /// The position of the machine in its group.
    pub fn machine(&self) -> usize {
        self.machine
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.description.name()
    }

    /// Its vCPUs, and the memory that its RAM and its checkpoints may take.
    pub fn demand(&self) -> (u32, u64) {
        let machine = &self.description.machine;
        (machine.cpus, machine.memory_bytes.saturating_add(self.tracking.map_or(0, |tracking| tracking.budget_bytes)))
    }

    /// Where it starts, unless it boots.
    pub fn checkpoint(&self) -> Option<CheckpointId> {
        self.checkpoint
    }

    pub(crate) fn booting(machine: usize, description: Description) -> Self {
        Self {
            machine,
            description,
            checkpoint: None,
            restore: None,
            tracking: None,
            region: false,
            qemu: None,
            trusted: true,
            local: Local::default(),
        }
    }
}
