//! Who replays what. An order is only lent to a worker, for as long as that is heard from, and then to another. Of all
//! who replay it, the first to deliver a verified result counts, and nobody else.

use super::roll::{Node, NodeId, Roll, WorkerId};
use crate::protocol::{self, Hello, Offer, Outcome, Traffic, heartbeat};
use crate::{fatal, lock};
use simuboost_engine::{Context, Error, Replayed, RestoreKind};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// An interval that has cost this many workers may be the cause, as when it runs a node out of memory.
const MAX_LOSSES: u32 = 8;
/// The push waits this long after the first node for the others, which would otherwise have to pull its beginning.
const GATHERING: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

type Verdict = (Result<Replayed, String>, Option<TempDir>);

pub(crate) struct Board {
    state: Mutex<State>,
    changed: Condvar,
    expected_nodes: usize,
    timeout: Duration,
    context: Context,
}

struct State {
    roll: Roll,
    orders: HashMap<u64, Order>,
    posted: u64,
    /// Where a span's last attempt went wrong. The next goes elsewhere if it can.
    suspects: HashMap<Range<u32>, NodeId>,
    /// The datagrams that had gone out after each checkpoint.
    pushed: BTreeMap<u32, u64>,
    /// The newest checkpoint that a worker has been given.
    handed_out: u32,
    first_listener: Option<Instant>,
    reassigned: u32,
    /// Who has delivered a verified result for which order. A request that was repeated may arrive twice.
    delivered: HashSet<(WorkerId, u64)>,
    duplicates: u32,
    failure: Option<String>,
    closed: bool,
}

struct Order {
    span: Range<u32>,
    results_dir: PathBuf,
    free_since: Instant,
    /// Who has it, and when they last said so.
    loan: Option<(WorkerId, Instant)>,
    losses: u32,
    verdict: Sender<Verdict>,
}

/// The checkpoints that the push has to think of.
pub(super) struct Demand {
    pub oldest: Option<u32>,
    pub newest: u32,
}

impl Board {
    pub(super) fn new(expected_nodes: usize, timeout: Duration, context: Context) -> Self {
        let state = State {
            roll: Roll::new(timeout),
            orders: HashMap::new(),
            posted: 0,
            suspects: HashMap::new(),
            pushed: BTreeMap::new(),
            handed_out: 0,
            first_listener: None,
            reassigned: 0,
            delivered: HashSet::new(),
            duplicates: 0,
            failure: None,
            closed: false,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), expected_nodes, timeout, context }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut lock(&self.state));
        self.changed.notify_all();
        outcome
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, time: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Waits for one attempt at `span`, whose files then take the place of the empty `dir`.
    pub(super) fn post(&self, span: &Range<u32>, dir: &Path, stopping: &dyn Fn() -> bool) -> Result<Replayed, Error> {
        let (verdict, verdicts) = channel();
        let results_dir = dir.parent().unwrap_or(dir).to_owned();
        let order =
            Order { span: span.clone(), results_dir, free_since: Instant::now(), loan: None, losses: 0, verdict };
        let id = self.change(|state| {
            state.posted += 1;
            state.orders.insert(state.posted, order);
            state.posted
        });
        loop {
            if let Ok((replayed, files)) = verdicts.recv_timeout(POLL) {
                if let Some(mut files) = files {
                    std::fs::rename(files.path(), dir)
                        .map_err(|error| fatal(format!("cannot create {dir:?}: {error}")))?;
                    files.disable_cleanup(true);
                }
                return replayed.map_err(Error::Replay);
            }
            let mut state = lock(&self.state);
            let ended = if stopping() { Some(Error::Interrupted) } else { state.failure.as_ref().map(fatal) };
            if let Some(error) = ended {
                state.orders.remove(&id);
                return Err(error);
            }
            if state.orders.get(&id).and_then(|order| order.loan).is_some_and(|(_, at)| at.elapsed() > self.timeout) {
                self.recall(&mut state, id, "has fallen silent");
            }
        }
    }

    /// Takes an order back from its worker.
    fn recall(&self, state: &mut State, id: u64, why: &str) {
        let Some(order) = state.orders.get_mut(&id) else { return };
        let Some((worker, _)) = order.loan.take() else { return };
        (order.losses, order.free_since) = (order.losses + 1, Instant::now());
        state.suspects.insert(order.span.clone(), worker.node);
        let what = format!("node {} {why}", state.roll.node(worker.node).name);
        if order.losses == MAX_LOSSES {
            let _nobody_may_wait =
                order.verdict.send((Err(format!("it was taken back {MAX_LOSSES} times; {what}")), None));
            state.orders.remove(&id);
        } else if !state.closed && !self.context.interrupted() {
            state.reassigned += 1;
            self.context.note(format!("interval {} is handed out again, because {what}", order.span.start));
        }
        self.changed.notify_all();
    }

    fn recall_from(&self, state: &mut State, holder: impl Fn(WorkerId) -> bool, why: &str) {
        let held = state.orders.iter().filter(|(_, order)| order.loan.is_some_and(|(worker, _)| holder(worker)));
        for id in held.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.recall(state, id, why);
        }
    }

    pub(super) fn connect(&self, hello: &Hello) -> NodeId {
        let roll = &mut lock(&self.state).roll;
        let node = roll.enter(hello);
        roll.node(node).connections += 1;
        node
    }

    pub(super) fn disconnect(&self, node: NodeId) {
        self.change(|state| {
            state.roll.node(node).connections -= 1;
            if state.roll.node(node).connections == 0 {
                self.recall_from(state, |worker| worker.node == node, "has left");
            }
        });
    }

    pub(super) fn ready(&self, id: NodeId, multicast: bool, restore: RestoreKind) {
        self.change(|state| {
            let node = state.roll.node(id);
            (node.multicast, node.restore, node.heard) = (multicast, Some(restore), Instant::now());
            state.first_listener = state.first_listener.or(multicast.then(Instant::now));
        });
    }

    pub(super) fn refuse(&self, id: NodeId, reason: String) {
        self.change(|state| {
            let node = state.roll.node(id);
            self.context.note(format!("node {} is refused: {reason}", node.name));
            node.refused = Some(reason);
        });
    }

    /// Waits a while for an order. A node that hears the push gets one only when its checkpoints have gone out.
    pub(super) fn next(&self, worker: WorkerId, traffic: Traffic) -> Offer {
        let (mut state, deadline) = (lock(&self.state), Instant::now() + heartbeat(self.timeout));
        self.recall_from(&mut state, |holder| holder == worker, "has not received it");
        let idle_since = *state.roll.hear(worker).idle_since.get_or_insert_with(Instant::now);
        state.roll.node(worker.node).traffic = traffic;
        loop {
            if state.closed {
                return Offer::Done;
            }
            if let Some(order) = state.lend(worker, idle_since) {
                self.changed.notify_all();
                return Offer::Order(order);
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Offer::Wait };
            state = self.wait(state, left);
        }
    }

    /// Whether the order is still open. A worker that was thought lost gets it back unless another has it.
    pub(super) fn working(&self, worker: WorkerId, id: u64) -> bool {
        let mut state = lock(&self.state);
        state.roll.hear(worker);
        let Some(order) = state.orders.get_mut(&id) else { return false };
        if order.loan.is_none_or(|(holder, _)| holder == worker) {
            order.loan = Some((worker, Instant::now()));
        }
        true
    }

    pub(super) fn results_dir(&self, id: u64) -> Option<PathBuf> {
        lock(&self.state).orders.get(&id).map(|order| order.results_dir.clone())
    }

    pub(super) fn finish(&self, worker: WorkerId, id: u64, outcome: Outcome, files: Option<TempDir>, traffic: Traffic) {
        let state = &mut *lock(&self.state);
        let number = state.roll.hear(worker).number;
        let node = state.roll.node(worker.node);
        node.traffic = traffic;
        let is_new = matches!(outcome, Outcome::Verified(_)) && state.delivered.insert((worker, id));
        let Some(order) = state.orders.get(&id) else {
            state.duplicates += u32::from(is_new);
            return;
        };
        let verdict = match outcome {
            Outcome::Verified(replayed) => {
                node.intervals += 1;
                state.suspects.remove(&order.span);
                Ok(Replayed { by: Some((node.name.clone(), number)), ..replayed })
            }
            _ if order.loan.is_none_or(|(holder, _)| holder != worker) => return,
            Outcome::Failed(error) => {
                state.suspects.insert(order.span.clone(), worker.node);
                Err(format!("on node {}: {error}", node.name))
            }
            Outcome::Disturbed(error) => return self.recall(state, id, &format!("could not fetch its data: {error}")),
        };
        let _nobody_may_wait = order.verdict.send((verdict, files));
        state.orders.remove(&id);
    }

    /// Waits a moment if `rest`. `None` while there is nobody to push to, or more nodes are about to come.
    pub(super) fn demand(&self, rest: bool) -> Option<Demand> {
        let state = lock(&self.state);
        let state = if rest { self.wait(state, POLL / 5) } else { state };
        let settled = state.roll.nodes.iter().filter(|node| node.restore.is_some() || node.refused.is_some()).count();
        let gathered = settled >= self.expected_nodes || state.first_listener?.elapsed() > GATHERING;
        state.roll.alive().find(|(_, node)| gathered && node.multicast)?;
        let spans = |free: bool| {
            state.orders.values().filter(move |order| !free || order.loan.is_none()).map(|order| &order.span)
        };
        let next = spans(true).min_by_key(|span| span.start).map_or(0, |span| span.end);
        Some(Demand { oldest: spans(false).map(|span| span.start).min(), newest: next.max(state.handed_out) })
    }

    /// No order up to this checkpoint has to wait for the push any longer.
    pub(super) fn pushed(&self, checkpoint: u32, datagrams: u64) {
        self.change(|state| state.pushed.insert(checkpoint, datagrams));
    }

    /// Ends the simulation with this error.
    pub fn fail(&self, error: String) {
        lock(&self.state).failure.get_or_insert(error);
    }

    /// Tells the workers that there is no more to do.
    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    pub fn nodes_alive(&self) -> usize {
        lock(&self.state).roll.alive().count()
    }

    /// The nodes; the orders that were taken back; the results that came second.
    pub fn tally(&self) -> (Vec<Node>, u32, u32) {
        let state = lock(&self.state);
        (state.roll.nodes.clone(), state.reassigned, state.duplicates)
    }
}

impl State {
    /// The earliest free order, so that merging keeps up.
    fn lend(&mut self, worker: WorkerId, idle_since: Instant) -> Option<protocol::Order> {
        let hears = self.roll.node(worker.node).multicast;
        let suspected = |span| {
            self.suspects.get(span) == Some(&worker.node) && self.roll.alive().any(|(other, _)| other != worker.node)
        };
        let free = self.orders.iter().filter(|(_, order)| order.loan.is_none() && !suspected(&order.span));
        let (&id, order) = free.min_by_key(|(_, order)| order.span.start)?;
        let datagrams = if hears { *self.pushed.range(order.span.end..).next()?.1 } else { 0 };
        let waited_seconds = idle_since.max(order.free_since).elapsed().as_secs_f64();
        let span = order.span.clone();
        self.orders.get_mut(&id)?.loan = Some((worker, Instant::now()));
        self.handed_out = self.handed_out.max(span.end);
        self.roll.hear(worker).idle_since = None;
        Some(protocol::Order { id, span, datagrams, waited_seconds })
    }
}
