//! The course of a lone machine's recording: boot, first checkpoint, intervals, last checkpoint, copying out.

use super::console::TICK;
use super::control::Checkpointing;
use super::directory::NewDirectory;
use super::launch::Untracked;
use super::live::Live;
use super::marks::{BEGIN, Marks};
use super::requests::Requests;
use super::saver::{Lost, Saver};
use super::schedule::Schedule;
use super::wiring::Wiring;
use super::{Follower, RecordOptions};
use simuboost_guest::Guest;
use simuboost_memory::Tracker;
use simuboost_run::{Context, Cut, Ending, Error, Event, Result};
use simuboost_store::CheckpointId;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

/// Checkpoints in a row that may fail to be written before the recording ends.
const MAX_FAILURES: u32 = 3;

/// Fields drop in order: the guest ends first, and the directory goes last.
pub(super) struct Session {
    pub(super) live: Live,
    /// Until the first checkpoint.
    pub(super) untracked: Option<Untracked>,
    pub(super) wiring: Wiring,
    pub(super) requests: Requests,
    /// If the guest is to mark its region of interest.
    pub(super) marks: Option<Marks>,
    pub(super) runs_command: bool,
    /// A command's guest that has to boot.
    pub(super) guest: Option<Guest>,
    pub(super) saver: Saver,
    pub(super) saving: bool,
    pub(super) stored: u32,
    pub(super) failures: u32,
    pub(super) options: RecordOptions,
    pub(super) context: Context,
    pub(super) directory: NewDirectory,
}

impl Session {
    pub(super) fn record(mut self, follower: &Follower<'_>) -> Result<()> {
        let booted = if self.guest.is_some() { self.live.boot() } else { Ok(()) };
        let recorded = booted.and_then(|()| self.await_region()).and_then(|()| self.take_checkpoints(follower));
        let ending = recorded.map_err(|cause| {
            // The checkpoint in the saver's hands may still make it.
            if self.saving
                && let Ok(Ok(id)) = self.saver.outcomes.recv()
            {
                self.announce(id, follower);
            }
            let cause = self.live.cutter.disk.check().err().unwrap_or(cause).explained_by(&mut self.live.cutter.qemu);
            if self.stored == 0 { cause } else { Error::Recording { stored: self.stored, cause: cause.into() } }
        })?;
        self.requests.close();
        self.context.report(Event::Recorded);
        match &self.guest {
            Some(guest) => self.live.copy_out(guest, ending),
            None => Ok(()),
        }
    }

    /// Waits up to `timeout` for news of the workload and the user, and says whether the recording is to end.
    fn follow(&mut self, timeout: Duration) -> Result<Option<Ending>> {
        let ended = self.live.follow(timeout)?;
        self.requests.serve(Some(&mut self.live.cutter.qemu));
        self.wiring.check(&self.context);
        if let Some(marks) = &mut self.marks {
            marks.read(self.requests.checkpointing != Checkpointing::Waiting);
        }
        Ok(ended.or(self.requests.wants_end().then_some(Ending::Detached)))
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

        let mut schedule = Schedule::new(&self.options, began, follower.pace);
        let ending = loop {
            let now = Instant::now();
            let scheduled =
                schedule.due.filter(|_| !self.saving && self.requests.checkpointing == Checkpointing::Started);
            let ended = self.follow(scheduled.map_or(TICK, |due| due.saturating_duration_since(now)))?;
            let marked = self.marks.as_ref().is_some_and(|marks| marks.ended).then_some(Ending::Marked);
            if let Some(ending) = ended.or(marked).or(schedule.is_over().then_some(Ending::Duration)) {
                break ending;
            }
            self.collect(Duration::ZERO, tracker, follower)?;
            // One checkpoint is written at a time. If that takes longer than an interval, the interval grows.
            let requested = (!self.saving && self.requests.wants_checkpoint()).then_some(now);
            if let Some(time) = requested.or(scheduled.filter(|&due| Instant::now() >= due)) {
                self.checkpoint(None, tracker)?;
                if self.saving {
                    schedule.cut_made(time);
                } else {
                    schedule.due = schedule.due.map(|_| Instant::now() + TICK);
                }
            }
        };
        self.finish(ending, tracker, follower)
    }

    /// Tries to cut. `saving` tells whether that happened.
    fn checkpoint(&mut self, ending: Option<Ending>, tracker: &mut dyn Tracker) -> Result<()> {
        self.live.frames.hold();
        let stopped = self.live.cutter.prepare(tracker).and_then(|()| self.live.cutter.stop());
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
        self.live.cards.settle()?;
        let (coming, cutter) = (self.live.cards.in_flight(), &mut self.live.cutter);
        let fixed = cutter.fix(stopped, tracker, &self.saver.jobs)?;
        if ending.is_none() {
            cutter.resume()?;
        }
        cutter.finish(fixed, cut, coming, tracker)?;
        self.saving = true;
        Ok(())
    }

    /// Takes the saver's answer, if it comes in time.
    fn collect(&mut self, timeout: Duration, tracker: &mut dyn Tracker, follower: &Follower<'_>) -> Result<()> {
        if !self.saving {
            return Ok(());
        }
        let outcome = match self.saver.outcomes.recv_timeout(timeout) {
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
}
