//! Chooses how a machine's intervals are simulated, and creates the executors that do it on this host.

use crate::control::Control;
use crate::estimate::SampledWindows;
use crate::executor::Executor;
use crate::instruments::Instruments;
use crate::joined::JoinedInterval;
use crate::kernel::{KernelSearch, WithKernel};
use crate::launcher::Launcher;
use crate::options::SimulateOptions;
use crate::pipe::Piped;
use crate::queue::Assignment;
use crate::replay::{ExactReplay, ReplaySettings};
use crate::sampling::Sampling;
use crate::tools::Tools;
use simuboost_memory::{Replica, RestoreKind};
use simuboost_model::CheckpointId;
use simuboost_run::{Error, Result, Run};
use std::sync::Arc;
use std::time::Duration;

/// How intervals are simulated. It follows from the run and the options alone, so every host chooses the same.
pub(crate) enum Method {
    /// Replayed from the log, and verified.
    Exact(ReplaySettings),
    /// Run from each checkpoint of a fast recording to the landmarks of the next.
    Joined,
    /// Run on from each checkpoint for a few windows.
    Sampled(Sampling),
}

impl Method {
    fn choose(run: &Run, options: &SimulateOptions, oldest: CheckpointId) -> Result<Self> {
        let is_replayed = run.is_exact() && options.sampling.is_none();
        if options.pipe.is_some() && run.description.machine.cpus > 1 {
            return Err(Error::Usage("a trace for --pipe is of one core, and this guest has several vCPUs".into()));
        }
        if options.warmup > 0 && !is_replayed {
            return Err(Error::Usage("--warmup is for exact replays; an estimate takes --window-warmup".into()));
        }
        match options.sampling.clone() {
            None | Some(Sampling::Whole) if !run.is_exact() => Ok(Self::Joined),
            Some(sampling) => Ok(Self::Sampled(sampling)),
            None => {
                let settings = ReplaySettings { warmup: options.warmup, oldest, stall_timeout: options.stall_timeout };
                Ok(Self::Exact(settings))
            }
        }
    }

    pub(crate) fn is_exact(&self) -> bool {
        matches!(self, Self::Exact(_))
    }

    pub(crate) fn sampling(&self) -> Option<&Sampling> {
        match self {
            Self::Exact(_) | Self::Joined => None,
            Self::Sampled(sampling) => Some(sampling),
        }
    }
}

/// What the executors of one machine share.
pub(crate) struct LocalExecutors {
    pub method: Method,
    pub launcher: Arc<Launcher>,
    pub instruments: Arc<Instruments>,
    pub restore: RestoreKind,
    kernel: Arc<KernelSearch>,
    can_log_writes: bool,
    stall_timeout: Duration,
    control: Control,
}

impl LocalExecutors {
    /// Fails unless this host can load the run's checkpoints. No warm-up starts before checkpoint `oldest`.
    pub(crate) fn new(
        run: &Run,
        options: &SimulateOptions,
        tools: Tools,
        oldest: CheckpointId,
        control: Control,
    ) -> Result<Self> {
        Ok(Self {
            method: Method::choose(run, options, oldest)?,
            launcher: Arc::new(Launcher::new(run, tools.program)?),
            instruments: Arc::new(tools.instruments),
            restore: tools.restore,
            kernel: Arc::default(),
            can_log_writes: tools.can_log_writes,
            stall_timeout: options.stall_timeout,
            control,
        })
    }

    /// Whether a QEMU can go on from one interval into the next. Another's plugin writes its results only when QEMU exits,
    /// and a replay without analyses is there to show that each checkpoint loads.
    pub(crate) fn can_continue(&self) -> bool {
        let has_only_analyses = !self.instruments.analyses.is_empty() && self.instruments.plugins.is_empty();
        has_only_analyses && matches!(self.method, Method::Exact(ReplaySettings { warmup: 0, .. }))
    }

    /// An executor with guest RAM of its own.
    pub(crate) fn create(&self, assignment: Assignment) -> Result<Box<dyn Executor>> {
        // The log of written pages ends with QEMU, and a window ends QEMU.
        let logs_writes = self.can_log_writes && self.method.is_exact();
        let replica = Replica::new(self.launcher.run.description.machine.memory_bytes, self.restore, logs_writes)?;
        let launcher = Arc::clone(&self.launcher);
        let instruments = Arc::clone(&self.instruments);
        let control = self.control.clone();
        let stall_timeout = self.stall_timeout;
        let mut executor: Box<dyn Executor> = match &self.method {
            Method::Exact(settings) => Box::new(ExactReplay {
                settings: *settings,
                assignment,
                idle: None,
                replica,
                launcher,
                instruments,
                control,
            }),
            Method::Joined => Box::new(JoinedInterval { replica, launcher, instruments, control, stall_timeout }),
            Method::Sampled(sampling) => {
                let joiner = JoinedInterval { replica, launcher, instruments, control, stall_timeout };
                Box::new(SampledWindows { sampling: sampling.clone(), joiner })
            }
        };
        let launcher = Arc::clone(&self.launcher);
        if let Some(pipe) = self.instruments.pipe.clone() {
            let warmup = match self.method {
                Method::Exact(settings) => Some(settings),
                _ => None,
            };
            executor =
                Box::new(Piped { pipe, replay: warmup, launcher, control: self.control.clone(), inner: executor });
        } else if self.instruments.analyses.extras().threads {
            executor = Box::new(WithKernel { search: Arc::clone(&self.kernel), launcher, inner: executor });
        }
        Ok(executor)
    }
}
