//! `profile`: instructions by function, by call stack and by process.
//!
//! An interval only counts instructions by address and by the calls that it has seen. The merge puts those calls on the
//! stacks that the earlier intervals left, and names them from the guest's RAM and disk at the end.

#[cfg(feature = "merge")]
mod export;
mod log;
#[cfg(feature = "merge")]
mod merge;
mod observer;
#[cfg(feature = "merge")]
mod pprof;
#[cfg(feature = "merge")]
mod stacks;
#[cfg(feature = "merge")]
mod tally;

use std::sync::Arc;

use crate::registry::Kind;
use crate::{Analysis, Error, Extras, Merge, Needs, Observer, Options, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "profile",
    help: "Instructions by function, call stack and process, also for pprof and flame graphs\n  \
           top=100  entries in each list of the results\n  \
           process=NAME|PID  only that process\n  \
           stacks=on|off, processes=on|off  off is faster",
    repeatable: false,
    parse,
};

#[derive(Clone)]
struct Request {
    top: usize,
    by_process: bool,
    stacks: bool,
    process: Option<String>,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    let top = usize::try_from(options.count("top")?.unwrap_or(100)).unwrap_or(usize::MAX);
    let by_process = options.switch("processes")?.unwrap_or(true);
    let stacks = options.switch("stacks")?.unwrap_or(by_process);
    let process = options.text("process");
    if !by_process && (stacks || process.is_some()) {
        return Err(options.refuse("processes", "call stacks and the choice of a process need it on"));
    }
    Ok(Arc::new(Request { top, by_process, stacks, process }))
}

impl Analysis for Request {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn extras(&self) -> Extras {
        Extras { calls: self.stacks, threads: self.by_process, address_spaces: self.by_process, ..Extras::default() }
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(observer::Profiler::new(self, place, setting)?))
    }

    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        crate::merger::in_supervisor!(place, merge::Joiner::new(self, place))
    }
}
