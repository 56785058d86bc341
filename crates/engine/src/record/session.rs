//! The course of a recording: boot, first checkpoint, intervals, last checkpoint, copying out.

use super::console::{Echo, TICK};
use super::cutter::Cutter;
use super::input::{Destination, forward};
use super::keeper::Keeper;
use super::saver::{Job, Lost};
use super::setup::NewDirectory;
use super::watch::Watch;
use super::{GuestSource, Interval, RecordOptions};
use crate::error::on;
use crate::pace::Pace;
use crate::run::{Cut, Ending};
use crate::{Context, Error, Event, Result, Run};
use serde_json::json;
use simuboost_guest::{Guest, PROCEED, Signal};
use simuboost_memory::{MemoryFile, RemoteRam, Tracker, TrackerKind, start_tracker};
use simuboost_store::CheckpointId;
use std::fs::File;
use std::io::{PipeWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// Checkpoints in a row that may fail to be written before the recording ends.
const MAX_FAILURES: u32 = 3;
/// A boot that takes this long, and as long again for each GiB of RAM to clear, is not going to end.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

/// Whoever works on checkpoints as they appear.
pub(crate) struct Follower<'a> {
    pub pace: &'a Pace,
    pub stored: &'a (dyn Fn(CheckpointId) + Sync),
    /// The oldest checkpoint that it still needs; `u32::MAX` for none.
    pub needs: &'a AtomicU32,
}

/// Fields drop in order: QEMU ends before its last output is echoed, and the directory goes last.
pub(crate) struct Recorder {
    pub(super) cutter: Cutter,
    pub(super) _echo: Echo,
    pub(super) watch: Watch,
    /// Until the first checkpoint: tracking a boot would only slow it.
    pub(super) untracked: Option<(TrackerKind, Arc<MemoryFile>, Option<RemoteRam>)>,
    pub(super) input: Option<(File, PipeWriter)>,
    pub(super) control: PipeWriter,
    pub(super) guest: Option<Guest>,
    pub(super) jobs: Sender<Job>,
    pub(super) outcomes: Receiver<Result<CheckpointId, Lost>>,
    pub(super) saving: bool,
    pub(super) stored: u32,
    pub(super) failures: u32,
    pub(super) detached: Arc<AtomicBool>,
    pub(super) options: RecordOptions,
    pub(super) context: Context,
    pub(super) directory: NewDirectory,
}

impl Recorder {
    pub(crate) fn run(&self) -> Result<Run> {
        Ok(Run::open(&self.directory.path)?.with_trust(true))
    }

    /// What the follower needs stays protected until the result is dropped.
    pub(crate) fn record(self, follower: &Follower<'_>) -> Result<Keeper> {
        let keeper = Keeper::start(self.run()?, self.options.retention, &self.context)?;
        let stored = |id| {
            (follower.stored)(id);
            keeper.stored(id, follower.needs.load(Relaxed));
        };
        self.record_all(&Follower { stored: &stored, ..*follower }).map(|()| keeper)
    }

    fn record_all(mut self, follower: &Follower<'_>) -> Result<()> {
        let recorded = self.boot().and_then(|()| self.take_checkpoints(follower));
        let ending = recorded.map_err(|cause| {
            // The checkpoint in the saver's hands may still make it.
            if self.saving
                && let Ok(Ok(id)) = self.outcomes.recv()
            {
                self.announce(id, follower);
            }
            let cause = self.cutter.disk.check().err().unwrap_or(cause).explained_by(&mut self.cutter.qemu);
            if self.stored == 0 { cause } else { Error::Recording { stored: self.stored, cause: cause.into() } }
        })?;
        self.context.report(Event::Recorded);
        match &self.options.guest {
            GuestSource::Command(command) if !command.copy_out.is_empty() && ending == Ending::Exited => {
                self.copy_out().map_err(|error| error.explained_by(&mut self.cutter.qemu))
            }
            GuestSource::Command(command) if !command.copy_out.is_empty() => {
                self.context.note(format!("nothing was copied out, because {ending}"));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Waits up to `timeout` for news, and says whether the guest has ended.
    fn tick(&mut self, timeout: Duration) -> Result<Option<Ending>> {
        let qmp = &mut self.cutter.qemu.qmp;
        let mut timeout = timeout.min(TICK);
        while qmp.poll(timeout)?.is_some() {
            timeout = Duration::ZERO;
        }
        self.cutter.disk.check()?;
        Ok(self.watch.ending(qmp.shutdown()))
    }

    /// Runs a command guest until its command is about to start.
    fn boot(&mut self) -> Result<()> {
        if self.guest.is_none() {
            return Ok(());
        }
        self.context.report(Event::Preparing("booting the guest"));
        let gibibytes = u32::try_from(self.options.machine.memory_bytes >> 30).unwrap_or(u32::MAX);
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

    fn take_checkpoints(&mut self, follower: &Follower<'_>) -> Result<Ending> {
        let (kind, ram, remote) = self.untracked.take().expect("a recorder records once");
        let tracker = &mut *start_tracker(kind, ram, remote, self.options.budget_bytes())?;
        while !self.saving {
            if self.cutter.qemu.qmp.shutdown().is_some() {
                return Err(Error::Boot { reason: "it shut down".into(), log: self.watch.lines.recent() });
            }
            self.checkpoint(None, tracker)?;
        }
        // A command waits, idle, so that saving all of RAM does not stretch its first interval.
        self.collect(Duration::MAX, tracker, follower)?;
        let began = Instant::now();
        self.cutter.began = Some(began);
        self.start_workload()?;

        let end = self.options.duration.map(|duration| began + duration);
        let mut due = self.next_cut(began, began, end, follower.pace);
        let ending = loop {
            let now = Instant::now();
            let wait = due.filter(|_| !self.saving).map_or(TICK, |due| due.saturating_duration_since(now));
            let ended = self.tick(wait)?.or(self.context.interrupted().then_some(Ending::Interrupted));
            if let Some(Signal::Failed(reason)) = &self.watch.signal {
                return Err(Error::Run(format!("the guest cannot go on: {reason}")));
            }
            let over = end.is_some_and(|end| now >= end).then_some(Ending::Duration);
            if let Some(ending) = ended.or(over).or(self.detached.load(Relaxed).then_some(Ending::Detached)) {
                break ending;
            }
            self.collect(Duration::ZERO, tracker, follower)?;
            // One checkpoint is written at a time. If that takes longer than an interval, the interval grows.
            if let Some(time) = due.filter(|&due| !self.saving && Instant::now() >= due) {
                self.checkpoint(None, tracker)?;
                due = if self.saving {
                    self.next_cut(time, began, end, follower.pace)
                } else {
                    Some(Instant::now() + TICK)
                };
            }
        };
        self.finish(ending, tracker, follower)
    }

    fn start_workload(&mut self) -> Result<()> {
        let destination = if self.guest.is_some() {
            self.proceed()?;
            Destination::Command
        } else {
            Destination::Console(Arc::clone(&self.detached))
        };
        if let Some((source, port)) = self.input.take() {
            forward(source, destination, port, self.cutter.qemu.library.clone());
        }
        Ok(())
    }

    fn proceed(&mut self) -> Result<()> {
        Ok(self.control.write_all(PROCEED).map_err(|_| simuboost_qemu::Error::Gone)?)
    }

    /// Keeps to the schedule, but does not make up for a late cut with a very short interval.
    fn next_cut(&self, scheduled: Instant, began: Instant, end: Option<Instant>, pace: &Pace) -> Option<Instant> {
        let now = Instant::now();
        let length = match self.options.interval {
            Interval::Every(length) => length,
            Interval::Auto => pace.next_interval(now - began, end.map(|end| end.saturating_duration_since(now))),
            Interval::Never => return None,
        };
        Some((scheduled + length).max(now + length / 2))
    }

    /// Tries to cut. `saving` tells whether that happened.
    fn checkpoint(&mut self, ending: Option<Ending>, tracker: &mut dyn Tracker) -> Result<()> {
        let Some(stopped) = self.cutter.stop(tracker)? else { return Ok(()) };
        let shutdown = self.cutter.qemu.qmp.shutdown();
        if shutdown.is_some() && ending.is_none() {
            return Ok(());
        }
        let ending = ending.map(|ending| self.watch.ending(shutdown).unwrap_or(ending));
        let cut = Cut { ending, command_status: ending.and(self.watch.command_status()), ..Cut::default() };
        self.cutter.cut(&stopped, cut, tracker, &self.jobs)?;
        self.saving = true;
        Ok(())
    }

    /// Takes the saver's answer, if it comes in time.
    fn collect(&mut self, timeout: Duration, tracker: &mut dyn Tracker, follower: &Follower<'_>) -> Result<()> {
        if !self.saving {
            return Ok(());
        }
        let outcome = match self.outcomes.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => return Ok(()),
            outcome => outcome.map_err(|_| Error::Run("the thread that writes checkpoints has died".into()))?,
        };
        self.saving = false;
        match outcome {
            Ok(id) => self.announce(id, follower),
            Err(Lost { cause, .. }) if self.stored == 0 || self.failures + 1 == MAX_FAILURES => return Err(cause),
            Err(Lost { pages, cause }) => {
                self.failures += 1;
                self.context.note(format!(
                    "checkpoint {} was not stored, and the next will hold its pages: {cause}",
                    self.stored
                ));
                tracker.repeat(&pages);
            }
        }
        Ok(())
    }

    fn announce(&mut self, id: CheckpointId, follower: &Follower<'_>) {
        (self.stored, self.failures) = (id.0 + 1, 0);
        self.directory.keep();
        self.context.report(Event::Stored(id));
        (follower.stored)(id);
    }

    /// Takes the last checkpoint, and leaves the guest stopped.
    fn finish(&mut self, ending: Ending, tracker: &mut dyn Tracker, follower: &Follower<'_>) -> Result<Ending> {
        if self.saving {
            // So that the last interval does not grow by the wait.
            self.cutter.qemu.library.hold_clock(true)?;
            self.cutter.qemu.qmp.call([("query-status", json!({})), ("stop", json!({}))])?;
            self.collect(Duration::MAX, tracker, follower)?;
        }
        let before = self.stored;
        while self.stored == before {
            self.checkpoint(Some(ending), tracker)?;
            self.collect(Duration::MAX, tracker, follower)?;
        }
        Ok(self.watch.ending(self.cutter.qemu.qmp.shutdown()).unwrap_or(ending))
    }

    /// Happens after the last checkpoint, so it is not analysed.
    fn copy_out(&mut self) -> Result<()> {
        self.cutter.resume()?;
        self.proceed()?;
        loop {
            self.tick(TICK)?;
            let problem = match (&self.watch.signal, &self.guest) {
                (Some(Signal::Finished), Some(guest)) => {
                    let disk = &self.cutter.disk.disk;
                    let here = Path::new(".").canonicalize().map_err(on("find", "."))?;
                    return Ok(guest.copy_out(&|offset, into| disk.read_at(offset, into), &here).map(drop)?);
                }
                (Some(Signal::Failed(reason)), _) => reason.as_str(),
                _ if self.cutter.qemu.qmp.shutdown().is_some() => "the guest shut down",
                _ if self.context.interrupted() => "interrupted",
                _ => continue,
            };
            return Err(Error::Run(format!("the run is complete, but nothing was copied out: {problem}")));
        }
    }
}
