//! Chooses how a machine's intervals are simulated, and creates the executors that do it on this host.

use crate::control::Control;
use crate::estimate::SampledWindows;
use crate::executor::Executor;
use crate::instruments::Instruments;
use crate::launcher::Launcher;
use crate::options::SimulateOptions;
use crate::replay::{ExactReplay, ReplaySettings};
use crate::sampling::Sampling;
use crate::tools::Tools;
use simuboost_memory::{Replica, RestoreKind};
use simuboost_model::CheckpointId;
use simuboost_run::{Error, Result, Run};
use std::sync::Arc;

/// How intervals are simulated. It follows from the run and the options alone, so every host chooses the same.
pub(crate) enum Method {
    /// Replayed from the log, and verified.
    Exact(ReplaySettings),
    /// Run on from each checkpoint without a log.
    Sampled(Sampling),
}

impl Method {
    fn choose(run: &Run, options: &SimulateOptions, oldest: CheckpointId) -> Result<Self> {
        let sampling = options.sampling.clone().or((!run.is_exact()).then_some(Sampling::Whole));
        match sampling {
            Some(_) if options.warmup > 0 => {
                Err(Error::Usage("--warmup is for exact replays; an estimate takes --window-warmup".into()))
            }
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
            Self::Exact(_) => None,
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
    can_log_writes: bool,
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
            can_log_writes: tools.can_log_writes,
            control,
        })
    }

    /// An executor with guest RAM of its own.
    pub(crate) fn create(&self) -> Result<Box<dyn Executor>> {
        // The log of written pages ends with QEMU, and a window ends QEMU.
        let logs_writes = self.can_log_writes && self.method.is_exact();
        let replica = Replica::new(self.launcher.run.description.machine.memory_bytes, self.restore, logs_writes)?;
        let launcher = Arc::clone(&self.launcher);
        let instruments = Arc::clone(&self.instruments);
        let control = self.control.clone();
        Ok(match &self.method {
            Method::Exact(settings) => {
                Box::new(ExactReplay { settings: *settings, replica, launcher, instruments, control })
            }
            Method::Sampled(sampling) => {
                Box::new(SampledWindows { sampling: sampling.clone(), replica, launcher, instruments, control })
            }
        })
    }
}
