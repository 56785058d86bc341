//! Retention while recording: prunes old checkpoints on a thread of its own, and once more at the end.
//!
//! It does not know who still reads the run. Each reader has a lease or a [`Hold`](simuboost_store::Hold), and a prune
//! stops at the oldest of those.

use crate::deprecated::lease_for_caller;
use crate::thread::Thread;
use simuboost_run::{Context, Error, Result, Retention, Run};
use simuboost_store::{CheckpointId, Lease, Pruner};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Instant;

/// The thread rests this many times as long as it has worked.
const REST: u32 = 3;
/// Space is freed when the store has grown by one part in this many, so that the work is in proportion to the writing.
const GROWTH: u64 = 4;
/// A store that has outgrown its limit is pruned to one part in this many below it.
const HEADROOM: u64 = 8;

/// The pruning of a run that is being recorded. Dropping it prunes a last time.
pub struct Pruning {
    run: Run,
    retention: Retention,
    context: Context,
    newest: Option<CheckpointId>,
    callers_lease: Option<Lease>,
    /// A retention that keeps everything needs no thread. The sender wakes it.
    background: Option<(Sender<()>, Thread)>,
}

impl Pruning {
    /// `run` must have been opened before its first checkpoint, or it would use them all.
    pub(crate) fn start(run: Run, retention: Retention, context: &Context) -> Result<Self> {
        let mut background = None;
        if !retention.keeps_all() {
            let (wake, wakes) = channel();
            let pruner = BackgroundPruner { dir: run.dir.clone(), retention, swept_bytes: 0, has_garbage: false };
            let context = context.clone();
            background = Some((wake, Thread::start("prune", move || pruner.serve(&wakes, &context))?));
        }
        Ok(Self { run, retention, context: context.clone(), newest: None, callers_lease: None, background })
    }

    /// Must be called after each checkpoint, before any reader hears of it.
    pub(crate) fn stored(&mut self, id: CheckpointId) {
        self.newest = Some(id);
        // After a failure the next checkpoint brings another try, and the last prune reports the error.
        if self.protect_readers().is_ok()
            && let Some((wake, _)) = &self.background
        {
            // This fails only if the thread has panicked, which it has reported.
            let _ = wake.send(());
        }
    }

    /// Nothing may be pruned until this has succeeded.
    fn protect_readers(&mut self) -> Result<()> {
        let Some(newest) = self.newest else { return Ok(()) };
        self.context.begin_holds(&self.run.dir)?;
        self.callers_lease = lease_for_caller(&self.run, newest, &self.context)?;
        Ok(())
    }

    fn prune_at_end(&mut self) -> Result<()> {
        self.protect_readers()?;
        self.retention.apply(&Pruner::open(&self.run.dir)?).map(drop)
    }
}

impl Drop for Pruning {
    fn drop(&mut self) {
        let Some(background) = self.background.take() else { return };
        drop(background);
        if self.newest.is_some()
            && let Err(error) = self.prune_at_end()
        {
            note_failure(&error, &self.context);
        }
    }
}

fn note_failure(error: &Error, context: &Context) {
    context.note(format!("old checkpoints could not be pruned: {error}"));
}

struct BackgroundPruner {
    dir: PathBuf,
    retention: Retention,
    /// The size of the store after the last sweep.
    swept_bytes: u64,
    has_garbage: bool,
}

impl BackgroundPruner {
    /// Prunes whenever it is woken, and returns when the sender is dropped.
    fn serve(mut self, wakes: &Receiver<()>, context: &Context) {
        let mut failing = false;
        let mut woken = false;
        while std::mem::take(&mut woken) || wakes.recv().is_ok() {
            let began = Instant::now();
            let outcome = self.prune();
            if let Err(error) = &outcome
                && !failing
            {
                note_failure(error, context);
            }
            failing = outcome.is_err();
            let rested = Instant::now() + began.elapsed() * REST;
            loop {
                match wakes.recv_timeout(rested.saturating_duration_since(Instant::now())) {
                    Ok(()) => woken = true,
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        }
    }

    fn prune(&mut self) -> Result<()> {
        let pruner = Pruner::open(&self.dir)?;
        let ids = pruner.checkpoints()?;
        let bytes = pruner.bytes()?;
        let exceeded = self.retention.max_bytes.filter(|&max| bytes > max);
        let first = match exceeded {
            Some(max) => self.retention.first_kept(&pruner, &ids, max - max / HEADROOM)?,
            None => self.retention.recent(&pruner, &ids)?.first().copied().unwrap_or_default(),
        };
        self.has_garbage |= !self.retention.remove_before(&pruner, first)?.is_empty();
        if self.has_garbage && (exceeded.is_some() || bytes > self.swept_bytes + self.swept_bytes / GROWTH) {
            pruner.sweep()?;
            self.swept_bytes = pruner.bytes()?;
            self.has_garbage = false;
        }
        Ok(())
    }
}
