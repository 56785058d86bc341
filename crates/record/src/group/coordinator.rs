//! Starts a group's machines, gives them orders, and follows what becomes of them.

use super::consoles::Console;
use super::host::{Host, Link, Post, Task};
use super::letter::{Content, Letter, News, Order};
use super::saver::Delivery;
use crate::NetworkOptions;
use crate::console::TICK;
use crate::wiring::Wiring;
use simuboost_network::Frames;
use simuboost_run::{Context, Description, Ending, Error, Result, Run};
use simuboost_store::CheckpointId;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

pub(super) enum Message {
    News(usize, News),
    Saved(Result<CheckpointId>),
}

/// Dropping it ends the machines.
pub(super) struct Coordinator {
    link: Arc<dyn Link>,
    wiring: Wiring,
    inbox: Receiver<Message>,
    pub outbox: Sender<Message>,
    pub machines: Vec<Description>,
    /// How each has ended by itself, with its command's status.
    pub ends: Vec<Option<(Ending, Option<i32>)>>,
    /// Machines that have yet to answer.
    awaited: usize,
    /// A checkpoint that has become durable, until someone takes it.
    pub saved: Option<CheckpointId>,
    context: Context,
}

impl Coordinator {
    /// The machines start from `run`. If they are recorded, the pieces of their checkpoints go to `saver`.
    pub(super) fn start(
        run: &Run,
        mut tasks: Vec<Task>,
        options: &NetworkOptions,
        saver: Option<SyncSender<Delivery>>,
        context: &Context,
    ) -> Result<Self> {
        let late_link = Arc::new(OnceLock::<Weak<dyn Link>>::new());
        let way = Arc::clone(&late_link);
        let deliver = move |machine, card, frames: Frames| {
            if let Some(link) = way.get().and_then(Weak::upgrade) {
                link.send(Letter { machine, content: Content::Frames { card }, body: frames.bytes().into() });
            }
        };
        let wiring = Wiring::new(&run.contents, options, tasks[0].qemu.as_ref().map(Path::new), deliver)?;
        let console = |task: &mut Task| {
            let home = task.home.take_if(|_| options.hosts.is_some());
            Console::new(task.name(), home.as_deref(), context).map(Mutex::new)
        };
        let consoles = tasks.iter_mut().map(console).collect::<Result<Vec<_>>>()?;
        let ((outbox, inbox), awaited) = (channel(), tasks.len());
        let machines = tasks.iter().map(|task| task.description.clone()).collect();
        let post = sorting_office(wiring.inlet(), consoles, saver, outbox.clone());
        let link: Arc<dyn Link> = match &options.hosts {
            Some(hosts) => hosts.engage(run, tasks, post, context)?.into(),
            None => Arc::new(Host::start(run, tasks, &post)?),
        };
        late_link.get_or_init(|| Arc::downgrade(&link));
        let (ends, context) = (vec![None; awaited], context.clone());
        Ok(Self { link, wiring, inbox, outbox, machines, ends, awaited, saved: None, context })
    }

    /// Waits until all machines are ready to start their workloads.
    pub(super) fn boot(&mut self) -> Result<()> {
        self.await_answers(true)?;
        self.tell(Order::Boot);
        self.await_answers(true)
    }

    /// Gives all machines an order, between two frames, and waits for their answers.
    pub(super) fn order(&mut self, order: Order) -> Result<()> {
        self.tell(order);
        self.await_answers(false)
    }

    fn tell(&mut self, order: Order) {
        self.awaited = self.machines.len();
        let tell = |machine| self.link.send(Letter::new(machine, Content::Order(order)));
        self.wiring.switch.between_frames(|| (0..self.machines.len()).for_each(tell));
    }

    fn await_answers(&mut self, may_interrupt: bool) -> Result<()> {
        while self.awaited > 0 {
            if may_interrupt && self.context.interrupted() {
                return Err(Error::Interrupted);
            }
            self.listen(TICK)?;
        }
        Ok(())
    }

    /// Takes one message, if it comes in time.
    pub(super) fn listen(&mut self, timeout: Duration) -> Result<()> {
        match self.inbox.recv_timeout(timeout.min(TICK)) {
            Ok(Message::Saved(saved)) => self.saved = Some(saved?),
            Ok(Message::News(_, News::Done | News::Gone)) => self.awaited = self.awaited.saturating_sub(1),
            Ok(Message::News(machine, News::Ended(ending, status))) => self.ends[machine] = Some((ending, status)),
            Ok(Message::News(_, News::Note(text))) => self.context.note(text),
            Ok(Message::News(machine, News::Failed(error))) => {
                let host = self.link.host_of(machine).map(|host| format!(" on {host}")).unwrap_or_default();
                return Err(Error::Run(format!("machine {}{host}: {error}", self.machines[machine].name())));
            }
            Err(_) => {
                self.wiring.check(&self.context);
                self.link.check()?;
            }
        }
        Ok(())
    }

    /// Takes the word on a checkpoint from among the messages that are left after a failure.
    pub(super) fn last_saved(&mut self) -> Option<CheckpointId> {
        let saved = |message| if let Message::Saved(saved) = message { saved.ok() } else { None };
        self.saved.take().or_else(|| self.inbox.try_iter().find_map(saved))
    }

    pub(super) fn hosts(&self) -> Vec<Option<String>> {
        (0..self.machines.len()).map(|machine| self.link.host_of(machine)).collect()
    }

    /// A group ends as its first machine fails, or else when all but those in the background have ended.
    pub(super) fn end(&self) -> Option<(Ending, Option<i32>)> {
        let all = || self.machines.iter().zip(self.ends.iter().copied());
        let failed = all().find_map(|(own, end)| end.filter(|&(how, status)| how.is_failure(status, own.runs_command)));
        let awaited = all().filter(|(own, _)| own.member.as_ref().is_some_and(|member| !member.background));
        failed.or_else(|| awaited.map(|(_, end)| end).collect::<Option<Vec<_>>>()?.pop())
    }
}

/// Sends each letter of the machines where it belongs. Frames do not wait for the coordinator's thread.
fn sorting_office(
    inlet: impl Fn(usize, usize, &Frames) + Send + Sync + 'static,
    consoles: Vec<Mutex<Console>>,
    saver: Option<SyncSender<Delivery>>,
    outbox: Sender<Message>,
) -> Post {
    Arc::new(move |Letter { machine, content, body }| {
        let Some(console) = consoles.get(machine) else { return };
        let console = || console.lock().unwrap_or_else(PoisonError::into_inner);
        match content {
            Content::Frames { card } => inlet(machine, card, &Frames::parse(body).unwrap_or_default()),
            Content::Output { kernel } => console().take(kernel, &body),
            Content::Piece(piece) => {
                let _it_has_said_why_it_left =
                    saver.as_ref().map(|saver| saver.send(Delivery::Piece(machine, piece, body)));
            }
            Content::News(news) => {
                if let News::Gone = news {
                    console().close();
                }
                let _the_group_is_ending = outbox.send(Message::News(machine, news));
            }
            Content::Order(_) => {}
        }
    })
}
