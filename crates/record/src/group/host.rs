//! The machines that one process runs, and the ways to reach those of other hosts.

use super::letter::{Content, Letter, News, Order};
use super::machine::{Errand, Runner};
use crate::cards::{Cards, InFlight};
use crate::launch::TrackerSettings;
use crate::servant::Servant;
use serde::{Deserialize, Serialize};
use simuboost_guest::Guest;
use simuboost_memory::RestoreKind;
use simuboost_network::Frames;
use simuboost_run::{Context, Description, Event, Result, Run};
use simuboost_store::CheckpointId;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};

/// Takes a machine's letters to the coordinator. It may wait for room.
pub type Post = Arc<dyn Fn(Letter) + Send + Sync>;

/// How one machine of a run is to be started.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub(super) machine: usize,
    /// As it goes on.
    pub(super) description: Description,
    pub(super) checkpoint: Option<CheckpointId>,
    pub(super) restore: Option<RestoreKind>,
    pub(super) tracking: Option<TrackerSettings>,
    pub(super) qemu: Option<OsString>,
    pub(super) trusted: bool,
    /// Only in the coordinator's process: where its logs go, and what it copies out.
    #[serde(skip)]
    pub(super) home: Option<PathBuf>,
    #[serde(skip)]
    pub(super) guest: Option<Guest>,
}

impl Task {
    /// The position of the machine in its group.
    pub fn machine(&self) -> usize {
        self.machine
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.description.name()
    }

    /// Its vCPUs, and the memory that its RAM and its checkpoints may take.
    pub fn demand(&self) -> (u32, u64) {
        let machine = &self.description.machine;
        (machine.cpus, machine.memory_bytes.saturating_add(self.tracking.map_or(0, |how| how.budget_bytes)))
    }

    /// Where it starts, unless it boots.
    pub fn checkpoint(&self) -> Option<CheckpointId> {
        self.checkpoint
    }
}

/// A place where the machines of a group can run, such as a cluster.
pub trait Hosts: Send + Sync {
    /// Has a [`Host`] on each of some hosts take its share of `tasks`, which are for machines of `run`.
    fn engage(&self, run: &Run, tasks: Vec<Task>, post: Post, context: &Context) -> Result<Box<dyn Link>>;
}

/// The coordinator's way to its machines. Dropping it ends them.
pub trait Link: Send + Sync {
    /// It must not wait for a machine.
    fn send(&self, letter: Letter);

    /// Fails, naming it, if a host is lost.
    fn check(&self) -> Result<()>;

    /// The name of a machine's host, unless that is this one.
    fn host_of(&self, machine: usize) -> Option<String>;
}

/// Some machines of a group, each on a thread of its own. Dropping it ends them.
pub struct Host {
    machines: HashMap<usize, (Sender<Errand>, Cards)>,
    ending: Arc<AtomicBool>,
    _threads: Vec<Servant>,
}

impl Host {
    /// Failures of the machines go to `post`, like all their news.
    pub fn start(run: &Run, tasks: Vec<Task>, post: &Post) -> Result<Self> {
        let (runs, ending) = (run.machines(), Arc::<AtomicBool>::default());
        let mut host = Self { machines: HashMap::new(), ending, _threads: Vec::new() };
        for task in tasks {
            let (machine, (errands, inbox), cards) = (task.machine, channel(), Cards::default());
            let run = runs[machine].clone().with_trust(task.trusted);
            let (post, mut context) = (Arc::clone(post), relay(machine, post, false));
            context.interrupt = Arc::clone(&host.ending);
            host.machines.insert(machine, (errands, cards.clone()));
            host._threads.push(Servant::start("machine", move || {
                let served = Runner::start(run, task, cards, &post, &context).and_then(|runner| runner.serve(&inbox));
                let news = served.map_or_else(|error| News::Failed(error.to_string()), |()| News::Gone);
                post(Letter::new(machine, Content::News(news)));
            })?);
        }
        Ok(host)
    }
}

/// Passes a machine's notes on, and its output as that of its console or its kernel.
pub(super) fn relay(machine: usize, post: &Post, kernel: bool) -> Context {
    let post = Arc::clone(post);
    Context::new(move |event| match event {
        Event::Note(text) => post(Letter::new(machine, Content::News(News::Note(text.into())))),
        Event::Output(bytes) => post(Letter { machine, content: Content::Output { kernel }, body: bytes.into() }),
        _ => {}
    })
}

impl Link for Host {
    fn send(&self, letter: Letter) {
        let Some((errands, cards)) = self.machines.get(&letter.machine) else { return };
        let errand = match letter.content {
            Content::Frames { card } => return cards.deliver(card, &Frames::parse(letter.body).unwrap_or_default()),
            // Here and not on the machine's thread, which later frames could overtake.
            Content::Order(order @ Order::Resume(_)) => Errand { order, coming: cards.in_flight() },
            Content::Order(order) => Errand { order, coming: InFlight::default() },
            _ => return,
        };
        let _the_machine_has_said_why_it_left = errands.send(errand);
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn host_of(&self, _: usize) -> Option<String> {
        None
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.ending.store(true, Relaxed);
    }
}
