//! Records a guest into a run, and simulates the run's intervals in parallel, checking each against the recording.
//!
//! [`record`], [`simulate`] and [`record_and_simulate`] do the work; a [`Run`] lists, verifies and exports it.
//! [`restore`] and [`debug`] step into one, and [`control`] steers one that is being recorded.
//!
//! This crate is a facade over `run`, `record`, `simulate` and `debug`, and holds only what needs several of them.
//! `examples/misses.rs` is a whole program.
#![forbid(unsafe_code)]

mod deprecated;
pub mod doctor;
mod events;
mod overlap;
mod self_test;

pub use deprecated::*;
pub use events::EventLog;
pub use overlap::record_and_simulate;
pub use simuboost_analysis::Analyses;
pub use simuboost_debug::{DebugOptions, Focus, Moment, Whereabouts};
pub use simuboost_memory::{Activation, RestoreKind, TrackerKind};
pub use simuboost_network::{FrameCounts, Interface, Ipv4Net, Network, check_name as check_host_name};
pub use simuboost_qemu::{Accelerator, Arch, DiskBus, Firmware, Machine, Outside, Plugin};
pub use simuboost_record::{
    CheckpointGuest, Checkpointing, CommandGuest, DiskGuest, GroupGuest, GroupMachine, GuestSource, Host, Hosts,
    Interval, Link, Message, MessageSink, Mode, NetworkOptions, OutputKind, RecordOptions, RecorderStatus, Request,
    RestoreOptions, Restored, RestoredMachine, Task, control, files_at, restore,
};
pub use simuboost_run::{
    ChangedRange, Changes, CheckpointInfo, Context, Cut, Difference, Ending, Error, Event, Export, FileIdentity,
    FileRole, GuestFile, GuestFiles, HostFile, InputImage, Inputs, Listing, MAX_MACHINES, MachineInfo, Member,
    Mismatch, NamedCheckpoints, Pattern, Problem, Pruned, RecordError, RegisterChange, Remote, Repair, Result,
    Retention, Run, Unusable, prune,
};
pub use simuboost_simulate::{
    Distance, IntervalReport, MachineResults, Pieces, Pipe, PipeTarget, RemoteWorkers, Replayed, Sampling,
    SimulateOptions, Simulation, StandaloneWorker, WorkerProvider, simulate,
};
pub use simuboost_store::CheckpointId;
pub use simuboost_vm::embedded::ANALYSES as ANALYSIS_PLUGIN;

/// Records a guest or a group until it ends, its duration is over or the user interrupts. A QEMU of an untested version
/// has to pass a short test first.
///
/// After a failure the checkpoints stored so far remain; if there are none, neither does the directory.
pub fn record(options: RecordOptions, context: &Context) -> Result<Run> {
    self_test::try_untested_qemus(&options, context)?;
    simuboost_record::record(options, context)
}

/// Serves one gdb of this user until it leaves, and says where the guest then stood.
///
/// A fast recording is replayed as its first simulation ran. If there has been none, it is made now.
pub fn debug(run: Run, options: &DebugOptions, context: &Context) -> Result<Whereabouts> {
    if !run.is_exact() && run.description.machine.cpus == 1 && !run.is_joined()? {
        context.note("this fast recording is simulated once first, so that it can be replayed");
        let mut first_pass = SimulateOptions::new(Analyses::default());
        first_pass.qemu.clone_from(&options.qemu);
        first_pass.restore = options.restore;
        let simulation = simulate(&run, &first_pass, context)?;
        if simulation.interrupted {
            return Err(Error::Interrupted);
        }
        simulation
            .intervals
            .iter()
            .filter_map(|interval| interval.error.as_ref())
            .for_each(|error| context.note(error));
    }
    let followed = events::process_to_follow(&run, options, context)?;
    simuboost_debug::debug(run, options, followed, context)
}
