//! The course of a recording: boot, first checkpoint, intervals, last checkpoint, copying out.

use super::console::TICK;
use super::control::Checkpointing;
use super::keeper::Keeper;
use super::live::Live;
use super::marks::{BEGIN, Marks};
use super::requests::Requests;
use super::saver::{Job, Lost};
use super::setup::NewDirectory;
use super::{GuestSource, Interval, RecordOptions};
use crate::error::on;
use crate::pace::Pace;
use crate::run::{Cut, Ending};
use crate::{Context, Error, Event, Result, Run};
use simuboost_guest::{Guest, Signal};
use simuboost_memory::Tracker;
use simuboost_store::CheckpointId;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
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

/// Starts the tracker.
pub(super) type Untracked = Box<dyn FnOnce() -> Result<Box<dyn Tracker>>>;

/// Fields drop in order: the guest ends first, and the directory goes last.
pub(crate) struct Recorder {
    pub(super) live: Live,
    /// Until the first checkpoint: tracking a boot would only slow it.
    pub(super) untracked: Option<Untracked>,
    pub(super) requests: Requests,
    /// If the guest is to mark its region of interest.
    pub(super) marks: Option<Marks>,
    pub(super) runs_command: bool,
    /// A command's guest that has to boot.
    pub(super) guest: Option<Guest>,
    pub(super) jobs: Sender<Job>,
    pub(super) outcomes: Receiver<Result<CheckpointId, Lost>>,
    pub(super) saving: bool,
    pub(super) stored: u32,
    pub(super) failures: u32,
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
        let recorded = self.boot().and_then(|()| self.await_region()).and_then(|()| self.take_checkpoints(follower));
        let ending = recorded.map_err(|cause| {
            // The checkpoint in the saver's hands may still make it.
            if self.saving
                && let Ok(Ok(id)) = self.outcomes.recv()
            {
                self.announce(id, follower);
            }
            let cause = self.live.cutter.disk.check().err().unwrap_or(cause).explained_by(&mut self.live.cutter.qemu);
            if self.stored == 0 { cause } else { Error::Recording { stored: self.stored, cause: cause.into() } }
        })?;
        self.requests.close();
        self.context.report(Event::Recorded);
        match &self.options.guest {
            GuestSource::Command(command) if !command.copy_out.is_empty() && ending == Ending::Exited => {
                self.copy_out().map_err(|error| error.explained_by(&mut self.live.cutter.qemu))
            }
            GuestSource::Command(command) if !command.copy_out.is_empty() => {
                self.context.note(format!("nothing was copied out, because {ending}"));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Waits up to `timeout` for news of the workload and the user, and says whether the recording is to end.
    fn follow(&mut self, timeout: Duration) -> Result<Option<Ending>> {
        let ended = self.live.follow(timeout)?;
        self.requests.serve(&mut self.live.cutter.qemu);
        if let Some(marks) = &mut self.marks {
            marks.read(self.requests.checkpointing != Checkpointing::Waiting);
        }
        Ok(ended.or(self.requests.wants_end().then_some(Ending::Detached)))
    }

    /// Runs a command guest until its command is about to start.
    fn boot(&mut self) -> Result<()> {
        if self.guest.is_none() {
            return Ok(());
        }
        self.context.report(Event::Preparing("booting the guest"));
        let gibibytes = u32::try_from(self.options.machine.memory_bytes >> 30).unwrap_or(u32::MAX);
        let deadline = Instant::now() + BOOT_LIMIT * (1 + gibibytes);
        self.live.cutter.resume()?;
        loop {
            let reason = match (self.live.tick(TICK)?, &self.live.watch.signal) {
                (_, Some(Signal::Failed(reason))) => reason.clone(),
                (Some(ending), _) => format!("{ending} (is --memory large enough?)"),
                (None, Some(_)) => return Ok(()),
                _ if self.context.interrupted() => return Err(Error::Interrupted),
                _ if Instant::now() > deadline => "it was still booting after minutes".into(),
                _ => continue,
            };
            return Err(Error::Boot { reason, log: self.live.watch.lines.recent() });
        }
    }

    /// Runs the workload without checkpoints until its region of interest begins.
    fn await_region(&mut self) -> Result<()> {
        if self.marks.is_none() {
            return Ok(());
        }
        self.context
            .note(format!("checkpoints start when the guest prints the line {BEGIN}, or with `simuboost control`"));
        self.live.cutter.resume()?;
        self.live.start_workload()?;
        while self.requests.checkpointing == Checkpointing::Waiting {
            let ended = self.follow(TICK)?;
            match (self.marks.as_ref().and_then(|marks| marks.begun_on), ended) {
                (Some(_), _) => self.requests.checkpointing = Checkpointing::Started,
                (_, Some(Ending::Interrupted)) => return Err(Error::Interrupted),
                (_, Some(ending)) => return Err(self.too_early(ending)),
                _ => self.live.cutter.forget_log()?,
            }
        }
        Ok(())
    }

    fn too_early(&mut self, ending: Ending) -> Error {
        Error::Run(format!("{ending} before the first checkpoint; the guest said:\n{}", self.live.watch.lines.recent()))
    }

    fn take_checkpoints(&mut self, follower: &Follower<'_>) -> Result<Ending> {
        let tracker = &mut *self.untracked.take().expect("a recorder records once")()?;
        while !self.saving {
            if let Some(ending) = self.live.tick(Duration::ZERO)? {
                return Err(self.too_early(ending));
            }
            self.checkpoint(None, tracker)?;
        }
        // A command waits, idle, so that saving all of RAM does not stretch its first interval.
        self.collect(Duration::MAX, tracker, follower)?;
        let began = Instant::now();
        (self.live.cutter.began, self.requests.began) = (Some(began), Some(began));
        self.live.start_workload()?;
        if !self.runs_command && self.marks.as_ref().is_some_and(|marks| marks.begun_on == Some(1)) {
            self.live.proceed()?;
        }

        let end = self.options.duration.map(|duration| began + duration);
        let mut due = self.next_cut(began, began, end, follower.pace);
        let ending = loop {
            let now = Instant::now();
            let scheduled = due.filter(|_| !self.saving && self.requests.checkpointing == Checkpointing::Started);
            let ended = self.follow(scheduled.map_or(TICK, |due| due.saturating_duration_since(now)))?;
            let marked = self.marks.as_ref().is_some_and(|marks| marks.ended).then_some(Ending::Marked);
            if let Some(ending) = ended.or(marked).or(end.is_some_and(|end| now >= end).then_some(Ending::Duration)) {
                break ending;
            }
            self.collect(Duration::ZERO, tracker, follower)?;
            // One checkpoint is written at a time. If that takes longer than an interval, the interval grows.
            let requested = (!self.saving && self.requests.wants_checkpoint()).then_some(now);
            if let Some(time) = requested.or(scheduled.filter(|&due| Instant::now() >= due)) {
                self.checkpoint(None, tracker)?;
                due = if self.saving {
                    self.next_cut(time, began, end, follower.pace)
                } else {
                    due.map(|_| Instant::now() + TICK)
                };
            }
        };
        self.finish(ending, tracker, follower)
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
        self.live.frames.hold();
        let stopped = self.live.cutter.stop(tracker);
        self.live.frames.release();
        let Some(stopped) = stopped? else { return Ok(()) };
        let ended = self.live.watch.ending(self.live.cutter.qemu.qmp.shutdown());
        // A guest that has just ended gets only its last checkpoint, which says so.
        if ended.is_some() && ending.is_none() {
            return Ok(());
        }
        let ending = ended.or(ending);
        let command_status = ending.and(self.live.watch.command_status());
        let cut = Cut { ending, command_status, name: self.requests.claim(), ..self.live.describe() };
        self.live.cutter.cut(&stopped, cut, tracker, &self.jobs)?;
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
        self.requests.stored(id);
        self.context.report(Event::Stored(id));
        (follower.stored)(id);
    }

    /// Takes the last checkpoint, and leaves the guest stopped.
    fn finish(&mut self, ending: Ending, tracker: &mut dyn Tracker, follower: &Follower<'_>) -> Result<Ending> {
        if self.saving {
            // So that the last interval does not grow by the wait.
            self.live.cutter.halt()?;
            self.collect(Duration::MAX, tracker, follower)?;
        }
        let before = self.stored;
        while self.stored == before {
            self.checkpoint(Some(ending), tracker)?;
            self.collect(Duration::MAX, tracker, follower)?;
        }
        Ok(self.live.watch.ending(self.live.cutter.qemu.qmp.shutdown()).unwrap_or(ending))
    }

    /// Happens after the last checkpoint, so it is not analysed.
    fn copy_out(&mut self) -> Result<()> {
        self.live.cutter.resume()?;
        self.live.proceed()?;
        loop {
            self.live.tick(TICK)?;
            let problem = match (&self.live.watch.signal, &self.guest) {
                (Some(Signal::Finished), Some(guest)) => {
                    let disk = &self.live.cutter.disk.disk;
                    let here = Path::new(".").canonicalize().map_err(on("find", "."))?;
                    return Ok(guest.copy_out(&|offset, into| disk.read_at(offset, into), &here).map(drop)?);
                }
                (Some(Signal::Failed(reason)), _) => reason.as_str(),
                _ if self.live.cutter.qemu.qmp.shutdown().is_some() => "the guest shut down",
                _ if self.context.interrupted() => "interrupted",
                _ => continue,
            };
            return Err(Error::Run(format!("the run is complete, but nothing was copied out: {problem}")));
        }
    }
}
