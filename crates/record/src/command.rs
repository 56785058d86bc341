//! What happens in a command's guest outside its checkpoints: the boot before them, and the copying out after.

use super::console::TICK;
use super::live::Live;
use simuboost_guest::{Guest, Signal};
use simuboost_run::{Ending, Error, Event, Result, on};
use std::path::Path;
use std::time::{Duration, Instant};

/// A boot that takes this long, and as long again for each GiB of RAM to clear, is not going to end.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

impl Live {
    /// Runs the guest until its command is about to start.
    pub(super) fn boot(&mut self) -> Result<()> {
        self.context.report(Event::Preparing("booting the guest"));
        let gibibytes = u32::try_from(self.memory_bytes >> 30).unwrap_or(u32::MAX);
        let deadline = Instant::now() + BOOT_LIMIT * (1 + gibibytes);
        self.cutter.resume()?;
        loop {
            let reason = match (self.tick(TICK)?, &self.watch.signal) {
                (_, Some(Signal::Failed(reason))) => reason.clone(),
                (Some(ending), _) => format!("{ending} (is --memory large enough?)"),
                (None, Some(_)) => return Ok(()),
                _ if self.context.interrupted() => return Err(Error::Interrupted),
                _ if Instant::now() > deadline => "it was still booting after minutes".into(),
                _ => continue,
            };
            return Err(Error::Boot { reason, log: self.watch.lines.recent() });
        }
    }

    /// Brings back what was asked for, if the guest's `ending` allows that.
    pub(super) fn copy_out(&mut self, guest: &Guest, ending: Ending) -> Result<()> {
        match (guest.copies_out(), ending) {
            (true, Ending::Exited) => self.fetch(guest).map_err(|error| error.explained_by(&mut self.cutter.qemu))?,
            (true, _) => self.context.note(format!("nothing was copied out, because {ending}")),
            (false, _) => {}
        }
        Ok(())
    }

    fn fetch(&mut self, guest: &Guest) -> Result<()> {
        self.cutter.resume()?;
        self.proceed()?;
        loop {
            self.tick(TICK)?;
            let problem = match &self.watch.signal {
                Some(Signal::Finished) => {
                    let disk = &self.cutter.disk.disk;
                    let here = Path::new(".").canonicalize().map_err(on("find", "."))?;
                    return Ok(guest.copy_out(&|offset, into| disk.read_at(offset, into), &here).map(drop)?);
                }
                Some(Signal::Failed(reason)) => reason.as_str(),
                _ if self.cutter.qemu.qmp.shutdown().is_some() => "the guest shut down",
                _ if self.context.interrupted() => "interrupted",
                _ => continue,
            };
            return Err(Error::Run(format!("the run is complete, but nothing was copied out: {problem}")));
        }
    }
}
