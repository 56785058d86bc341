//! Attributes what an analysis counts to processes, functions and source lines.
//!
//! An interval knows no names. It counts by [`Site`]: an instruction of a block, run by one of its owners. The merge
//! follows the owners from interval to interval, and names the code from the guest's RAM and disk at the end.

#[cfg(feature = "merge")]
mod callgrind;
mod counter;
#[cfg(feature = "merge")]
mod names;
mod owners;
mod runs;
#[cfg(feature = "merge")]
mod tables;

use std::path::PathBuf;

pub(crate) use counter::{Site, SiteCounter};
#[cfg(feature = "merge")]
pub(crate) use names::{executed, find_symbols};
#[cfg(feature = "merge")]
pub(crate) use owners::{Identity, ProcessId};
pub(crate) use owners::{KnownProcess, OwnerId, OwnerLog, Owners, Processes, check_choice};
#[cfg(feature = "merge")]
pub(crate) use runs::{Code, take_runs};
pub(crate) use runs::{Runs, Spot};
#[cfg(feature = "merge")]
pub(crate) use tables::{Attribution, IntervalSites, Located};

use crate::results::By;
use crate::{Error, Extras, Options};

/// The options with which an analysis is asked to attribute.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    by: By,
    top: usize,
    /// Only this process's code is listed.
    process: Option<String>,
    /// The kernel with its debug information.
    vmlinux: Option<PathBuf>,
}

impl Request {
    /// `None` if no attribution is asked for.
    pub fn parse(options: &mut Options) -> Result<Option<Self>, Error> {
        let choices = [("function", By::Function), ("line", By::Line), ("process", By::Process)];
        let by = options.choice("by", &choices)?;
        let top = options.count("top")?;
        let process = options.text("process");
        let vmlinux = options.text("vmlinux").map(PathBuf::from);
        if vmlinux.is_some() && by != Some(By::Line) {
            return Err(options.refuse("vmlinux", "it is for by=line"));
        }
        if process.as_ref().is_some_and(String::is_empty) {
            return Err(options.refuse("process", "give a name or a pid"));
        }
        // A worker on another host need not have the file.
        #[cfg(feature = "merge")]
        if let Some(path) = vmlinux.as_ref().filter(|path| !path.is_file()) {
            return Err(options.refuse("vmlinux", format!("{path:?} is not a file")));
        }
        let Some(by) = by.or(process.as_ref().map(|_| By::Function)) else {
            return top.map_or(Ok(None), |_| Err(options.refuse("top", "it needs by=function, line or process")));
        };
        Ok(Some(Self { by, top: usize::try_from(top.unwrap_or(100)).unwrap_or(usize::MAX), process, vmlinux }))
    }

    pub fn extras(&self) -> Extras {
        let by_process = self.by == By::Process || self.process.is_some();
        Extras { threads: by_process, address_spaces: by_process, ..Extras::default() }
    }
}
