//! How the threads of one simulation report their progress, and learn that they are to stop.

use simuboost_run::Context;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The caller's context, and a stop of the simulation's own that leaves a recording and other machines running.
#[derive(Clone)]
pub(crate) struct Control {
    pub context: Context,
    given_up: Arc<AtomicBool>,
}

impl Control {
    pub(crate) fn new(context: &Context) -> Self {
        Self { context: context.clone(), given_up: Arc::default() }
    }

    /// Whether the user has interrupted, or the simulation has given up.
    pub(crate) fn is_stopping(&self) -> bool {
        self.context.interrupted() || self.given_up.load(Relaxed)
    }

    /// Stops the attempts that are running, and starts no others.
    pub(crate) fn give_up(&self) {
        self.given_up.store(true, Relaxed);
    }
}
