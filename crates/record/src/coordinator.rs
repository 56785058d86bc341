//! Starts the machines of a recording or a restore, gives them orders, and follows what becomes of them.

use crate::console::Console;
use crate::host::{Host, Link};
use crate::message::{Answer, Body, Content, Exit, Mark, Message, MessageSink, Order, Ready, Report};
use crate::network::Networking;
use crate::saver::{Delivery, SaverInput};
use crate::task::{Source, Task};
use crate::{NetworkOptions, TICK};
use simuboost_network::Frames;
use simuboost_run::{Contents, Context, Description, Ending, Error, Event, Result, on};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

/// The machines to start.
pub(crate) struct Plan<'a> {
    pub source: &'a Source,
    /// All machines of the run, of which a restore may start only one.
    pub contents: &'a Contents,
    pub tasks: Vec<Task>,
    pub qemu: Option<&'a Path>,
    pub network: &'a NetworkOptions,
    /// If they are recorded: the new run's directory, and the way to its saver.
    pub recording: Option<(&'a Path, SaverInput)>,
}

/// What the coordinator knows of one machine.
pub(crate) struct MachineState {
    pub description: Description,
    pub ready: Ready,
    /// How it has ended by itself.
    pub exit: Option<Exit>,
    console: Console,
}

/// Dropping it ends the machines, and then waits until all their output has been shown.
pub(crate) struct Coordinator {
    link: SharedLink,
    network: Networking,
    reports: Receiver<(usize, Report)>,
    /// By their positions in the run.
    pub machines: BTreeMap<usize, MachineState>,
    /// Whether they are a whole group, rather than a machine by itself.
    pub is_group: bool,
    /// The marks that the guest has printed, until someone takes them.
    pub marks: Vec<Mark>,
    has_ordered_boot: bool,
    detached: bool,
    context: Context,
}

impl Coordinator {
    /// Returns once every machine's QEMU has started, with its guest paused.
    pub(crate) fn start(plan: Plan<'_>, context: &Context) -> Result<Self> {
        let Plan { source, contents, mut tasks, qemu, network: options, recording } = plan;
        let group = match source {
            Source::Run(run) if run.is_group() => Some(run),
            _ => None,
        };
        let hosts = options.hosts.as_ref();
        if hosts.is_some() && group.is_none() {
            return Err(Error::Usage("only the machines of a group run on Slurm; --config describes one".into()));
        }
        let qemu_for_tasks = match qemu {
            // A path must mean the same on another host.
            Some(path) if hosts.is_some() && path.components().count() > 1 => {
                Some(std::path::absolute(path).map_err(on("find", path))?)
            }
            _ => qemu.map(Path::to_owned),
        };
        let (run_dir, saver) = recording.unzip();
        let mut machines = BTreeMap::new();
        for task in &mut tasks {
            let home = run_dir.map(|dir| dir.join(task.description.home()));
            let console = Console::create(home.as_deref(), group.map(|_| task.name()))?;
            let description = task.description.clone();
            machines.insert(task.machine, MachineState { description, ready: Ready::default(), exit: None, console });
            task.qemu = qemu_for_tasks.clone().map(Into::into);
            task.local.scratch_dir = home;
            task.local.interrupt = Arc::clone(&context.interrupt);
        }

        let link = SharedLink::default();
        let to_machines = link.clone();
        let deliver = move |machine, card, frames: Frames| to_machines.send(Message::frames(machine, card, &frames));
        let network = Networking::new(contents, options, qemu, deliver)?;
        let (reporter, reports) = channel();
        let sink = dispatch(&network, &machines, saver, reporter);
        link.replace(Some(match hosts.zip(group) {
            Some((hosts, run)) => hosts.engage(run, tasks, sink, context)?,
            None => Box::new(Host::start_from(source, tasks, &sink)?),
        }));
        let mut coordinator = Self {
            link,
            network,
            reports,
            machines,
            is_group: group.is_some(),
            marks: Vec::new(),
            has_ordered_boot: false,
            detached: false,
            context: context.clone(),
        };
        coordinator.await_start()?;
        Ok(coordinator)
    }

    /// Lets the machines boot, unless they have been told to.
    pub(crate) fn start_booting(&mut self) {
        if !std::mem::replace(&mut self.has_ordered_boot, true) {
            self.send_to_all(Order::Boot);
        }
    }

    /// Waits until all machines are ready to start their workloads.
    pub(crate) fn boot(&mut self) -> Result<()> {
        self.start_booting();
        self.await_start()
    }

    /// Starts the workloads, and begins to show their output.
    pub(crate) fn begin(&mut self) -> Result<()> {
        self.order(Order::Begin)?;
        self.context.report(Event::Running);
        self.machines.values_mut().try_for_each(|machine| machine.console.show(&machine.ready.prompt, &self.context))
    }

    /// Gives all machines an order, and waits for their answers. Returns the last of those.
    pub(crate) fn order(&mut self, order: Order) -> Result<Answer> {
        self.send_to_all(order);
        let mut answers = Vec::new();
        while answers.len() < self.machines.len() {
            answers.extend(self.receive(TICK)?);
        }
        Ok(answers.pop().unwrap_or_default())
    }

    /// Takes one report, if it comes within `timeout` or a tick.
    pub(crate) fn listen(&mut self, timeout: Duration) -> Result<()> {
        self.receive(timeout.min(TICK))?;
        self.check()
    }

    /// How the machines have ended, if they have: as the first that failed, or else once all but those in the
    /// background have ended.
    pub(crate) fn exit(&self) -> Option<Exit> {
        let failed = self.machines.values().find_map(|machine| machine.exit.filter(|&exit| machine.has_failed(exit)));
        let in_background = |machine: &&MachineState| {
            self.is_group && machine.description.member.as_ref().is_some_and(|member| member.background)
        };
        let awaited = self.machines.values().filter(|machine| !in_background(machine));
        failed.or_else(|| awaited.map(|machine| machine.exit).collect::<Option<Vec<_>>>()?.pop())
    }

    /// Whether the user has interrupted, or left the console.
    pub(crate) fn ending_by_user(&self) -> Option<Ending> {
        self.context.interrupted().then_some(Ending::Interrupted).or(self.detached.then_some(Ending::Detached))
    }

    /// The host of each machine, unless that is this one.
    pub(crate) fn hosts(&self) -> Vec<Option<String>> {
        self.machines.keys().map(|&machine| self.link.host_of(machine)).collect()
    }

    /// Ends the machines, and completes the logs of their serial ports. Fails if any of that output is lost.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.link.replace(None);
        self.network.check(&self.context);
        // Each log gets its chance, even after one has failed.
        let closed: Vec<_> = self.machines.values().map(|machine| machine.console.close()).collect();
        closed.into_iter().collect()
    }

    /// The order goes between two frames, so that all machines agree on which frames came before it.
    fn send_to_all(&self, order: Order) {
        let message = |machine| Message { machine, content: Content::Order(order), body: Body::default() };
        self.network
            .switch
            .between_frames(|| self.machines.keys().for_each(|&machine| self.link.send(message(machine))));
    }

    /// Waits for an answer from each machine. There is nothing to keep yet, so the user can interrupt that.
    fn await_start(&mut self) -> Result<()> {
        let mut awaited = self.machines.len();
        while awaited > 0 {
            if self.context.interrupted() {
                return Err(Error::Interrupted);
            }
            awaited -= usize::from(self.receive(TICK)?.is_some());
        }
        Ok(())
    }

    /// Takes one report, if it comes in time, and returns it if it is an answer.
    fn receive(&mut self, timeout: Duration) -> Result<Option<Answer>> {
        let Ok((position, report)) = self.reports.recv_timeout(timeout) else {
            return self.check().map(|()| None);
        };
        let machine = self.machines.get_mut(&position).expect("only known machines get through");
        match report {
            Report::Answer(Answer::Ready(ready)) => {
                machine.ready = ready;
                return Ok(Some(Answer::Done));
            }
            Report::Answer(answer) => return Ok(Some(answer)),
            Report::Gone => return Ok(Some(Answer::Done)),
            Report::Ended(exit) => machine.exit = Some(exit),
            Report::Detached => self.detached = true,
            Report::Marked(mark) => self.marks.push(mark),
            Report::Note(text) => self.context.note(text),
            Report::Failed(error) if !self.is_group => return Err(error),
            Report::Failed(error) => {
                let name = machine.description.name().into();
                return Err(Error::Machine { name, host: self.link.host_of(position), cause: error.into() });
            }
        }
        Ok(None)
    }

    fn check(&mut self) -> Result<()> {
        self.network.check(&self.context);
        self.machines.values().try_for_each(|machine| machine.console.check(&self.context))?;
        self.link.with(|link| link.check()).unwrap_or(Ok(()))
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.link.replace(None);
    }
}

impl MachineState {
    /// Whether it counts as a failure if this machine ends so.
    pub(crate) fn has_failed(&self, exit: Exit) -> bool {
        exit.ending.is_failure(exit.command_status, self.description.runs_command)
    }
}

/// The link, which the switch uses too. It is empty before the machines start and after they end.
#[derive(Clone, Default)]
struct SharedLink(Arc<RwLock<Option<Box<dyn Link>>>>);

impl SharedLink {
    fn replace(&self, link: Option<Box<dyn Link>>) {
        let old = std::mem::replace(&mut *self.0.write().unwrap_or_else(PoisonError::into_inner), link);
        // This waits for the machines, which may be sending frames, so the lock must be free by now.
        drop(old);
    }

    fn with<T>(&self, work: impl FnOnce(&dyn Link) -> T) -> Option<T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).as_deref().map(work)
    }

    fn send(&self, message: Message) {
        self.with(|link| link.send(message));
    }

    fn host_of(&self, machine: usize) -> Option<String> {
        self.with(|link| link.host_of(machine))?
    }
}

/// Passes each message of the machines to its place. Only reports wait for the coordinator's thread.
fn dispatch(
    network: &Networking,
    machines: &BTreeMap<usize, MachineState>,
    saver: Option<SaverInput>,
    reports: Sender<(usize, Report)>,
) -> MessageSink {
    let to_switch = network.input();
    let logs: HashMap<_, _> = machines.iter().map(|(&position, machine)| (position, machine.console.logs())).collect();
    Arc::new(move |Message { machine, content, body }| {
        let Some(logs) = logs.get(&machine) else { return };
        // A receiver is gone only when the recording has already failed or ended.
        match content {
            Content::Frames { card } => to_switch(machine, card, &body.into_frames()),
            Content::Output(line) => logs.append(line, &body.into_bytes()),
            Content::Piece(piece) => {
                drop(saver.as_ref().map(|saver| saver.send(Delivery::Piece { machine, piece, body })))
            }
            Content::Report(report) => drop(reports.send((machine, report))),
            Content::Order(_) => {}
        }
    })
}
