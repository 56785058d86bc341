//! The traits that an analysis implements.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use simuboost_arch::Arch;
use simuboost_linux::KernelEvent;

use crate::event::{Batch, Block, BlockId, PAGE_SIZE};
use crate::note::Note;
use crate::{Curve, Error};

/// An analysis with its options settled.
pub trait Analysis: Send + Sync {
    /// What its observer has to be told.
    fn needs(&self) -> Needs;

    /// What else it has to be told.
    fn extras(&self) -> Extras {
        Extras::default()
    }

    /// Starts watching an interval, whose files go to `place`.
    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error>;

    /// Starts a merge, whose files go to `place`: the parent of the interval directories.
    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error>;
}

/// What an observer is told about its interval.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The guest's architecture.
    pub arch: Arch,
    /// How many vCPUs it has. [`Batch::cpu`] is below this.
    pub cpus: u32,
    /// Whether the interval neither continues the one before it nor leads into the next. That goes for a
    /// [`Window`](crate::Window), and for several vCPUs, which never run the same way twice.
    pub stands_alone: bool,
}

/// The half of an analysis that runs inside the simulator, for one interval.
pub trait Observer: Send {
    /// Tells how many instructions ran unobserved before the first that is reported.
    fn skipped(&mut self, _instructions: u64) {}

    /// Announces a block before its first execution; ids arrive in order. A block may never run, or never to its end.
    /// `page` is the block's page of code as it is now, if it lies in RAM.
    fn block(&mut self, _id: BlockId, _block: &Block, _page: Option<&[u8; PAGE_SIZE]>) {}

    /// Takes a stretch of a window's warm-up, which may change the state of a model but must not be counted.
    fn warm(&mut self, _batch: &Batch) {}

    /// Takes the next stretch of execution.
    fn batch(&mut self, batch: &Batch) -> Result<(), Error>;

    /// Takes such a stretch together with its notes. The simulator calls this in place of [`Observer::batch`].
    fn batch_with_notes(&mut self, batch: &Batch, _notes: &[Note]) -> Result<(), Error> {
        self.batch(batch)
    }

    /// Takes what the guest's kernel has done. An event that changes the running thread comes between the two batches
    /// that it divides.
    fn kernel_event(&mut self, _event: &KernelEvent) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the simulator can stop, because further batches would make no difference.
    fn has_seen_enough(&self) -> bool {
        false
    }

    /// Ends the interval and writes its files. `blocks` holds all that were announced.
    fn finish(self: Box<Self>, blocks: &[Block]) -> Result<(), Error>;
}

/// The half of an analysis that joins intervals.
pub trait Merge: Send {
    /// Takes the next interval's files, leaves them as they are, and returns the interval's own figures.
    fn absorb(&mut self, interval: &Place) -> Result<Value, Error>;

    /// The course of its main figures over the intervals so far. Unlike the results, it depends on the cuts.
    fn curve(&self) -> Option<Curve> {
        None
    }

    /// Writes the merged files and returns the results, which must not depend on the cuts.
    fn finish(self: Box<Self>, guest: &Arc<dyn GuestImage>) -> Result<Value, Error>;
}

/// The guest's memory and disk at the end of the simulated range, for finding symbols.
pub trait GuestImage: Send + Sync {
    /// Bytes of RAM.
    fn ram_size(&self) -> u64;
    /// Reads RAM at an offset, which [`Arch::ram`] finds for a physical address.
    fn read_ram(&self, offset: u64, buf: &mut [u8]) -> io::Result<()>;
    /// Bytes of disk; zero without one.
    fn disk_size(&self) -> u64;
    /// Reads the disk.
    fn read_disk(&self, offset: u64, buf: &mut [u8]) -> io::Result<()>;
    /// The host's files on that disk, if the guest saw any.
    #[cfg(feature = "merge")]
    fn lower_layer(&self) -> io::Result<simuboost_symbols::LowerLayer> {
        Ok(simuboost_symbols::LowerLayer::default())
    }
}

/// For a merge with no guest behind it, which therefore finds no symbols.
pub struct NoGuest;

impl GuestImage for NoGuest {
    fn ram_size(&self) -> u64 {
        0
    }

    fn read_ram(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    fn disk_size(&self) -> u64 {
        0
    }

    fn read_disk(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// The parts of the event stream that cost time to collect. Instructions are always reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Loads and stores.
    pub accesses: bool,
    /// Their physical addresses, and whether they reach a device.
    pub physical: bool,
    /// Their values.
    pub values: bool,
    /// The current address space.
    pub address_space: bool,
}

impl Needs {
    /// What two analyses need together.
    pub fn union(self, other: Needs) -> Needs {
        let (physical, values) = (self.physical || other.physical, self.values || other.values);
        Needs {
            accesses: self.accesses || other.accesses || physical || values,
            physical,
            values,
            address_space: self.address_space || other.address_space,
        }
    }
}

/// What only some analyses have to be told, besides their [`Needs`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extras {
    /// Notes of prefetches and flushes.
    pub hints: bool,
    /// Notes of calls and returns.
    pub calls: bool,
    /// Which thread is running, if the guest's kernel is known.
    pub threads: bool,
    /// Without that, which address space is in use.
    pub address_spaces: bool,
    /// System calls, signals and exits.
    pub system_calls: bool,
    /// Whether the analysis can do without batches, which is much faster.
    pub ignores_batches: bool,
}

impl Extras {
    /// What two analyses need together.
    pub fn union(self, other: Extras) -> Extras {
        Extras {
            hints: self.hints || other.hints,
            calls: self.calls || other.calls,
            threads: self.threads || other.threads,
            address_spaces: self.address_spaces || other.address_spaces,
            system_calls: self.system_calls || other.system_calls,
            ignores_batches: self.ignores_batches && other.ignores_batches,
        }
    }
}

/// Where one analysis keeps its files in a directory that it shares with others.
#[derive(Clone, Debug)]
pub struct Place {
    /// The directory. An interval's is renamed after the simulation, so its path must not be stored.
    pub dir: PathBuf,
    /// The analysis's key in the results, such as `cache` or `cache-2`.
    pub key: String,
}

impl Place {
    /// The place of analysis `key` in `dir`.
    pub fn new(dir: &Path, key: &str) -> Place {
        Place { dir: dir.to_owned(), key: key.to_owned() }
    }

    /// The path `DIR/KEY.EXTENSION`.
    pub fn file(&self, extension: &str) -> PathBuf {
        self.dir.join(format!("{}.{extension}", self.key))
    }
}
