//! The run that is being debugged, checked against this host.

use crate::DebugOptions;
use simuboost_memory::RestoreKind;
use simuboost_qemu::Program;
use simuboost_run::{Context, Result, Run};
use simuboost_store::Store;
use simuboost_vm::{VmConfig, choose_restore};

/// All that it takes to start a replay of any of its intervals.
pub(crate) struct Recording {
    pub run: Run,
    pub store: Store,
    pub config: VmConfig,
    pub restore: RestoreKind,
}

impl Recording {
    pub(crate) fn open(run: Run, options: &DebugOptions, context: &Context) -> Result<Self> {
        run.check_arguments(false)?;
        let program = Program::find(options.qemu.as_deref(), run.description.machine.arch)?;
        let store = run.store()?;
        let config = VmConfig::for_run(&run, program)?;
        let restore = choose_restore(options.restore, context)?;
        Ok(Self { run, store, config, restore })
    }
}
