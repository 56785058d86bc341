//! Starts a fresh QEMU on a worker's RAM, for a replay or an estimate.

use super::Simulator;
use simuboost_memory::Replica;
use simuboost_qemu::{Plugin, Role};
use simuboost_run::{Result, on};
use simuboost_store::Checkpoint;
use simuboost_vm::{Setup, Start, Vm};
use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

/// The recorder is the one part that cannot be done in parallel, so replays give way to it.
const NICENESS_WHILE_RECORDING: i32 = 5;

/// The file in `dir` for what plugins print through QEMU, if there are any.
pub(super) fn plugin_log(plugins: &[Plugin], dir: &Path) -> Result<Option<File>> {
    let path = dir.join("plugin.log");
    (!plugins.is_empty()).then(|| File::create(&path).map_err(on("create", &path))).transpose()
}

pub(super) fn spawn(
    simulator: &Simulator<'_>,
    ram: &Replica,
    start: &Checkpoint,
    log: &File,
    role: Role<'_>,
) -> Result<Vm> {
    let scratch_dir = &std::env::temp_dir();
    let setup = Setup { start: Start::Checkpoint(start), scratch_dir, ram: ram.ram(), log, role };
    let vm = Vm::spawn(&simulator.vm_config, setup)?;
    if simulator.recording.load(Relaxed) {
        vm.qemu.yield_processor(NICENESS_WHILE_RECORDING);
    }
    Ok(vm)
}
