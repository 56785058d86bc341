//! What to record, and how.

use crate::Hosts;
use crate::task::TrackerSettings;
use simuboost_guest::OutputKind;
use simuboost_memory::{Activation, RestoreKind, TrackerKind};
use simuboost_network::Network;
use simuboost_qemu::{Accelerator, Arch, Machine, Outside};
use simuboost_run::{Member, Retention, Run};
use simuboost_store::CheckpointId;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A program of the host, run in a small Linux guest.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CommandGuest {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// Its environment.
    pub env: Vec<(OsString, OsString)>,
    /// Files and trees to put in the guest.
    pub copy: Vec<PathBuf>,
    /// Files and trees to bring back to the current directory.
    pub copy_out: Vec<PathBuf>,
    /// A kernel other than the distribution's.
    pub kernel: Option<PathBuf>,
    /// Leaves the kernel's freed pages as they are, so that checkpoints hold them.
    pub keep_free_pages: bool,
    /// Whether it gets only copies of its program and of `copy`, and no view of the host's software and of the current
    /// directory. `None` isolates it if it has a network, or if its guest cannot have a view.
    pub isolate: Option<bool>,
    /// What it prints to, if it has a view. An isolated command always prints to a terminal.
    pub output: OutputKind,
}

/// The user's disk image, which is never written to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiskGuest {
    /// Raw or qcow2.
    pub image: PathBuf,
    /// A kernel to boot instead of the image's boot loader.
    pub kernel: Option<PathBuf>,
    /// Its initial RAM disk.
    pub initrd: Option<PathBuf>,
}

/// A guest that goes on from a checkpoint, on the machine and in the mode of its run.
#[derive(Clone)]
#[non_exhaustive]
pub struct CheckpointGuest {
    /// The run.
    pub run: Run,
    /// One of its checkpoints.
    pub checkpoint: CheckpointId,
    /// `None` picks the best that works.
    pub restore: Option<RestoreKind>,
    /// For a run that KVM recorded; `None` picks the best that works.
    pub accelerator: Option<Accelerator>,
}

impl CheckpointGuest {
    /// In the best way that works.
    pub fn new(run: Run, checkpoint: CheckpointId) -> Self {
        Self { run, checkpoint, restore: None, accelerator: None }
    }

    /// Whether it has no console to type at: it runs a command, or is a group.
    pub fn runs_command(&self) -> bool {
        self.run.description.runs_command || self.run.is_group()
    }

    /// The same checkpoint for each machine of its group, or else only itself.
    pub(crate) fn machines(&self) -> impl Iterator<Item = Self> {
        self.run.machines().into_iter().map(|run| Self { run, ..self.clone() })
    }
}

impl std::fmt::Debug for CheckpointGuest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "checkpoint {} of {:?}", self.checkpoint, self.run.dir)
    }
}

/// One machine of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupMachine {
    /// Its name and addresses.
    pub member: Member,
    /// A command or a disk.
    pub guest: GuestSource,
    /// It gets its network cards from `member`.
    pub machine: Machine,
}

impl GroupMachine {
    /// From its parts.
    pub fn new(member: Member, guest: GuestSource, machine: Machine) -> Self {
        Self { member, guest, machine }
    }
}

/// Several machines that are checkpointed together.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GroupGuest {
    /// What joins them.
    pub networks: Vec<Network>,
    /// Each with a name of its own.
    pub machines: Vec<GroupMachine>,
}

/// What the network of a live guest or group reaches, and where a group runs. No run keeps any of this.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct NetworkOptions {
    /// Each for the network with this name, or else for the first. A lone guest that boots with one gets a card.
    pub uplinks: Vec<(Option<String>, Outside)>,
    /// Receives every frame.
    pub pcap: Option<PathBuf>,
    /// Where the machines of a group run, if not here.
    pub hosts: Option<Arc<dyn Hosts>>,
}

impl std::fmt::Debug for NetworkOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NetworkOptions")
            .field("uplinks", &self.uplinks)
            .field("pcap", &self.pcap)
            .finish_non_exhaustive()
    }
}

/// Where the guest comes from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum GuestSource {
    /// `-- COMMAND`
    Command(CommandGuest),
    /// `--disk IMAGE`
    Disk(DiskGuest),
    /// `restore RUN CHECKPOINT`
    Checkpoint(Box<CheckpointGuest>),
    /// `--config` with several machines
    Group(GroupGuest),
}

impl GuestSource {
    /// Whether it is a whole group, new or from a checkpoint.
    pub fn is_group(&self) -> bool {
        matches!(self, Self::Group(_)) || matches!(self, Self::Checkpoint(guest) if guest.run.is_group())
    }
}

/// How to record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Under QEMU's record/replay, so that every interval can be repeated.
    Exact,
    /// Under KVM or multi-threaded TCG; `None` takes KVM if it can boot Linux.
    Fast(Option<Accelerator>),
}

/// When to take checkpoints between the first and the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interval {
    /// In host time.
    Every(Duration),
    /// As the plan for the workers advises.
    Auto,
    /// Not at all.
    Never,
}

/// A recording to make.
#[derive(Debug)]
#[non_exhaustive]
pub struct RecordOptions {
    /// The run's directory, which must not exist or be empty.
    pub output: PathBuf,
    /// The guest.
    pub guest: GuestSource,
    /// The machine. For a command, `append` adds to the kernel's command line. A group has its own.
    pub machine: Machine,
    /// Exact or fast. It decides the machine's accelerator.
    pub mode: Mode,
    /// Whether checkpoints cover only the region that the guest marks.
    pub region: bool,
    /// For the `kvm` tracker.
    pub activation: Activation,
    /// A QEMU other than the one on `PATH`.
    pub qemu: Option<PathBuf>,
    /// The time between checkpoints.
    pub interval: Interval,
    /// Ends the recording this long after its first checkpoint.
    pub duration: Option<Duration>,
    /// `None` picks the best that works.
    pub tracker: Option<TrackerKind>,
    /// The most memory that copies of pages may take; `None` is a quarter of guest RAM, from 128 MiB to 1 GiB.
    pub buffer_bytes: Option<u64>,
    /// The checkpoints to keep while recording.
    pub retention: Retention,
    /// The command's standard input, or what is typed at a disk guest's console.
    pub input: Option<File>,
    /// What its network reaches.
    pub network: NetworkOptions,
}

impl RecordOptions {
    /// One-second intervals, with no input.
    pub fn new(guest: GuestSource, machine: Machine, output: PathBuf) -> Self {
        let interval = Interval::Every(Duration::from_secs(1));
        Self {
            output,
            guest,
            machine,
            mode: Mode::Exact,
            region: false,
            activation: Activation::default(),
            qemu: None,
            interval,
            duration: None,
            tracker: None,
            buffer_bytes: None,
            retention: Retention::default(),
            input: None,
            network: NetworkOptions::default(),
        }
    }

    /// The same, for a guest that goes on from a checkpoint.
    pub fn continuing(guest: CheckpointGuest, output: PathBuf) -> Self {
        let machine = guest.run.description.machine.clone();
        Self::new(GuestSource::Checkpoint(guest.into()), machine, output)
    }

    /// Of each machine.
    pub fn architectures(&self) -> Vec<Arch> {
        match &self.guest {
            GuestSource::Group(group) => group.machines.iter().map(|own| own.machine.arch).collect(),
            GuestSource::Checkpoint(guest) => {
                guest.run.machines().iter().map(|own| own.description.machine.arch).collect()
            }
            _ => vec![self.machine.arch],
        }
    }

    pub(crate) fn tracking(&self, machine: &Machine) -> TrackerSettings {
        let budget_bytes = self.buffer_bytes.unwrap_or((machine.memory_bytes / 4).clamp(128 << 20, 1 << 30));
        TrackerSettings { budget_bytes, activation: self.activation }
    }
}
