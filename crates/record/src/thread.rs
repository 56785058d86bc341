//! A thread that does not outlive its owner.

use crate::message::{Outbox, Report};
use simuboost_run::{RecordError, Result, on};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::JoinHandle;

/// Dropping it waits for the thread, so whatever makes the thread return must be dropped first.
pub(crate) struct Thread(Option<JoinHandle<()>>);

impl Thread {
    pub(crate) fn start(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self> {
        let thread = std::thread::Builder::new().name(name.into()).spawn(work);
        Ok(Self(Some(thread.map_err(on("start the thread", name))?)))
    }

    /// For a machine's threads. The coordinator is told of an error or a panic, since it would wait for ever otherwise.
    pub(crate) fn start_reporting(
        name: &'static str,
        outbox: Outbox,
        work: impl FnOnce(&Outbox) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        Self::start(name, move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&outbox)));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(RecordError::ThreadDied { name }.into())) {
                outbox.report(Report::Failed(error));
            }
        })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // A panic has already been printed.
        let _ = self.0.take().map(JoinHandle::join);
    }
}
