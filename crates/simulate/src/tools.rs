//! What a simulation needs from the host, checked before any work starts.

use crate::instruments::Instruments;
use crate::options::SimulateOptions;
use simuboost_memory::{Abilities, RestoreKind};
use simuboost_qemu::{Arch, Program};
use simuboost_run::{Context, Error, Result};

/// A QEMU, plugins that load in it, and a way to restore RAM.
pub struct Tools {
    pub(crate) program: Program,
    pub(crate) instruments: Instruments,
    pub(crate) restore: RestoreKind,
    pub(crate) can_log_writes: bool,
}

impl Tools {
    /// Finds them for a guest of `arch`, and tells the user if this host has to take a slower path.
    pub fn new(options: &SimulateOptions, arch: Arch, context: &Context) -> Result<Self> {
        if options.plugins.is_empty() && options.pipe.is_none() && (options.warmup > 0 || options.merge.is_some()) {
            let problem = "--warmup and --merge are for --plugin and --pipe; built-in analyses need neither";
            return Err(Error::Usage(problem.into()));
        }
        if options.pipe.is_some() && !(options.analyses.is_empty() && options.plugins.is_empty()) {
            return Err(Error::Usage("--pipe needs a simulation of its own, without --analysis or --plugin".into()));
        }
        let program = Program::find(options.qemu.as_deref(), arch)?;
        let abilities = Abilities::probe();
        let is_local = options.site.is_none();
        let restore = abilities.restore(options.restore.filter(|_| is_local))?;
        if let (true, None, Err(reason)) = (is_local, options.restore, &abilities.lazy) {
            context
                .note(format!("restoring RAM before each interval, because lazy restore is not available: {reason}"));
        }
        if let (true, Err(reason)) = (is_local, &abilities.log) {
            context
                .note(format!("verifying all of RAM after each interval, because writes cannot be logged: {reason}"));
        }
        let instruments = Instruments::new(options, &program)?;
        Ok(Self { program, instruments, restore, can_log_writes: abilities.log.is_ok() })
    }
}
