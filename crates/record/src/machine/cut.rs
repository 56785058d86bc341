//! One machine's cut: stop the guest, capture its RAM, disk and devices, and hand them to the [sender](super::sender)
//! once it runs again. Nothing slow happens while the guest stands still.

use super::sender::{Job, Remainder, Sent, start_sender};
use crate::message::Outbox;
use crate::task::Task;
use crate::thread::Thread;
use simuboost_disk::Frozen;
use simuboost_memory::{Sink, Tracker};
use simuboost_network::Frames;
use simuboost_qemu::{Accelerator, LogPiece};
use simuboost_run::{Cut, Error, RecordError, Result};
use simuboost_store::{PAGE_SIZE, PageIndex};
use simuboost_vm::Vm;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

/// Starts the tracker. That is left until the first cut, since tracking a boot would only slow it.
pub(super) type PendingTracker = Box<dyn FnOnce() -> Result<Box<dyn Tracker>>>;

pub(super) struct Cutter {
    pending_tracker: Option<PendingTracker>,
    accelerator: Accelerator,
    own_blocks_end: PageIndex,
    tracker: Option<Box<dyn Tracker>>,
    /// When the workload started, which is just after the first cut.
    began: Option<Instant>,
    stopped_since: Instant,
    /// What the coming cut has cost so far, in preparation and in attempts that were given up.
    cost: Cost,
    /// The firmware as the last stored checkpoint has it.
    stored_firmware: Arc<Vec<u8>>,
    /// The replay log of checkpoints that were lost, which goes into the next.
    lost_log: LogPiece,
    jobs: Sender<Job>,
    sent: Receiver<Sent>,
    _sender: Thread,
}

#[derive(Default)]
struct Cost {
    background: Duration,
    stopping: Duration,
    rejected_stops: u32,
}

/// A checkpoint that no longer needs its guest to stand still.
pub(super) struct Captured {
    pages: Sink,
    remainder: Sender<Remainder>,
    firmware: Vec<u8>,
    /// QEMU's own count of instructions.
    count: u64,
    started: Instant,
    memory_done: Instant,
    devices_done: Instant,
}

/// The rest of a checkpoint whose pages have all been sent.
pub(super) struct Completed {
    remainder: Remainder,
    sender: Sender<Remainder>,
}

pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

impl Cutter {
    pub(super) fn new(tracker: PendingTracker, task: &Task, outbox: &Outbox) -> Result<Self> {
        let archive_start = task.local.copy_out.as_ref().map_or(u64::MAX, |copy_out| copy_out.archive.start);
        let own_bytes = task.description.disk_bytes.min(archive_start);
        let (jobs, queue) = channel();
        let (done, sent) = channel();
        Ok(Self {
            pending_tracker: Some(tracker),
            accelerator: task.description.machine.accelerator,
            own_blocks_end: PageIndex(own_bytes.div_ceil(PAGE_SIZE as u64)),
            tracker: None,
            began: None,
            stopped_since: Instant::now(),
            cost: Cost::default(),
            stored_firmware: Arc::default(),
            lost_log: LogPiece::default(),
            jobs,
            sent,
            _sender: start_sender(queue, done, outbox)?,
        })
    }

    /// Checkpoints count their time from now, unless the workload starts ahead of the first one.
    pub(super) fn start_clock(&mut self) {
        self.began = self.tracker.is_some().then(Instant::now);
    }

    /// Copies what can be copied while the guest still runs.
    pub(super) fn prepare(&mut self) -> Result<()> {
        if let Some(start) = self.pending_tracker.take() {
            let tracker = self.tracker.insert(start()?);
            if self.accelerator == Accelerator::Kvm {
                tracker.expect_kvm();
            }
        }
        let preparing = Instant::now();
        self.tracker()?.prepare()?;
        self.cost.background += preparing.elapsed();
        Ok(())
    }

    /// Says whether the guest now stands still. If not, its disk was busy and it runs on.
    pub(super) fn try_to_stop(&mut self, vm: &mut Vm) -> Result<bool> {
        let attempt = vm.stop()?;
        self.stopped_since = attempt.since;
        self.cost.rejected_stops += attempt.rejected_stops;
        if !attempt.stopped {
            self.cost.stopping += attempt.since.elapsed();
        }
        Ok(attempt.stopped)
    }

    /// Captures the state of the stopped guest, which may then resume. QEMU saves its devices while RAM is copied.
    pub(super) fn capture(&mut self, vm: &mut Vm) -> Result<Captured> {
        let started = Instant::now();
        vm.qemu.request_devices()?;
        vm.disk.check()?;
        let (pages, batches) = channel();
        let (remainder, awaited) = channel();
        let stored_firmware = Arc::clone(&self.stored_firmware);
        let job = Job {
            disk: vm.disk.disk.freeze(),
            own_blocks_end: self.own_blocks_end,
            batches,
            remainder: awaited,
            stored_firmware,
            started,
        };
        self.jobs.send(job).map_err(sender_failed)?;
        self.tracker()?.cut(&pages)?;
        let firmware = vm.read_firmware()?;
        let memory_done = Instant::now();
        let count = vm.qemu.await_devices()?;
        Ok(Captured { pages, remainder, firmware, count, started, memory_done, devices_done: Instant::now() })
    }

    /// Completes `cut` with the figures of the pause, which ended when the guest `resumed`, and sends the last pages.
    pub(super) fn complete(
        &mut self,
        vm: &mut Vm,
        captured: Captured,
        resumed: Instant,
        mut cut: Cut,
        frames: Vec<Frames>,
    ) -> Result<Completed> {
        cut.pages = self.tracker()?.finish(&captured.pages)?;
        drop(captured.pages);

        let cost = std::mem::take(&mut self.cost);
        cut.seconds = self.began.map_or(0.0, |began| (captured.started - began).as_secs_f64());
        cut.pause_ms = milliseconds(cost.stopping + (resumed - self.stopped_since));
        cut.stop_ms = milliseconds(cost.stopping + (captured.started - self.stopped_since));
        cut.memory_ms = milliseconds(captured.memory_done - captured.started);
        cut.devices_ms = milliseconds(captured.devices_done - captured.memory_done);
        cut.background_ms = milliseconds(cost.background + resumed.elapsed());
        cut.rejected_stops = cost.rejected_stops;

        let state = vm.take_saved_state(captured.count)?;
        cut.instructions = state.instructions;
        let mut log = std::mem::take(&mut self.lost_log);
        log.append(state.log);
        let remainder =
            Remainder { cut, devices: state.devices, log, firmware: captured.firmware, frames, flushed: None };
        Ok(Completed { remainder, sender: captured.remainder })
    }

    /// The next checkpoint needs to hold only what changes from the last cut on.
    pub(super) fn checkpoint_stored(&mut self) -> Result<()> {
        self.stored_firmware = self.sent.recv().map_err(sender_failed)?.firmware.into();
        Ok(())
    }

    /// Makes the pages, disk blocks and log of the last cut part of the next checkpoint.
    pub(super) fn checkpoint_lost(&mut self) -> Result<()> {
        let sent = self.sent.recv().map_err(sender_failed)?;
        self.tracker()?.repeat(&sent.pages);
        sent.disk.thaw();
        sent.flushed.into_iter().for_each(Frozen::thaw);
        self.lost_log = sent.log;
        Ok(())
    }

    fn tracker(&mut self) -> Result<&mut Box<dyn Tracker>> {
        Ok(self.tracker.as_mut().ok_or(RecordError::OrderOutOfTurn)?)
    }
}

impl Captured {
    pub(super) fn firmware_bytes(&self) -> u64 {
        self.firmware.len() as u64
    }
}

impl Completed {
    /// `flushed` are the blocks that the guest has written since the cut, if its command has ended.
    pub(super) fn hand_over(self, flushed: Option<Frozen>) -> Result<()> {
        self.sender.send(Remainder { flushed, ..self.remainder }).map_err(sender_failed)
    }
}

/// The sender has reported the cause itself.
fn sender_failed<E>(_: E) -> Error {
    RecordError::ThreadDied { name: "sender" }.into()
}
