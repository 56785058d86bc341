//! Starts a fresh QEMU on a worker's RAM, for a replay or an estimate.

use simuboost_memory::Replica;
use simuboost_qemu::{Machine, Program, Role};
use simuboost_run::{Result, Run};
use simuboost_store::{Checkpoint, Store};
use simuboost_vm::{HostFiles, Setup, Start, Vm, VmConfig};
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const LOW_PRIORITY_NICENESS: i32 = 5;

/// How the QEMUs of a simulation compete for the processors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    Normal,
    /// They give way to a recorder, which is the one part that cannot be done in parallel.
    Low,
}

/// Starts QEMUs at the checkpoints of one machine.
pub(crate) struct Launcher {
    pub run: Run,
    pub store: Store,
    pub config: VmConfig,
    has_low_priority: AtomicBool,
}

impl Launcher {
    pub(crate) fn new(run: &Run, program: Program) -> Result<Self> {
        Ok(Self {
            run: run.clone(),
            config: VmConfig::for_run(run, program)?,
            store: run.store()?,
            has_low_priority: AtomicBool::new(false),
        })
    }

    /// Holds for the QEMUs that start from now on.
    pub(crate) fn set_priority(&self, priority: Priority) {
        self.has_low_priority.store(priority == Priority::Low, Relaxed);
    }

    /// Starts a QEMU on `ram`, with the disk of the first of `ends` and the host's files of the second.
    pub(crate) fn spawn(&self, ram: &Replica, ends: [&Checkpoint; 2], log: &File, role: Role<'_>) -> Result<Vm> {
        self.spawn_as(self.config.machine.clone(), ram, ends, log, role)
    }

    /// The same for a variant of the recorded machine, such as one with another clock.
    pub(crate) fn spawn_as(
        &self,
        machine: Machine,
        ram: &Replica,
        [start, end]: [&Checkpoint; 2],
        log: &File,
        role: Role<'_>,
    ) -> Result<Vm> {
        let mut config = self.config.clone();
        config.machine = machine;
        let scratch_dir = &std::env::temp_dir();
        let start = Start::Checkpoint(start);
        let host_files = HostFiles::Recorded(end);
        let vm = Vm::spawn(&config, Setup { start, host_files, scratch_dir, ram: ram.ram(), log, role })?;
        if self.has_low_priority.load(Relaxed) {
            vm.qemu.yield_processor(LOW_PRIORITY_NICENESS);
        }
        Ok(vm)
    }
}
