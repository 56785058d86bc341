//! Retention while recording: prunes old checkpoints on a thread of its own, and once more at the end.
//!
//! It does not know who still reads the run. Each reader has a lease or a [`Hold`](simuboost_store::Hold), and a prune
//! stops at the oldest of those.

use simuboost_run::{Context, Result, Retention, Run, on};
use simuboost_store::{CheckpointId, Lease, Pruner};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

/// The thread rests this many times as long as it has worked.
const REST: u32 = 3;
/// Space is freed when the store has grown by one part in this many, so that the work is in proportion to the writing.
const GROWTH: u64 = 4;
/// A store that has outgrown its limit is pruned to one part in this many below it.
const HEADROOM: u64 = 8;

/// Dropping it prunes a last time, so it should outlive the follower's work.
pub struct Keeper {
    run: Run,
    retention: Retention,
    context: Context,
    /// The lease on behalf of a caller that sets the deprecated `Context::needs`.
    lease: Mutex<Option<Lease>>,
    rolling: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Keeper {
    /// `run` must have been opened before its first checkpoint, or it would use them all.
    pub(super) fn start(run: Run, retention: Retention, context: &Context) -> Result<Self> {
        let mut rolling = None;
        if retention != Retention::default() {
            let (wake, wakes) = channel();
            let roller = Roller { dir: run.dir.clone(), retention, swept_bytes: 0, has_garbage: false };
            let context = context.clone();
            let thread =
                std::thread::Builder::new().name("keeper".into()).spawn(move || roller.serve(&wakes, &context));
            rolling = Some((wake, thread.map_err(on("start pruning", &run.dir))?));
        }
        Ok(Self { run, retention, context: context.clone(), lease: Mutex::default(), rolling })
    }

    /// Must be called after each checkpoint, before any reader hears of it.
    pub(super) fn stored(&self, id: CheckpointId) {
        // The next checkpoint brings another try, and the last prune reports the error.
        if self.context.begin_holds(&self.run.dir).is_err() {
            return;
        }
        let mut lease = self.lease.lock().unwrap_or_else(PoisonError::into_inner);
        *lease = self.needed_by_caller().and_then(|needed| {
            // If the lease cannot be renewed, keep the old one: it protects at least the same checkpoints.
            self.run.lease(id.min(needed)).ok().or(lease.take())
        });
        if let Some((wake, _)) = &self.rolling {
            // This fails only if the thread has panicked, which it has reported.
            let _ = wake.send(());
        }
    }

    fn needed_by_caller(&self) -> Option<CheckpointId> {
        #[expect(deprecated, reason = "released callers rely on it")]
        let needed = self.context.needs.load(Relaxed);
        (needed != u32::MAX).then_some(CheckpointId(needed))
    }

    fn prune_at_end(&self) -> Result<()> {
        self.context.begin_holds(&self.run.dir)?;
        let needed = self.needed_by_caller().unwrap_or(CheckpointId(u32::MAX));
        self.retention.apply(&Pruner::open(&self.run.dir)?, needed).map(drop)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let Some((wake, thread)) = self.rolling.take() else { return };
        drop(wake);
        // A thread that panicked has said so already.
        let _ = thread.join();
        self.lease = Mutex::default();
        if let Err(error) = self.prune_at_end() {
            self.context.note(complaint(&error));
        }
    }
}

fn complaint(error: &simuboost_run::Error) -> String {
    format!("old checkpoints could not be pruned: {error}")
}

struct Roller {
    dir: PathBuf,
    retention: Retention,
    /// The size of the store after the last sweep.
    swept_bytes: u64,
    has_garbage: bool,
}

impl Roller {
    fn serve(mut self, wakes: &Receiver<()>, context: &Context) {
        let (mut failing, mut woken) = (false, false);
        while std::mem::take(&mut woken) || wakes.recv().is_ok() {
            let began = Instant::now();
            let outcome = self.roll();
            if let Err(error) = &outcome
                && !failing
            {
                context.note(complaint(error));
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

    /// The readers' leases keep it from what is still needed.
    fn roll(&mut self) -> Result<()> {
        let pruner = Pruner::open(&self.dir)?;
        let (ids, bytes) = (pruner.checkpoints()?, pruner.bytes()?);
        let exceeded = self.retention.max_bytes.filter(|&max| bytes > max);
        let first = match exceeded {
            Some(max) => self.retention.first_kept(&pruner, &ids, max - max / HEADROOM)?,
            None => self.retention.recent(&pruner, &ids)?.first().copied().unwrap_or_default(),
        };
        self.has_garbage |= !self.retention.remove_before(&pruner, first)?.is_empty();
        if self.has_garbage && (exceeded.is_some() || bytes > self.swept_bytes + self.swept_bytes / GROWTH) {
            pruner.sweep()?;
            (self.swept_bytes, self.has_garbage) = (pruner.bytes()?, false);
        }
        Ok(())
    }
}
