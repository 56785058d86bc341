//! `events`: what a Linux guest's processes did, as a log of their lives, their system calls and their files.
//!
//! An interval only writes down what it sees at the kernel's hooks. The merge pairs each call with its return, which may
//! lie in a later interval, and tells from the calls what happened to files. [`read`] reads its log.

mod event;
mod files;
mod lives;
mod log;
mod merge;
mod text;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use simuboost_linux::KernelEvent;

pub use self::event::{Event, EventKind, signal_name};
pub use self::log::{FILE, read};
use crate::event::{Batch, Block};
use crate::registry::Kind;
use crate::{Analysis, Error, Extras, Merge, Needs, Observer, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "events",
    help: "A Linux guest's processes, system calls and files, for `simuboost events`",
    repeatable: false,
    parse: |_| Ok(Arc::new(Events)),
};

/// If the guest's kernel is not known, this file in an interval's directory says why.
pub const NO_KERNEL_FILE: &str = "no-kernel.txt";
/// An interval's file has a line of JSON for each [`KernelEvent`].
const EXTENSION: &str = "seen";

struct Events;

impl Analysis for Events {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn extras(&self) -> Extras {
        Extras { threads: true, system_calls: true, ignores_batches: true, ..Extras::default() }
    }

    fn observer(&self, place: Place, _: Setting) -> Result<Box<dyn Observer>, Error> {
        let path = place.file(EXTENSION);
        let file = BufWriter::new(File::create(&path).map_err(Error::io(&path))?);
        Ok(Box::new(Logger { path, file }))
    }

    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(merge::Joiner::new(&place)?))
    }
}

struct Logger {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Observer for Logger {
    fn batch(&mut self, _: &Batch) -> Result<(), Error> {
        Ok(())
    }

    fn kernel_event(&mut self, event: &KernelEvent) -> Result<(), Error> {
        log::write_line(&mut self.file, event).map_err(Error::io(&self.path))
    }

    fn finish(mut self: Box<Self>, _: &[Block]) -> Result<(), Error> {
        self.file.flush().map_err(Error::io(&self.path))
    }
}
