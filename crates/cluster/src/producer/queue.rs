//! Decides which worker replays what.
//!
//! A worker keeps an assignment only for as long as it is heard from. After that the assignment goes to another, so
//! several may replay it. The first to deliver a verified result counts, and nobody else.

use super::nodes::{Node, NodeId, NodeTable, WorkerId};
use crate::error::{cannot, fatal};
use crate::file_server::slice;
use crate::protocol::{Assignment, AssignmentId, Hello, MAX_READ, Offer, Outcome, Traffic, heartbeat};
use crate::threads::lock;
use simuboost_engine::{Context, Error, Replayed};
use simuboost_store::CheckpointId;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};
use tempfile::TempDir;

/// An interval that has cost this many workers may be the cause, as when it runs a node out of memory.
const MAX_LOSSES: u32 = 8;
/// The push waits this long after the first node for the others, which would otherwise have to pull its beginning.
const WAIT_FOR_NODES: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);
/// An attempt's files arrive in such a directory beside their place. Only one attempt's are renamed to it.
const STAGING_PREFIX: &str = ".arriving-";

pub(crate) struct WorkQueue {
    state: Mutex<State>,
    changed: Condvar,
    expected_nodes: usize,
    timeout: Duration,
    context: Context,
    old_staging_removed: Once,
    shut_down: AtomicBool,
}

#[derive(Default)]
struct State {
    nodes: NodeTable,
    open: HashMap<AssignmentId, OpenAssignment>,
    submitted: u64,
    /// The node on which the last attempt at a span went wrong. The next goes elsewhere if it can.
    last_failed_on: HashMap<Range<CheckpointId>, NodeId>,
    /// How many datagrams had been sent once each checkpoint had.
    pushed: BTreeMap<CheckpointId, u64>,
    /// How many had been sent in all, once the push has ended.
    push_total: Option<u64>,
    /// The newest checkpoint that a worker has been given.
    newest_assigned: CheckpointId,
    /// When the first node was ready that multicast reaches.
    first_receiver: Option<Instant>,
    reassigned: u32,
    /// Who has delivered a verified result for which assignment. A request that was repeated may arrive twice.
    delivered: HashSet<(WorkerId, AssignmentId)>,
    duplicates: u32,
    failure: Option<String>,
    closed: bool,
}

struct OpenAssignment {
    span: Range<CheckpointId>,
    inputs: Vec<InputFile>,
    results_dir: PathBuf,
    worker: Option<WorkerId>,
    /// When the worker last said that it has the assignment, or without one, when the assignment became free.
    updated: Instant,
    losses: u32,
    done: Sender<Attempt>,
}

struct InputFile {
    name: OsString,
    content: Vec<u8>,
}

struct Attempt {
    outcome: Result<Replayed, String>,
    files: Option<TempDir>,
}

/// The checkpoints that workers need from the push.
pub(super) struct Demand {
    /// The start of the earliest open assignment.
    pub oldest: Option<CheckpointId>,
    /// The push has to get this far before it may rest.
    pub newest: CheckpointId,
}

pub(crate) struct Tally {
    pub nodes: Vec<Node>,
    /// Assignments that were taken back from a worker.
    pub reassigned: u32,
    /// Verified results that came second.
    pub duplicates: u32,
}

impl WorkQueue {
    pub(super) fn new(expected_nodes: usize, timeout: Duration, context: Context) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            expected_nodes,
            timeout,
            context,
            old_staging_removed: Once::new(),
            shut_down: AtomicBool::new(false),
        }
    }

    /// Changes the state, and wakes whoever waits for a change.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut lock(&self.state));
        self.changed.notify_all();
        outcome
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, time: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Waits for one attempt at `span`. The worker gets the files in `dir`, and its own directory then replaces that.
    pub(super) fn submit_and_wait(
        &self,
        span: Range<CheckpointId>,
        dir: &Path,
        stopping: &dyn Fn() -> bool,
    ) -> Result<Replayed, Error> {
        let results_dir = dir.parent().unwrap_or(dir).to_owned();
        self.old_staging_removed.call_once(|| remove_staging_dirs(&results_dir));
        let inputs = read_inputs(dir).map_err(cannot(format_args!("read {dir:?}"))).map_err(fatal)?;
        let (done, attempts) = channel();
        let assignment =
            OpenAssignment { span, inputs, results_dir, worker: None, updated: Instant::now(), losses: 0, done };
        let id = self.change(|state| {
            state.submitted += 1;
            state.open.insert(AssignmentId(state.submitted), assignment);
            AssignmentId(state.submitted)
        });
        loop {
            if let Ok(Attempt { outcome, files }) = attempts.recv_timeout(POLL) {
                if let Some(mut files) = files {
                    let replaced = fs::remove_dir_all(dir).and_then(|()| fs::rename(files.path(), dir));
                    replaced.map_err(cannot(format_args!("create {dir:?}"))).map_err(fatal)?;
                    files.disable_cleanup(true);
                }
                return outcome.map_err(Error::Replay);
            }
            let mut state = lock(&self.state);
            let failure = state.failure.clone().map(|failure| fatal(io::Error::other(failure)));
            if let Some(error) = stopping().then_some(Error::Interrupted).or(failure) {
                state.open.remove(&id);
                return Err(error);
            }
            if state.open.get(&id).is_some_and(|open| open.updated.elapsed() > self.timeout) {
                self.take_back(&mut state, id, "has fallen silent");
            }
        }
    }

    /// Takes an assignment from its worker, if it has one.
    fn take_back(&self, state: &mut State, id: AssignmentId, why: &str) {
        let Some(open) = state.open.get_mut(&id) else { return };
        let Some(worker) = open.worker.take() else { return };
        open.losses += 1;
        open.updated = Instant::now();
        state.last_failed_on.insert(open.span.clone(), worker.node);
        let reason = format!("node {} {why}", state.nodes.node(worker.node).name);
        if open.losses == MAX_LOSSES {
            let outcome = Err(format!("it was taken back {MAX_LOSSES} times; {reason}"));
            state.complete(id, Attempt { outcome, files: None });
        } else if !state.closed && !self.context.interrupted() {
            state.reassigned += 1;
            self.context.note(format!("interval {} is handed out again, because {reason}", open.span.start));
        }
        self.changed.notify_all();
    }

    fn take_back_from(&self, state: &mut State, is_meant: impl Fn(WorkerId) -> bool, why: &str) {
        let held = state.open.iter().filter(|(_, open)| open.worker.is_some_and(&is_meant));
        for id in held.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.take_back(state, id, why);
        }
    }

    pub(super) fn connect(&self, hello: &Hello) -> NodeId {
        let nodes = &mut lock(&self.state).nodes;
        let id = nodes.register(hello);
        nodes.node(id).connections += 1;
        id
    }

    pub(super) fn disconnect(&self, id: NodeId) {
        self.change(|state| {
            state.nodes.node(id).connections -= 1;
            if state.nodes.node(id).connections == 0 {
                self.take_back_from(state, |worker| worker.node == id, "has left");
            }
        });
    }

    pub(super) fn update_node(&self, id: NodeId, update: impl FnOnce(&mut Node)) {
        self.change(|state| {
            update(state.nodes.node(id));
            if state.nodes.node(id).multicast {
                state.first_receiver.get_or_insert_with(Instant::now);
            }
        });
    }

    /// Waits a while for an assignment. A node that receives the push gets one only when its checkpoints were sent.
    pub(super) fn next(&self, worker: WorkerId, traffic: Traffic) -> Offer {
        let deadline = Instant::now() + heartbeat(self.timeout);
        let mut state = lock(&self.state);
        self.take_back_from(&mut state, |holder| holder == worker, "has not received it");
        let idle_since = *state.nodes.heard_from(worker).idle_since.get_or_insert_with(Instant::now);
        state.nodes.node(worker.node).traffic = traffic;
        while !state.closed {
            if let Some(assignment) = state.assign(worker, idle_since, self.timeout) {
                self.changed.notify_all();
                return Offer::Work(assignment);
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Offer::Wait };
            state = self.wait(state, left);
        }
        Offer::Done
    }

    /// Says whether the assignment is still open. A worker that was thought lost gets it back unless another has it.
    pub(super) fn renew(&self, worker: WorkerId, id: AssignmentId) -> bool {
        let mut state = lock(&self.state);
        state.nodes.heard_from(worker);
        let Some(open) = state.open.get_mut(&id) else { return false };
        if *open.worker.get_or_insert(worker) == worker {
            open.updated = Instant::now();
        }
        true
    }

    pub(super) fn read_input(&self, id: AssignmentId, index: usize, offset: u64) -> io::Result<Vec<u8>> {
        let state = lock(&self.state);
        let input = state.open.get(&id).and_then(|open| open.inputs.get(index));
        let input = input.ok_or_else(|| io::Error::other("the assignment has been completed elsewhere"))?;
        Ok(slice(&input.content, offset..offset.saturating_add(MAX_READ)).to_vec())
    }

    /// A new directory for the files of an attempt, or `None` if the assignment is no longer open.
    pub(super) fn staging_dir(&self, id: AssignmentId) -> io::Result<Option<TempDir>> {
        let Some(dir) = lock(&self.state).open.get(&id).map(|open| open.results_dir.clone()) else { return Ok(None) };
        TempDir::with_prefix_in(STAGING_PREFIX, &dir).map(Some).map_err(cannot(format_args!("write in {dir:?}")))
    }

    pub(super) fn finish(
        &self,
        worker: WorkerId,
        id: AssignmentId,
        outcome: Outcome,
        files: Option<TempDir>,
        traffic: Traffic,
    ) {
        let state = &mut *lock(&self.state);
        let number = state.nodes.heard_from(worker).number;
        let node = state.nodes.node(worker.node);
        node.traffic = traffic;
        let is_new = matches!(outcome, Outcome::Verified(_)) && state.delivered.insert((worker, id));
        let Some(open) = state.open.get(&id) else {
            state.duplicates += u32::from(is_new);
            return;
        };
        let outcome = match outcome {
            Outcome::Verified(replayed) => {
                node.intervals += 1;
                state.last_failed_on.remove(&open.span);
                Ok(Replayed { by: Some((node.name.clone(), number)), ..replayed })
            }
            // The failure of a worker that was given up for lost does not count.
            _ if open.worker != Some(worker) => return,
            Outcome::Failed(error) => {
                state.last_failed_on.insert(open.span.clone(), worker.node);
                Err(format!("on node {}: {error}", node.name))
            }
            Outcome::FetchFailed(error) => {
                return self.take_back(state, id, &format!("could not fetch its data: {error}"));
            }
        };
        state.complete(id, Attempt { outcome, files });
    }

    /// Lets the push rest for a moment, or until something changes.
    pub(super) fn wait_for_change(&self) {
        drop(self.wait(lock(&self.state), POLL / 5));
    }

    /// Gives `None` while there is nobody to push to, or more nodes are about to come.
    pub(super) fn demand(&self) -> Option<Demand> {
        let state = lock(&self.state);
        let settled = state.nodes.all.iter().filter(|node| node.restore.is_some() || node.refused.is_some()).count();
        let all_have_come = settled >= self.expected_nodes || state.first_receiver?.elapsed() > WAIT_FOR_NODES;
        state.nodes.alive(self.timeout).find(|(_, node)| all_have_come && node.multicast)?;
        let next_free = state.open.values().filter(|open| open.worker.is_none()).min_by_key(|open| open.span.start);
        Some(Demand {
            oldest: state.open.values().map(|open| open.span.start).min(),
            newest: next_free.map_or(state.newest_assigned, |open| open.span.end.max(state.newest_assigned)),
        })
    }

    /// No assignment up to this checkpoint has to wait for the push any longer.
    pub(super) fn set_pushed(&self, checkpoint: CheckpointId, datagrams: u64) {
        self.change(|state| state.pushed.insert(checkpoint, datagrams));
    }

    /// No assignment at all has to wait for the push any longer.
    pub(super) fn set_push_ended(&self, datagrams: u64) {
        self.change(|state| state.push_total = Some(datagrams));
    }

    /// Ends the simulation with this error.
    pub fn fail(&self, error: String) {
        lock(&self.state).failure.get_or_insert(error);
    }

    /// Tells the workers that there is no more to do.
    pub fn close(&self) {
        self.change(|state| state.closed = true);
    }

    /// Closes the queue, and also tells the producer's threads to end.
    pub(super) fn shut_down(&self) {
        self.close();
        self.shut_down.store(true, Relaxed);
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.shut_down.load(Relaxed)
    }

    pub fn nodes_alive(&self) -> usize {
        lock(&self.state).nodes.alive(self.timeout).count()
    }

    pub fn tally(&self) -> Tally {
        let state = lock(&self.state);
        Tally { nodes: state.nodes.all.clone(), reassigned: state.reassigned, duplicates: state.duplicates }
    }
}

impl State {
    /// Gives the worker the earliest free assignment, so that merging keeps up.
    fn assign(&mut self, worker: WorkerId, idle_since: Instant, timeout: Duration) -> Option<Assignment> {
        let has_other_nodes = self.nodes.alive(timeout).any(|(other, _)| other != worker.node);
        let goes_elsewhere = |span: &Range<_>| has_other_nodes && self.last_failed_on.get(span) == Some(&worker.node);
        let free = self.open.iter_mut().filter(|(_, open)| open.worker.is_none() && !goes_elsewhere(&open.span));
        let (&id, open) = free.min_by_key(|(_, open)| open.span.start)?;
        let pushed = self.pushed.range(open.span.end..).next().map(|(_, &datagrams)| datagrams).or(self.push_total);
        let node = self.nodes.node(worker.node);
        let datagrams = if node.multicast { pushed? } else { 0 };
        tracing::debug!(interval = %open.span.start, node = node.name, slot = worker.slot, "assigned");
        let waited_seconds = idle_since.max(open.updated).elapsed().as_secs_f64();
        open.worker = Some(worker);
        open.updated = Instant::now();
        self.newest_assigned = self.newest_assigned.max(open.span.end);
        self.nodes.heard_from(worker).idle_since = None;
        let inputs = open.inputs.iter().map(|input| input.name.clone()).collect();
        Some(Assignment { id, span: open.span.clone(), inputs, datagrams, waited_seconds })
    }

    fn complete(&mut self, id: AssignmentId, attempt: Attempt) {
        if let Some(open) = self.open.remove(&id) {
            // Nobody waits any longer only if the simulation has already ended.
            let _ = open.done.send(attempt);
        }
    }
}

fn read_inputs(dir: &Path) -> io::Result<Vec<InputFile>> {
    let read = |entry: fs::DirEntry| Ok(InputFile { name: entry.file_name(), content: fs::read(entry.path())? });
    fs::read_dir(dir)?.map(|entry| read(entry?)).collect()
}

/// A producer that was killed has left the files that were arriving. They only take space, so a failure is no error.
fn remove_staging_dirs(results_dir: &Path) {
    for entry in fs::read_dir(results_dir).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_gets_the_inputs_and_its_files_alone_remain() {
        let results = tempfile::tempdir().unwrap();
        let dir = results.path().join("attempt");
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("log"), "input").unwrap();
        fs::create_dir(results.path().join(".arriving-killed")).unwrap();
        let queue = WorkQueue::new(1, Duration::from_secs(600), Context::new(|_| {}));
        let worker = WorkerId { node: queue.connect(&Hello { id: 1, name: "n".into(), job: "1".into() }), slot: 0 };
        std::thread::scope(|scope| {
            scope.spawn(|| queue.submit_and_wait(CheckpointId(0)..CheckpointId(1), &dir, &|| false).unwrap());
            let assignment = loop {
                if let Offer::Work(assignment) = queue.next(worker, Traffic::default()) {
                    break assignment;
                }
            };
            let input = queue.read_input(assignment.id, 0, 2);
            let files = queue.staging_dir(assignment.id).unwrap();
            fs::write(files.as_ref().unwrap().path().join("result"), "").unwrap();
            queue.finish(worker, assignment.id, Outcome::Verified(Replayed::default()), files, Traffic::default());
            assert_eq!(assignment.inputs, ["log"]);
            assert_eq!(input.unwrap(), b"put");
        });
        let names = |dir: &Path| Vec::from_iter(fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name()));
        assert_eq!(names(results.path()), ["attempt"]);
        assert_eq!(names(&dir), ["result"]);
    }
}
