//! One worker on its own, for a simulation that another host schedules.

use crate::control::Control;
use crate::executor::{Executor, Replayed};
use crate::launcher::Priority;
use crate::local::LocalExecutors;
use crate::options::SimulateOptions;
use crate::queue::Assignment;
use crate::remote::put_verdict;
use crate::tools::Tools;
use simuboost_memory::RestoreKind;
use simuboost_model::CheckpointId;
use simuboost_run::{Context, Result, Run};
use simuboost_vm::embedded;
use std::ops::Range;
use std::path::Path;

/// Simulates the spans that it is given, one at a time. Its RAM stays, so each load costs only the difference.
pub struct StandaloneWorker {
    executor: Box<dyn Executor>,
}

impl StandaloneWorker {
    /// Identifies the built-in analyses. The intervals of two builds must not be merged.
    pub fn build() -> String {
        format!("{} ({:.16})", env!("CARGO_PKG_VERSION"), blake3::hash(embedded::ANALYSES).to_hex().as_str())
    }

    /// Whether this host's QEMU can replay `run` with these plugins, and how RAM would be restored. Of the run, this
    /// needs only the description.
    pub fn check(run: &Run, options: &SimulateOptions, context: &Context) -> Result<RestoreKind> {
        let tools = Tools::new(options, run.description.machine.arch, context)?;
        run.check_qemu(&tools.program)?;
        Ok(tools.restore)
    }

    /// The caller has made sure that the run may be trusted as far as it needs. No warm-up starts before checkpoint
    /// `oldest`.
    pub fn new(run: &Run, options: &SimulateOptions, oldest: u32, context: &Context) -> Result<Self> {
        let tools = Tools::new(options, run.description.machine.arch, context)?;
        let executors = LocalExecutors::new(run, options, tools, CheckpointId(oldest), Control::new(context))?;
        // Checkpoints arrive over the network meanwhile, and replays give way to that as they do to a recorder.
        executors.launcher.set_priority(Priority::Low);
        Ok(Self { executor: executors.create(Assignment::Single)? })
    }

    /// Makes one attempt. The caller sends every file that it leaves in `dir` to the host that schedules.
    pub fn replay(&mut self, span: &Range<u32>, dir: &Path) -> Result<Replayed> {
        let outcome = self.executor.execute(span.clone().into(), dir)?;
        put_verdict(dir, &outcome.verdict)?;
        Ok(outcome.times)
    }
}
