//! What happens in a command's guest outside its checkpoints: the boot before them, and the copying out after them.

use super::Machine;
use crate::TICK;
use simuboost_guest::Signal;
use simuboost_run::{Ending, Error, RecordError, Result, on};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A boot that takes this long, and as long again for each GiB of RAM to clear, is not going to end.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

impl Machine {
    /// Runs a new guest until its command is about to start. Any other guest is left as it is.
    pub(super) fn boot(&mut self) -> Result<()> {
        if self.task.checkpoint.is_some() || !self.task.description.runs_command {
            return Ok(());
        }
        let gibibytes = u32::try_from(self.task.description.machine.memory_bytes >> 30).unwrap_or(u32::MAX);
        let deadline = Instant::now() + BOOT_LIMIT * gibibytes.saturating_add(1);
        self.resume()?;
        loop {
            std::thread::sleep(TICK);
            self.check_cancelled()?;
            let ending = self.poll()?;
            let reason = match (ending, &self.serial.watch.signal) {
                (_, Some(Signal::Failed(reason))) => reason.clone(),
                (Some(ending), _) => format!("{ending} (is --memory large enough?)"),
                (None, Some(_)) => return Ok(()),
                _ if Instant::now() > deadline => "it was still booting after minutes".into(),
                _ => continue,
            };
            return Err(Error::Boot { reason, log: self.serial.watch.lines.recent() });
        }
    }

    /// Brings back the files that the user asked for, if the command got to its end.
    pub(super) fn copy_out(&mut self) -> Result<()> {
        let Some(guest) = self.task.local.guest.take().filter(|guest| guest.copies_out()) else { return Ok(()) };
        if let Some(ending) = self.recorded_ending.filter(|&ending| ending != Ending::Exited) {
            self.outbox.note(format!("nothing was copied out, because {ending}"));
            return Ok(());
        }
        self.await_archive()?;
        let here = Path::new(".").canonicalize().map_err(on("find", "."))?;
        guest.copy_out(&|offset, into| self.vm.disk.disk.read_at(offset, into), &here)?;
        Ok(())
    }

    /// Lets the guest write those files to its disk.
    fn await_archive(&mut self) -> Result<()> {
        self.resume()?;
        self.input.let_guest_proceed()?;
        loop {
            std::thread::sleep(TICK);
            self.check_cancelled()?;
            self.poll()?;
            let reason = match &self.serial.watch.signal {
                Some(Signal::Finished) => return Ok(()),
                Some(Signal::Failed(reason)) => reason.as_str(),
                _ if self.vm.qemu.qmp.shutdown().is_some() => "the guest shut down",
                _ if self.task.local.interrupt.load(Relaxed) => "interrupted",
                _ => continue,
            };
            return Err(RecordError::NotCopiedOut { reason: reason.into() }.into());
        }
    }
}
