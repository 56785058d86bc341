//! One worker on its own, for a simulation that another host directs.

use super::{Replayed, SimulateOptions, Simulator, Tools, worker};
use simuboost_memory::{Replica, RestoreKind};
use simuboost_run::{Context, Result, Run};
use simuboost_vm::embedded;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Replays the spans that it is given, one at a time. Its RAM stays, so each load costs only the difference.
pub struct Replayer<'a> {
    simulator: Simulator<'a>,
    replica: Replica,
}

impl<'a> Replayer<'a> {
    /// Identifies the built-in analyses. The intervals of two builds must not be merged.
    pub fn build() -> String {
        format!("{} ({:.16})", env!("CARGO_PKG_VERSION"), blake3::hash(embedded::ANALYSES).to_hex().as_str())
    }

    /// Whether this host's QEMU can replay `run` with these plugins, and how RAM would be restored. Of the run, this
    /// needs only the description.
    pub fn check(run: &Run, options: &SimulateOptions, context: &Context) -> Result<RestoreKind> {
        let tools = Tools::new(options, run.description.machine.arch, context)?;
        run.check_qemu(&tools.program).map(|()| tools.restore)
    }

    /// `options` must not `keep` results. The caller has made sure that the run may be trusted as far as it needs.
    /// No warm-up starts before checkpoint `oldest`.
    pub fn new(run: &'a Run, options: &'a SimulateOptions, oldest: u32, context: &'a Context) -> Result<Self> {
        let tools = Tools::new(options, run.description.machine.arch, context)?;
        let simulator = Simulator { oldest, ..Simulator::new(run, options, tools, context, Instant::now())? };
        // Checkpoints arrive over the network meanwhile, and replays give way to that as they do to a recorder.
        simulator.recording.store(true, Relaxed);
        Ok(Self { replica: worker::replica(&simulator)?, simulator })
    }

    /// Makes one attempt, whose analyses and plugins write in `dir`.
    pub fn replay(&mut self, span: &Range<u32>, dir: &Path) -> Result<Replayed> {
        worker::attempt(&self.simulator, &mut self.replica, span, dir)
    }
}
