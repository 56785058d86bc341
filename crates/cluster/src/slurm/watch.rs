//! Follows the jobs of a simulation: says why they wait, replaces those that Slurm ended, and gives up when none is left.
//!
//! A site may limit how many jobs a user has. Those that Slurm refuses are tried again while the others work.

use super::commands::{self, JobState};
use super::job_directory::JobDirectory;
use super::partition::JobSize;
use crate::producer::WorkQueue;
use simuboost_engine::Context;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Slurm is asked soon after a node has come or gone, and ever more seldom otherwise.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How many jobs are replaced that ended before they had finished an interval.
const UNPRODUCTIVE_REPLACEMENTS: u32 = 3;
/// A shorter wait in Slurm's queue is not reported.
const NOTABLE_WAIT: Duration = Duration::from_secs(5);

pub(super) struct JobWatcher {
    job_dir: Arc<JobDirectory>,
    queue: Arc<WorkQueue>,
    context: Context,
    active: Vec<(String, JobSize)>,
    refused: Vec<JobSize>,
    /// How the jobs that are no longer active have ended.
    endings: Vec<String>,
    replacements_left: u32,
    last_note: String,
}

impl JobWatcher {
    pub fn new(job_dir: Arc<JobDirectory>, queue: Arc<WorkQueue>, context: Context) -> Self {
        Self {
            job_dir,
            queue,
            context,
            active: Vec::new(),
            refused: Vec::new(),
            endings: Vec::new(),
            replacements_left: UNPRODUCTIVE_REPLACEMENTS,
            last_note: String::new(),
        }
    }

    /// Submits jobs until Slurm refuses one. It fails only if that is the first.
    pub fn submit_all(&mut self, sizes: &[JobSize]) -> io::Result<()> {
        let outcome = sizes.iter().try_for_each(|&size| self.submit(size).map(drop));
        self.refused = sizes[self.active.len()..].to_vec();
        if self.active.is_empty() {
            return outcome;
        }
        let workers: u32 = self.active.iter().map(|(_, size)| size.workers).sum();
        let ids: Vec<_> = self.active.iter().map(|(id, _)| id.as_str()).collect();
        self.context.note(format!(
            "submitted {workers} workers to Slurm as {}: job {}",
            self.job_dir.name,
            ids.join(", ")
        ));
        if let Err(error) = outcome {
            let count = self.refused.len();
            self.context
                .note(format!("Slurm refused {count} of {} jobs, which are tried again later: {error}", sizes.len()));
        }
        Ok(())
    }

    fn submit_refused(&mut self) {
        while let Some(&size) = self.refused.last() {
            match self.submit(size) {
                Ok(id) => self.context.note(format!("Slurm has now accepted job {id}")),
                Err(error) => return tracing::debug!(%error, "Slurm still refuses a job"),
            }
            self.refused.pop();
        }
    }

    fn submit(&mut self, size: JobSize) -> io::Result<String> {
        let id = self.job_dir.submit(size)?;
        self.active.push((id.clone(), size));
        Ok(id)
    }

    /// Returns when the other end of `stop` is dropped, or no job is left.
    pub fn watch(&mut self, stop: &Receiver<()>) {
        let mut alive = 0;
        let mut changed = Instant::now();
        let mut asked = changed;
        while stop.recv_timeout(SHORTEST_PAUSE) == Err(RecvTimeoutError::Timeout) {
            let now_alive = self.queue.nodes_alive();
            if now_alive != alive {
                alive = now_alive;
                changed = Instant::now();
            }
            if self.context.interrupted() || asked.elapsed() < (changed.elapsed() / 2).min(LONGEST_PAUSE) {
                continue;
            }
            asked = Instant::now();
            match self.check_jobs() {
                Ok(Some(waiting)) if alive == 0 && changed.elapsed() > NOTABLE_WAIT => self.note_if_new(waiting),
                Ok(_) => {}
                Err(error) => self.note_if_new(error.to_string()),
            }
            self.submit_refused();
            if self.active.is_empty() && self.queue.nodes_alive() == 0 {
                return self.queue.fail(format!("no Slurm job is left to simulate:\n  {}", self.endings.join("\n  ")));
            }
        }
    }

    fn note_if_new(&mut self, text: String) {
        if text != self.last_note {
            self.context.note(&text);
            self.last_note = text;
        }
    }

    /// Deals with the jobs that have ended, and says what the first job that has not started waits for.
    fn check_jobs(&mut self) -> io::Result<Option<String>> {
        let states = commands::states(&self.job_dir.name)?;
        let mut waiting = None;
        for (id, size) in std::mem::take(&mut self.active) {
            let state = states.of(&id);
            if state.has_ended() {
                self.handle_end(&id, size, &state);
            } else {
                waiting = waiting.or(state.describe_wait(&id));
                self.active.push((id, size));
            }
        }
        Ok(waiting)
    }

    fn handle_end(&mut self, id: &str, size: JobSize, state: &JobState) {
        let starts: Vec<_> = self.queue.tally().nodes.into_iter().filter(|node| node.job == id).collect();
        if let Some(node) = starts.last()
            && let Some(reason) = &node.refused
        {
            return self.endings.push(format!("node {} is refused: {reason}", node.name));
        }
        let mut ending = format!("job {id} has ended ({})", state.name);
        let was_productive = starts.iter().any(|node| node.intervals > 0);
        // A job that someone cancelled is meant to stay away, and one that never called would fail again.
        if state.name != "CANCELLED" && !starts.is_empty() && (was_productive || self.replacements_left > 0) {
            self.replacements_left -= u32::from(!was_productive);
            ending += &match self.submit(size) {
                Ok(new) => format!(", and job {new} takes its place"),
                Err(error) => {
                    self.refused.push(size);
                    format!(", and cannot be replaced now: {error}")
                }
            };
        }
        ending += &self.job_dir.explain_end(id, state);
        self.context.note(&ending);
        self.endings.push(ending);
    }
}
