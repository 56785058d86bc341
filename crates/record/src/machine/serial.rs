//! The output of a machine's two serial ports.
//!
//! QEMU drops what it cannot write to a port's file, so these files are in memory, where a full disk cannot fail them.
//! The output is read from there for the guest's signals and marks, sent to the [console](crate::console), and freed.

use super::marks::Marks;
use crate::message::{Body, Content, Outbox, SerialLine};
use crate::task::Task;
use crate::thread::Thread;
use rustix::fs::{FallocateFlags, fallocate};
use simuboost_qemu::Shutdown;
use simuboost_run::{Ending, Result, on};
use simuboost_vm::{Lines, Watch};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Sender, channel};

const MAX_MESSAGE_BYTES: usize = 1 << 16;
const DESCRIPTION: &str = "the output of a serial port";

/// Dropping it waits until all that was forwarded has been sent.
pub(super) struct Serial {
    pub watch: Watch,
    /// If the guest is to mark its region of interest.
    marks: Option<Marks>,
    console: Spool,
    kernel: Spool,
    /// Output is sent from another thread, because it may have to wait behind a checkpoint.
    unsent: Sender<(SerialLine, Vec<u8>)>,
    _thread: Thread,
}

/// The file to which QEMU writes one port.
struct Spool {
    line: SerialLine,
    file: File,
    forwarded: u64,
    freed: u64,
}

impl Serial {
    pub(super) fn new([console, kernel]: [File; 2], task: &Task, outbox: &Outbox) -> Result<Self> {
        let lines = |file: &File| file.try_clone().map(Lines::new).map_err(on("read", DESCRIPTION));
        let runs_command = task.description.runs_command;
        let watch = Watch::new(lines(if runs_command { &kernel } else { &console })?, runs_command);
        let marks = if task.region { Some(Marks::new(lines(&console)?, lines(&kernel)?, outbox)) } else { None };
        let (unsent, queue) = channel();
        let thread = Thread::start_reporting("serial", outbox.clone(), move |outbox| {
            for (line, bytes) in queue {
                outbox.send(Content::Output(line), Body::Bytes(bytes));
            }
            Ok(())
        })?;
        let spool = |line, file| Spool { line, file, forwarded: 0, freed: 0 };
        let console = spool(SerialLine::Console, console);
        let kernel = spool(SerialLine::Kernel, kernel);
        Ok(Self { watch, marks, console, kernel, unsent, _thread: thread })
    }

    /// Takes all new output, and says whether the guest has ended.
    pub(super) fn poll(&mut self, shutdown: Option<Shutdown>) -> Result<Option<Ending>> {
        self.forward()?;
        // These read at least as far as has been forwarded, so all of that can be freed afterwards.
        self.marks.iter_mut().for_each(Marks::report_new);
        let ending = self.watch.ending(shutdown);
        self.console.free()?;
        self.kernel.free()?;
        Ok(ending)
    }

    /// Sends all new output to the coordinator.
    pub(super) fn forward(&mut self) -> Result<()> {
        for spool in [&mut self.console, &mut self.kernel] {
            let end = spool.length()?;
            while spool.forwarded < end {
                let left = usize::try_from(end - spool.forwarded).unwrap_or(usize::MAX);
                let mut bytes = vec![0; left.min(MAX_MESSAGE_BYTES)];
                spool.file.read_exact_at(&mut bytes, spool.forwarded).map_err(on("read", DESCRIPTION))?;
                spool.forwarded += bytes.len() as u64;
                // If the thread has died, it has reported that.
                let _ = self.unsent.send((spool.line, bytes));
            }
        }
        Ok(())
    }

    /// How much the guest has written to its console so far.
    pub(super) fn console_bytes(&self) -> Result<u64> {
        self.console.length()
    }

    pub(super) fn region_began_on_second_port(&self) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.began_on == Some(SerialLine::Kernel))
    }
}

impl Spool {
    fn length(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(on("measure", DESCRIPTION))?.len())
    }

    fn free(&mut self) -> Result<()> {
        if self.freed < self.forwarded {
            // From the start, since only pages that lie wholly inside the hole are freed.
            fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, self.forwarded)
                .map_err(on("trim", DESCRIPTION))?;
            self.freed = self.forwarded;
        }
        Ok(())
    }
}
