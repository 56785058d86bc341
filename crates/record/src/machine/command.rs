//! What happens in a command's guest outside its checkpoints: the boot before them, and the flush and the copying out
//! after them.

use super::Machine;
use crate::TICK;
use simuboost_disk::Frozen;
use simuboost_guest::Signal;
use simuboost_run::{Ending, Error, RecordError, Result, on};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A boot that takes this long, and as long again for each GiB of RAM to clear, is not going to end.
const BOOT_LIMIT: Duration = Duration::from_secs(120);
/// A guest that neither uses its disk nor finishes for this long is not going to flush.
const FLUSH_STALL_LIMIT: Duration = Duration::from_secs(60);

impl Machine {
    /// Runs a new guest until its command is about to start. Any other guest is left as it is.
    pub(super) fn boot(&mut self) -> Result<()> {
        let is_cached_boot = self.task.local.viewed_command.take().is_some();
        if !self.task.description.runs_command || self.task.checkpoint.is_some() && !is_cached_boot {
            return Ok(());
        }
        let gibibytes = u32::try_from(self.task.description.machine.memory_bytes >> 30).unwrap_or(u32::MAX);
        let deadline = Instant::now() + BOOT_LIMIT * gibibytes.saturating_add(1);
        self.resume()?;
        if is_cached_boot {
            self.input.let_guest_proceed()?;
        }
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

    /// After the last cut: lets a guest whose command has ended write its files out, and returns those blocks.
    pub(super) fn flush_after_command(&mut self) -> Result<Option<Frozen>> {
        if self.recorded_ending != Some(Ending::Exited) || self.flush.is_some() {
            return Ok(None);
        }
        self.resume()?;
        self.input.let_guest_proceed()?;
        let outcome = self.await_flush()?;
        if let Err(reason) = self.flush.insert(outcome) {
            self.outbox.note(format!("the last checkpoint's disk may lack the command's latest writes: {reason}"));
            return Ok(None);
        }
        Ok(Some(self.vm.disk.disk.freeze()))
    }

    /// For a guest that has just been restored.
    pub(super) fn flush_on_request(&mut self) -> Result<Result<(), String>> {
        self.input.request_flush()?;
        self.resume()?;
        self.await_flush()
    }

    /// The inner error says why the guest has not finished.
    fn await_flush(&mut self) -> Result<Result<(), String>> {
        let mut requests = self.vm.disk.disk.requests();
        let mut active = Instant::now();
        loop {
            std::thread::sleep(TICK);
            self.check_cancelled()?;
            self.poll()?;
            if std::mem::replace(&mut requests, self.vm.disk.disk.requests()) != requests {
                active = Instant::now();
            }
            let reason = match &self.serial.watch.signal {
                Some(Signal::Finished) => return Ok(Ok(())),
                Some(Signal::Failed(reason)) => reason.as_str(),
                _ if self.vm.qemu.qmp.shutdown().is_some() => "the guest shut down",
                _ if self.task.local.interrupt.load(Relaxed) => "interrupted",
                _ if active.elapsed() > FLUSH_STALL_LIMIT => "the guest does not answer",
                _ => continue,
            };
            return Ok(Err(reason.into()));
        }
    }

    /// Brings back the files that the user asked for, if the command got to its end.
    pub(super) fn copy_out(&mut self) -> Result<()> {
        let Some(copy_out) = self.task.local.copy_out.take().filter(|copy_out| !copy_out.is_empty()) else {
            return Ok(());
        };
        let Some(flush) = self.flush.clone() else {
            let ending = self.recorded_ending.unwrap_or(Ending::Unfinished);
            self.outbox.note(format!("nothing was copied out, because {ending}"));
            return Ok(());
        };
        flush.map_err(|reason| RecordError::NotCopiedOut { reason })?;
        let here = Path::new(".").canonicalize().map_err(on("find", "."))?;
        copy_out.extract(&|offset, into| self.vm.disk.disk.read_at(offset, into), &here)?;
        Ok(())
    }
}
