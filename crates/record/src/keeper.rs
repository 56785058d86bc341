//! Retention while recording: protects what a follower needs from every prune, and prunes on a thread of its own.

use simuboost_run::{Context, Result, Retention, Run, on};
use simuboost_store::{CheckpointId, Lease, Pruner};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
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
    /// The oldest checkpoint that the follower needed at the last checkpoint; `u32::MAX` for none.
    needed: AtomicU32,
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
        Ok(Self { run, retention, context: context.clone(), needed: 0.into(), lease: Mutex::default(), rolling })
    }

    /// Follows each checkpoint.
    pub(super) fn stored(&self, id: CheckpointId, needed: u32) {
        self.needed.store(needed, Relaxed);
        let mut lease = self.lease.lock().unwrap_or_else(PoisonError::into_inner);
        match needed {
            u32::MAX => *lease = None,
            // Without a new lease, the old one covers no less.
            needed => *lease = self.run.lease(id.min(CheckpointId(needed))).ok().or(lease.take()),
        }
        if let Some((wake, _)) = &self.rolling {
            let _the_thread_has_reported_its_panic = wake.send(());
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let Some((wake, thread)) = self.rolling.take() else { return };
        drop(wake);
        let _it_has_reported_its_panic = thread.join();
        self.lease = Mutex::default();
        // The simulation goes on after the last checkpoint, so only its result tells that it has caught up.
        let simulated = self.run.machines().iter().all(|own| own.simulations().iter().any(|(_, found)| found.complete));
        let needed = CheckpointId(if simulated { u32::MAX } else { self.needed.load(Relaxed) });
        let pruner = Pruner::open(&self.run.dir).map_err(Into::into);
        if let Err(error) = pruner.and_then(|pruner| self.retention.apply(&pruner, needed)) {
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

    /// The follower's lease keeps it from what is still needed.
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
