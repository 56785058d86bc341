//! Follows the jobs: says why they wait, replaces those that Slurm ended, and gives up when none is left.

use super::commands;
use super::desk::Desk;
use super::partition::Shape;
use crate::SlurmOptions;
use crate::producer::Board;
use simuboost_engine::Context;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

pub(super) const ENDED: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];
/// Slurm is asked soon after a node has come or gone, and ever more seldom otherwise.
const SOONEST: Duration = Duration::from_millis(500);
const LATEST: Duration = Duration::from_secs(60);
/// Replacements for jobs that ended before they had finished an interval.
const FRUITLESS_REPLACEMENTS: u32 = 3;
/// A shorter wait in the queue is not worth a word.
const NOTABLE_WAIT: Duration = Duration::from_secs(5);
/// Idle workers leave at once, and their jobs then count as completed rather than cancelled.
const EXIT_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct Jobs {
    options: SlurmOptions,
    desk: Arc<Desk>,
    board: Arc<Board>,
    context: Context,
    active: Vec<(String, Shape)>,
    /// How the others ended.
    endings: Vec<String>,
    spare: u32,
    last_note: String,
}

impl Jobs {
    pub fn new(options: SlurmOptions, desk: Arc<Desk>, board: Arc<Board>, context: Context) -> Self {
        let (active, endings, last_note) = Default::default();
        Self { options, desk, board, context, active, endings, spare: FRUITLESS_REPLACEMENTS, last_note }
    }

    pub fn submit(&mut self, shape: Shape) -> io::Result<String> {
        let id = commands::submit(&self.options, shape, &self.desk.name, &self.desk.ticket(), self.desk.path())?;
        self.active.push((id.clone(), shape));
        Ok(id)
    }

    /// Until the other end of `stop` is dropped, or no job is left.
    pub fn watch(&mut self, stop: &Receiver<()>) {
        let (mut alive, mut changed, mut asked) = (0, Instant::now(), Instant::now());
        while stop.recv_timeout(SOONEST) == Err(RecvTimeoutError::Timeout) {
            let now_alive = self.board.nodes_alive();
            if std::mem::replace(&mut alive, now_alive) != now_alive {
                changed = Instant::now();
            }
            if self.context.interrupted() || asked.elapsed() < (changed.elapsed() / 2).min(LATEST) {
                continue;
            }
            asked = Instant::now();
            match self.look() {
                Ok(Some(waiting)) if alive == 0 && changed.elapsed() > NOTABLE_WAIT => self.note(waiting),
                Ok(_) => {}
                Err(error) => self.note(error.to_string()),
            }
            if self.active.is_empty() && self.board.nodes_alive() == 0 {
                let error = format!("no Slurm job is left to simulate:\n  {}", self.endings.join("\n  "));
                return self.board.fail(error);
            }
        }
    }

    fn note(&mut self, text: String) {
        if text != self.last_note {
            self.context.note(&text);
            self.last_note = text;
        }
    }

    /// Says what the first job that has not started waits for.
    fn look(&mut self) -> io::Result<Option<String>> {
        let (states, mut waiting) = (commands::states(&self.desk.name)?, None);
        for (id, shape) in std::mem::take(&mut self.active) {
            match states.get(&id) {
                Some((state, reason)) if !ENDED.contains(&state.as_str()) => {
                    if state == "PENDING" {
                        waiting.get_or_insert(format!("waiting for Slurm, where job {id} is pending ({reason})"));
                    }
                    self.active.push((id, shape));
                }
                ended => self.bury(&id, shape, ended.map_or("forgotten", |(state, _)| state)),
            }
        }
        Ok(waiting)
    }

    fn bury(&mut self, id: &str, shape: Shape, state: &str) {
        let starts: Vec<_> = self.board.tally().0.into_iter().filter(|node| node.job == id).collect();
        if let Some((node, reason)) = starts.last().and_then(|node| Some((&node.name, node.refused.as_ref()?))) {
            return self.endings.push(format!("node {node} is refused: {reason}"));
        }
        let detail = last_words(&self.desk, id, state);
        let mut ending = format!("job {id} has ended ({state})");
        let fruitful = starts.iter().any(|node| node.intervals > 0);
        // Whoever cancels a job means it.
        if state != "CANCELLED" && !starts.is_empty() && (fruitful || self.spare > 0) {
            self.spare -= u32::from(!fruitful);
            ending += &match self.submit(shape) {
                Ok(new) => format!(", and job {new} takes its place"),
                Err(error) => format!(", and cannot be replaced: {error}"),
            };
        }
        self.context.note(format!("{ending}{detail}"));
        self.endings.push(ending + &detail);
    }
}

/// What else is known of why a job ended in this state.
pub(super) fn last_words(desk: &Desk, id: &str, state: &str) -> String {
    match desk.log(id) {
        Some(log) if !log.is_empty() => format!("; its log ends with: {log}"),
        None if state == "FAILED" => {
            format!("; its node may not see {:?}, for which there is --shared-dir", desk.path())
        }
        _ => String::new(),
    }
}

pub(super) fn await_exits(name: &str) {
    let deadline = Instant::now() + EXIT_LIMIT;
    let running = || commands::states(name).is_ok_and(|states| states.values().any(|(state, _)| state == "RUNNING"));
    loop {
        std::thread::sleep(EXIT_LIMIT / 4);
        if Instant::now() > deadline || !running() {
            return;
        }
    }
}
