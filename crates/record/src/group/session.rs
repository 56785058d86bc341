//! The course of a group's recording: boot, first cut, intervals, last cut.

use super::coordinator::{Coordinator, Message};
use super::letter::Order;
use super::saver::{BACKLOG, Delivery, Saver};
use super::setup::Setup;
use crate::console::TICK;
use crate::control::Checkpointing;
use crate::cutter::milliseconds;
use crate::directory::NewDirectory;
use crate::requests::Requests;
use crate::schedule::Schedule;
use crate::{Follower, RecordOptions};
use simuboost_run::{Contents, Context, Cut, Ending, Error, Event, Result};
use simuboost_store::CheckpointId;
use std::sync::mpsc::sync_channel;
use std::time::Instant;

/// Fields drop in order: the saver first, so that no machine waits for it, and the directory last.
pub(crate) struct Session {
    saver: Option<Saver>,
    group: Coordinator,
    requests: Requests,
    description_hash: String,
    saving: bool,
    stored: u32,
    options: RecordOptions,
    context: Context,
    pub directory: NewDirectory,
}

impl Session {
    pub(crate) fn start(options: RecordOptions, context: &Context) -> Result<Self> {
        let context = context.without_repeats();
        let Setup { directory, writer, contents, origin, tasks } = Setup::new(&options, &context)?;
        let description_hash = Contents::hash(&directory.path)?;
        let deliveries = sync_channel(BACKLOG);
        let group = Coordinator::start(&origin, tasks, &options.network, Some(deliveries.0.clone()), &context)?;
        let outbox = group.outbox.clone();
        let report = move |saved| _ = outbox.send(Message::Saved(saved));
        let saver = Some(Saver::start(writer, contents.parts().0, deliveries, report)?);
        let requests = Requests::open(&directory.path, Checkpointing::Started, &context);
        Ok(Self { saver, group, requests, description_hash, saving: false, stored: 0, options, context, directory })
    }

    pub(crate) fn record(mut self, follower: &Follower<'_>) -> Result<()> {
        if let Err(cause) = self.take_checkpoints(follower) {
            // The checkpoint in the saver's hands may have been whole.
            self.saver = None;
            self.group.last_saved().into_iter().for_each(|id| self.announce(id, follower));
            return Err(if self.stored == 0 {
                cause
            } else {
                Error::Recording { stored: self.stored, cause: cause.into() }
            });
        }
        self.requests.close();
        self.context.report(Event::Recorded);
        self.group.order(Order::Leave)
    }

    fn take_checkpoints(&mut self, follower: &Follower<'_>) -> Result<()> {
        self.context.report(Event::Preparing("starting the machines"));
        self.group.boot()?;
        self.cut(None)?;
        // Commands wait, idle, so that saving all of RAM does not stretch their first interval.
        self.await_saver(follower)?;
        let began = Instant::now();
        self.requests.began = Some(began);
        self.group.order(Order::Begin)?;
        self.context.report(Event::Running);

        let mut schedule = Schedule::new(&self.options, began, follower.pace);
        let end = loop {
            let now = Instant::now();
            let scheduled =
                schedule.due.filter(|_| !self.saving && self.requests.checkpointing == Checkpointing::Started);
            self.group.listen(scheduled.map_or(TICK, |due| due.saturating_duration_since(now)))?;
            self.group.saved.take().into_iter().for_each(|id| self.announce(id, follower));
            self.requests.serve(None);
            let imposed = (self.context.interrupted().then_some(Ending::Interrupted))
                .or(self.requests.wants_end().then_some(Ending::Detached))
                .or(schedule.is_over().then_some(Ending::Duration));
            if let Some(end) = self.group.end().or(imposed.map(|ending| (ending, None))) {
                break end;
            }
            let requested = (!self.saving && self.requests.wants_checkpoint()).then_some(now);
            if let Some(time) = requested.or(scheduled.filter(|&due| Instant::now() >= due)) {
                self.cut(None)?;
                schedule.cut_made(time);
            }
        };
        self.await_saver(follower)?;
        self.cut(Some(end))?;
        self.await_saver(follower)
    }

    /// The pause runs from the order to stop until the last machine has said that it runs again.
    fn cut(&mut self, end: Option<(Ending, Option<i32>)>) -> Result<()> {
        self.group.order(Order::Prepare)?;
        let stopping = Instant::now();
        self.group.order(Order::Stop)?;
        self.group.order(Order::Resume(end.map(|(ending, _)| ending.for_the_others())))?;
        let whole = Cut {
            pause_ms: milliseconds(stopping.elapsed()),
            seconds: self.requests.began.map_or(0.0, |began| (stopping - began).as_secs_f64()),
            ending: end.map(|(ending, _)| ending),
            command_status: end.and_then(|(_, status)| status),
            name: self.requests.claim(),
            description_hash: Some(self.description_hash.clone()),
            ..Cut::default()
        };
        let conclusion = Delivery::Conclusion(whole.into(), self.group.hosts(), stopping);
        let _it_has_said_why_it_left = self.saver.as_ref().map(|saver| saver.deliveries.send(conclusion));
        self.saving = true;
        Ok(())
    }

    fn await_saver(&mut self, follower: &Follower<'_>) -> Result<()> {
        while self.saving {
            self.group.listen(TICK)?;
            self.group.saved.take().into_iter().for_each(|id| self.announce(id, follower));
        }
        Ok(())
    }

    fn announce(&mut self, id: CheckpointId, follower: &Follower<'_>) {
        (self.stored, self.saving) = (id.0 + 1, false);
        self.directory.keep();
        self.requests.stored(id);
        self.context.report(Event::Stored(id));
        (follower.stored)(id);
    }
}
