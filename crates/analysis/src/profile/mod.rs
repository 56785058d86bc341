//! `profile`: instructions by function and by process.
//!
//! An interval only counts instructions by address. The merge names them, from the guest's RAM and disk at the end.

#[cfg(feature = "merge")]
mod export;
#[cfg(feature = "merge")]
mod join;
mod log;
#[cfg(feature = "merge")]
mod tally;

use std::sync::Arc;

use crate::registry::Kind;
use crate::{Analysis, Error, Merge, Needs, Observer, Options, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "profile",
    help: "Instructions by function and process, also for pprof and speedscope\n  \
           top=100  entries in each list of the results\n  \
           processes=on|off  off is faster",
    repeatable: false,
    parse,
};

struct Request {
    #[cfg_attr(not(feature = "merge"), expect(dead_code))]
    top: usize,
    by_process: bool,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    let top = usize::try_from(options.count("top")?.unwrap_or(100)).unwrap_or(usize::MAX);
    Ok(Arc::new(Request { top, by_process: options.switch("processes")?.unwrap_or(true) }))
}

impl Analysis for Request {
    fn needs(&self) -> Needs {
        // Stores show when a page table passes to another process.
        Needs { accesses: self.by_process, physical: self.by_process, address_space: self.by_process, values: false }
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(log::Counter::new(place, self.by_process, setting)))
    }

    #[cfg(feature = "merge")]
    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(join::Joiner::new(place, self.top)))
    }

    #[cfg(not(feature = "merge"))]
    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        Err(Error::io(&place.dir)(std::io::Error::other("this build lacks the `merge` feature")))
    }
}
