//! The recording loop, for one machine and for a group alike: boot, first checkpoint, intervals, last checkpoint.

use crate::control::Checkpointing;
use crate::coordinator::{Coordinator, Plan};
use crate::diagnosis::explain_failure;
use crate::machine::{BEGIN_MARK, milliseconds};
use crate::message::{Answer, Exit, Mark, Order};
use crate::requests::Requests;
use crate::saver::{Queue, Saver, Summary};
use crate::schedule::Schedule;
use crate::setup::{NewDirectory, NewRun};
use crate::{Pruning, RecordOptions, TICK};
use simuboost_hostview::Rules;
use simuboost_run::{Contents, Context, Cut, Ending, Error, Event, IntervalAdvisor, RecordError, Result, Run};
use simuboost_store::CheckpointId;
use std::time::{Duration, Instant};

/// The recording ends when this many checkpoints in a row could not be written.
const MAX_FAILURES: u32 = 3;
/// After such a failure the next cut waits at least this long, so that a disk that is full for a moment can recover.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Whoever works on checkpoints as they appear.
pub struct Follower<'a> {
    /// Advises `--interval auto`.
    pub advisor: &'a IntervalAdvisor,
    /// Hears of each checkpoint once it is durable.
    pub stored: &'a (dyn Fn(CheckpointId) + Sync),
}

/// A recording whose run exists, and whose guests have yet to run.
// Its fields are dropped in this order: the machines end first, and a directory without a checkpoint goes last.
pub struct Recorder {
    /// The new run.
    pub run: Run,
    machines: Coordinator,
    saver: Saver,
    pruning: Pruning,
    requests: Requests,
    /// Whether the checkpoint of the last cut is still being written. Only one is written at a time.
    saving: bool,
    newest: Option<CheckpointId>,
    failures_in_a_row: u32,
    earliest_cut: Instant,
    region_ended: bool,
    /// If this recording has started a command with a host view.
    visible_files: Option<Rules>,
    options: RecordOptions,
    context: Context,
    directory: NewDirectory,
}

impl Recorder {
    /// Creates the run, and starts the machines with their guests paused.
    pub fn start(mut options: RecordOptions, context: &Context) -> Result<Self> {
        let context = context.without_repeats();
        let new = NewRun::prepare(&mut options, &context)?;
        Self::start_run(new, options, context)
    }

    pub(crate) fn start_run(mut new: NewRun, options: RecordOptions, context: Context) -> Result<Self> {
        context.report(Event::Preparing("starting QEMU"));
        let queue = Queue::new();
        let mut machines = match start_machines(&new, &options, &queue, &context) {
            Err(error) if !context.interrupted() && new.renew_boot(&context)? => {
                tracing::debug!("the cached boot was made again: {error}");
                start_machines(&new, &options, &queue, &context)?
            }
            started => started?,
        };
        let visible_files = new.tasks[0].local.viewed_command.as_ref().map(|command| command.rules.clone());
        if visible_files.is_some() {
            // The guest mounts its view while the cached boot is copied.
            machines.start_booting();
        }
        // The tasks hold the user's input and temporary files, which are now the machines' alone.
        new.tasks.clear();
        let firmware_bytes = machines.machines[&0].ready.firmware_bytes;
        let writer = new.take_writer(firmware_bytes)?;
        let saver = Saver::start(queue, writer, new.contents.parts().0, Contents::hash(&new.directory.path)?)?;
        let checkpointing = if options.region { Checkpointing::Waiting } else { Checkpointing::Started };
        let run = Run::open(&new.directory.path)?.with_trust(true);
        Ok(Self {
            pruning: Pruning::start(run.clone(), options.retention, &context)?,
            run,
            machines,
            saver,
            requests: Requests::open(&new.directory.path, checkpointing, &context),
            saving: false,
            newest: None,
            failures_in_a_row: 0,
            earliest_cut: Instant::now(),
            region_ended: false,
            visible_files,
            options,
            context,
            directory: new.directory,
        })
    }

    /// Records to the end. Dropping the result prunes a last time, so a follower that is still at work should finish first.
    pub fn record(mut self, follower: &Follower<'_>) -> Result<Pruning> {
        if let Err(cause) = self.take_checkpoints(follower) {
            return Err(self.abandon(cause, follower));
        }
        self.saver.quit();
        self.requests.close();
        self.context.report(Event::Recorded);
        let left = self.machines.order(Order::Leave);
        self.machines.close()?;
        for machine in self.run.machines() {
            explain_failure(&machine, self.visible_files.as_ref(), &self.context);
        }
        left?;
        Ok(self.pruning)
    }

    /// Takes only the first checkpoint, in which the guest has booted.
    pub(crate) fn record_boot(mut self) -> Result<()> {
        let advisor = &IntervalAdvisor::new(1);
        self.machines.boot()?;
        self.take_first_checkpoint(&Follower { advisor, stored: &|_| {} })?;
        self.saver.quit();
        self.requests.close();
        self.machines.close()
    }

    /// Keeps all that can be kept after a failure, and returns the error for the caller.
    fn abandon(&mut self, cause: Error, follower: &Follower<'_>) -> Error {
        let closed = self.machines.close();
        if let Some(id) = self.saver.quit() {
            self.announce(id, follower);
        }
        let Some(newest) = self.newest else { return cause };
        if let Err(loss) = closed {
            self.context.note(loss.to_string());
        }
        Error::Recording { stored: newest.0 + 1, cause: cause.into() }
    }

    fn take_checkpoints(&mut self, follower: &Follower<'_>) -> Result<()> {
        self.context.report(Event::Preparing("booting"));
        self.machines.boot()?;
        if self.options.region {
            self.await_region()?;
        }
        self.take_first_checkpoint(follower)?;
        let began = Instant::now();
        self.requests.began = Some(began);
        self.machines.begin()?;

        let schedule = Schedule::new(&self.options, began, follower.advisor);
        let exit = self.record_intervals(schedule, follower)?;
        self.take_last_checkpoint(exit, follower)
    }

    fn take_first_checkpoint(&mut self, follower: &Follower<'_>) -> Result<()> {
        while !self.saving {
            self.cut(None)?;
            if let Some(exit) = self.machines.exit().filter(|_| !self.saving) {
                return Err(self.ended_early(exit.ending));
            }
        }
        // Commands wait, idle, so that saving all of RAM does not stretch their first interval.
        self.await_saver(follower)
    }

    /// Runs the workload without checkpoints until its region of interest begins.
    fn await_region(&mut self) -> Result<()> {
        self.context.note(format!(
            "checkpoints start when the guest prints the line {BEGIN_MARK}, or with `simuboost control`"
        ));
        self.machines.begin()?;
        loop {
            match self.follow(TICK)?.map(|exit| exit.ending) {
                _ if self.requests.checkpointing != Checkpointing::Waiting => return Ok(()),
                Some(Ending::Interrupted) => return Err(Error::Interrupted),
                Some(ending) => return Err(self.ended_early(ending)),
                None => {}
            }
        }
    }

    fn ended_early(&mut self, ending: Ending) -> Error {
        let log = match self.machines.order(Order::RecentLines) {
            Ok(Answer::Lines(lines)) => lines,
            _ => String::new(),
        };
        RecordError::EndedEarly { ending, log }.into()
    }

    /// Cuts on schedule and on request, until the recording is to end.
    fn record_intervals(&mut self, mut schedule: Schedule<'_>, follower: &Follower<'_>) -> Result<Exit> {
        loop {
            let wait = self.next_cut(&schedule).map_or(TICK, |due| due.saturating_duration_since(Instant::now()));
            let exit = self.follow(wait)?;
            if let Some(exit) = exit.or(schedule.is_over().then_some(Ending::Duration.into())) {
                return Ok(exit);
            }
            self.collect(Duration::ZERO, follower)?;
            if let Some(due) = self.next_cut(&schedule).filter(|&due| Instant::now() >= due) {
                self.cut(None)?;
                if self.saving {
                    schedule.cut_made(due);
                } else {
                    self.earliest_cut = Instant::now() + TICK;
                }
            }
        }
    }

    /// If writing a checkpoint takes longer than an interval, the interval grows.
    fn next_cut(&self, schedule: &Schedule<'_>) -> Option<Instant> {
        let requested = self.requests.wants_checkpoint().then(Instant::now);
        let scheduled = schedule.due.filter(|_| self.requests.checkpointing == Checkpointing::Started);
        requested.or(scheduled).filter(|_| !self.saving).map(|due| due.max(self.earliest_cut))
    }

    /// Leaves the guests stopped.
    fn take_last_checkpoint(&mut self, exit: Exit, follower: &Follower<'_>) -> Result<()> {
        if self.saving || Instant::now() < self.earliest_cut {
            // The last interval must not grow by the wait.
            self.machines.order(Order::Halt)?;
            self.await_saver(follower)?;
        }
        let before = self.newest;
        while self.newest == before {
            while Instant::now() < self.earliest_cut && !self.context.interrupted() {
                self.machines.listen(TICK)?;
            }
            self.cut(Some(exit))?;
            self.await_saver(follower)?;
        }
        Ok(())
    }

    /// Waits up to `timeout` for news of the guests and the user, and says whether the recording is to end.
    fn follow(&mut self, timeout: Duration) -> Result<Option<Exit>> {
        self.machines.listen(timeout)?;
        self.requests.serve(|| take_screenshot(&mut self.machines))?;
        for mark in self.machines.marks.drain(..) {
            // An end counts only in a region that has begun, which the user may have done too.
            match (mark, self.requests.checkpointing) {
                (Mark::Begin, Checkpointing::Waiting) => self.requests.checkpointing = Checkpointing::Started,
                (Mark::Begin, _) | (Mark::End, Checkpointing::Waiting) => {}
                (Mark::End, _) => self.region_ended = true,
            }
        }
        let requested = self.requests.wants_end().then_some(Ending::Detached);
        let marked = self.region_ended.then_some(Ending::Marked);
        let imposed = self.machines.ending_by_user().or(requested).or(marked);
        Ok(self.machines.exit().or(imposed.map(Exit::from)))
    }

    /// Tries to cut, and sets `saving` if that happened. With an `exit`, the cut is the last.
    fn cut(&mut self, exit: Option<Exit>) -> Result<()> {
        let mut group = None;
        if self.machines.is_group {
            group = Some(self.cut_group(exit)?);
        } else if let Answer::Skipped = self.machines.order(Order::Cut(exit.map(|exit| exit.ending)))? {
            return Ok(());
        }
        let name = self.requests.claim();
        self.saver.summarize(Summary { name, resumed: Instant::now(), group, hosts: self.machines.hosts() });
        self.saving = true;
        Ok(())
    }

    /// No machine resumes before all have stopped. By then every frame that was sent is in some machine's queue, or is
    /// ahead of the order to resume. So what a queue holds when that order arrives is exactly what is in flight.
    fn cut_group(&mut self, exit: Option<Exit>) -> Result<Cut> {
        self.machines.order(Order::Prepare)?;
        let stopping = Instant::now();
        self.machines.order(Order::Stop)?;
        self.machines.order(Order::Resume(exit.map(|exit| exit.ending.for_the_others())))?;
        Ok(Cut {
            pause_ms: milliseconds(stopping.elapsed()),
            seconds: self.requests.began.map_or(0.0, |began| (stopping - began).as_secs_f64()),
            ending: exit.map(|exit| exit.ending),
            command_status: exit.and_then(|exit| exit.command_status),
            ..Cut::default()
        })
    }

    fn await_saver(&mut self, follower: &Follower<'_>) -> Result<()> {
        while self.saving {
            // A machine that fails now never sends the rest of its checkpoint.
            self.machines.listen(Duration::ZERO)?;
            self.collect(TICK, follower)?;
        }
        Ok(())
    }

    /// Takes the saver's outcome, if it comes in time, and passes it on to the machines.
    fn collect(&mut self, timeout: Duration, follower: &Follower<'_>) -> Result<()> {
        let Some(outcome) = self.saving.then(|| self.saver.outcome(timeout)).flatten() else { return Ok(()) };
        self.saving = false;
        let stored = outcome.is_ok();
        match outcome {
            Ok(id) => self.announce(id, follower),
            Err(cause) => {
                self.failures_in_a_row += 1;
                let Some(newest) = self.newest.filter(|_| self.failures_in_a_row < MAX_FAILURES) else {
                    return Err(cause);
                };
                let id = newest.0 + 1;
                self.context.note(format!("checkpoint {id} was not stored, and the next will hold its pages: {cause}"));
                self.earliest_cut = Instant::now() + RETRY_DELAY;
            }
        }
        self.machines.order(Order::Conclude { stored }).map(drop)
    }

    fn announce(&mut self, id: CheckpointId, follower: &Follower<'_>) {
        tracing::debug!("checkpoint {id} is stored");
        self.newest = Some(id);
        self.failures_in_a_row = 0;
        self.directory.keep();
        self.pruning.stored(id);
        self.requests.stored(id);
        self.context.report(Event::Stored(id));
        (follower.stored)(id);
    }
}

fn start_machines(new: &NewRun, options: &RecordOptions, queue: &Queue, context: &Context) -> Result<Coordinator> {
    let plan = Plan {
        source: &new.source,
        contents: &new.contents,
        tasks: new.tasks.clone(),
        qemu: options.qemu.as_deref(),
        network: &options.network,
        recording: Some((&new.directory.path, queue.input.clone())),
    };
    Coordinator::start(plan, context)
}

/// The screen, or the reason to give to the user who asked for it.
fn take_screenshot(machines: &mut Coordinator) -> Result<Result<Vec<u8>, String>> {
    if !machines.is_group
        && let Answer::Screen(screen) = machines.order(Order::Screenshot)?
    {
        return Ok(screen);
    }
    Ok(Err("a group has no screen".into()))
}
