//! What to simulate, and how.

use crate::pipe::Pipe;
use crate::remote::RemoteWorkers;
use crate::sampling::Sampling;
use simuboost_analysis::Analyses;
use simuboost_memory::RestoreKind;
use simuboost_qemu::Plugin;
use simuboost_run::{Context, Result, Run};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How intervals are grouped into replays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pieces {
    /// One replay for each interval.
    Intervals,
    /// This many replays, of nearly equal numbers of intervals.
    Count(u32),
    /// One replay of everything, never resumed: the baseline.
    Serial,
}

/// A place that has workers, such as a cluster. An implementation provides [`WorkerProvider::start_workers`].
pub trait WorkerProvider: Send + Sync {
    /// Asks for `workers` that replay `run`, which may have no checkpoint yet. It does not wait for them.
    fn start_workers(
        &self,
        run: &Run,
        options: &SimulateOptions,
        workers: u32,
        context: &Context,
    ) -> Result<Box<dyn RemoteWorkers>> {
        #[expect(deprecated, reason = "older implementations provide only that method")]
        self.hire(run, options, workers, context)
    }

    /// The old name of [`WorkerProvider::start_workers`].
    #[deprecated(note = "use `start_workers`")]
    fn hire(
        &self,
        run: &Run,
        options: &SimulateOptions,
        workers: u32,
        context: &Context,
    ) -> Result<Box<dyn RemoteWorkers>> {
        self.start_workers(run, options, workers, context)
    }
}

/// A simulation to make.
#[derive(Clone)]
#[non_exhaustive]
pub struct SimulateOptions {
    /// The built-in analyses. With none, and no plugin, intervals are only replayed and verified.
    pub analyses: Analyses,
    /// Other TCG plugins. `{out}` and `{warmup}` in their arguments are replaced for each interval.
    pub plugins: Vec<Plugin>,
    /// Intervals that those plugins, or the pipe, see before their own.
    pub warmup: u32,
    /// A shell command that gets the intervals' directories as arguments.
    pub merge: Option<OsString>,
    /// What gets the trace of each interval or window, on the worker that has made it.
    pub pipe: Option<Pipe>,
    /// Which instructions to estimate from. `None` replays an exact recording, and takes whole intervals of a fast one.
    pub sampling: Option<Sampling>,
    /// Replays at a time.
    pub jobs: u32,
    /// How intervals are grouped.
    pub pieces: Pieces,
    /// The first interval.
    pub from: u32,
    /// The interval after the last; `None` is the end of the run.
    pub to: Option<u32>,
    /// A QEMU other than the one on `PATH`.
    pub qemu: Option<PathBuf>,
    /// `None` picks the best that works.
    pub restore: Option<RestoreKind>,
    /// Starts over even if the same simulation was left unfinished.
    pub fresh: bool,
    /// Allows the raw QEMU arguments that the run holds.
    pub trust: bool,
    /// Whether results stay in the run. Without that nothing is written to it.
    pub keep: bool,
    /// A replay that runs no instruction for this long has hung.
    pub stall_timeout: Duration,
    /// Where the workers run, if not on this machine.
    pub site: Option<Arc<dyn WorkerProvider>>,
}

impl SimulateOptions {
    /// Every interval, on every processor.
    pub fn new(analyses: Analyses) -> Self {
        Self {
            analyses,
            plugins: Vec::new(),
            warmup: 0,
            merge: None,
            pipe: None,
            sampling: None,
            jobs: simuboost_run::processors(),
            pieces: Pieces::Intervals,
            from: 0,
            to: None,
            qemu: None,
            restore: None,
            fresh: false,
            trust: false,
            keep: true,
            stall_timeout: Duration::from_secs(30),
            site: None,
        }
    }

    /// One job for each processor, as far as guests with so much RAM fit in this process's control group.
    pub fn default_jobs(guest_bytes: u64) -> u32 {
        simuboost_run::default_workers(guest_bytes)
    }

    /// The workers for one machine, unless the simulation runs on this host.
    pub(crate) fn start_remote_workers(
        &self,
        run: &Run,
        workers: u32,
        context: &Context,
    ) -> Result<Option<Box<dyn RemoteWorkers>>> {
        self.site.as_ref().map(|provider| provider.start_workers(run, self, workers, context)).transpose()
    }
}
