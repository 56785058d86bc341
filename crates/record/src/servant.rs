//! A thread that its owner waits for.

use simuboost_run::{Result, on};
use std::thread::JoinHandle;

/// Dropping it waits for the thread, so whatever ends that must be dropped first.
pub(crate) struct Servant(Option<JoinHandle<()>>);

impl Servant {
    pub(crate) fn start(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self> {
        let thread = std::thread::Builder::new().name(name.into()).spawn(work);
        Ok(Self(Some(thread.map_err(on("start the thread", name))?)))
    }
}

impl Drop for Servant {
    fn drop(&mut self) {
        let _it_has_reported_its_panic = self.0.take().map(JoinHandle::join);
    }
}
