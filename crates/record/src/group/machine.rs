//! The thread that runs one machine of a group, as the coordinator orders.

use super::host::{Post, Task, relay};
use super::letter::{Content, Letter, News, Order};
use super::shipper::Shipper;
use crate::cards::{Cards, InFlight};
use crate::console::{Echo, TICK};
use crate::launch::{Blueprint, Start, Untracked};
use crate::live::Live;
use simuboost_memory::{RestoreKind, Tracker};
use simuboost_network::Frames;
use simuboost_run::{Context, Cut, Ending, Error, Result, Run, on};
use simuboost_vm::{KERNEL_LOG, Origin};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub(super) struct Errand {
    pub order: Order,
    /// With the order to resume.
    pub coming: InFlight,
}

/// Fields drop in order: the guest ends first, and its directory goes last.
pub(super) struct Runner {
    live: Live,
    _kernel_echo: Echo,
    untracked: Option<Untracked>,
    tracker: Option<Box<dyn Tracker>>,
    shipper: Shipper,
    task: Task,
    post: Post,
    begun: bool,
    ended: Option<Ending>,
    _scratch: Option<TempDir>,
}

impl Runner {
    pub(super) fn start(run: Run, task: Task, cards: Cards, post: &Post, context: &Context) -> Result<Self> {
        let scratch = task.home.is_none().then(tempfile::tempdir).transpose();
        let scratch = scratch.map_err(on("create a directory in", std::env::temp_dir()))?;
        let dir = task.home.as_deref().or(scratch.as_ref().map(TempDir::path)).expect("it has one of the two");
        let restore = if task.checkpoint.is_some() { task.restore } else { Some(RestoreKind::Eager) };
        let origin = Origin::open(run, task.qemu.as_ref().map(Path::new), restore, context)?;
        let (program, boot_files) = (&origin.program.clone(), &origin.boot_files.clone());
        let start = &match task.checkpoint.map(|id| origin.store.checkpoint(id)).transpose()? {
            Some(checkpoint) => Start::From(origin.into(), checkpoint),
            None => Start::Boot(origin.run.own_base()?),
        };
        let (machine, outbox) = (task.machine, Arc::clone(post));
        let outlet = Arc::new(move |card, frames: Frames| {
            outbox(Letter { machine, content: Content::Frames { card }, body: frames.bytes().into() });
        });
        let Task { description, tracking, .. } = &task;
        let blueprint =
            Blueprint { dir, description, program, boot_files, start, tracking: *tracking, input: None, cards, outlet };
        let (live, untracked) = blueprint.launch(context)?;
        Ok(Self {
            live,
            _kernel_echo: Echo::start(&dir.join(KERNEL_LOG), relay(machine, post, true))?,
            untracked,
            tracker: None,
            shipper: Shipper::start(machine, post)?,
            task,
            post: Arc::clone(post),
            begun: false,
            ended: None,
            _scratch: scratch,
        })
    }

    /// Returns when it is told to leave, or its host ends.
    pub(super) fn serve(mut self, errands: &Receiver<Errand>) -> Result<()> {
        self.tell(News::Done);
        self.obey_all(errands).map_err(|cause| {
            self.live.cutter.disk.check().err().unwrap_or(cause).explained_by(&mut self.live.cutter.qemu)
        })
    }

    fn obey_all(&mut self, errands: &Receiver<Errand>) -> Result<()> {
        loop {
            let order = match errands.recv_timeout(TICK) {
                Ok(errand) => errand.order,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {
                    self.look()?;
                    continue;
                }
            };
            match order {
                Order::Boot if self.task.checkpoint.is_none() && self.task.description.runs_command => {
                    self.live.boot()?
                }
                Order::Boot | Order::Resume(_) => {}
                Order::Prepare => self.prepare()?,
                Order::Stop => {
                    self.cut(errands)?;
                    continue;
                }
                Order::Begin => {
                    self.live.resume_unless_over()?;
                    (self.live.cutter.began, self.begun) = (Some(Instant::now()), true);
                    self.live.start_workload()?;
                }
                Order::Leave => {
                    let ending = self.ended.unwrap_or(Ending::Stopped);
                    return self.task.guest.iter().try_for_each(|guest| self.live.copy_out(guest, ending));
                }
            }
            self.tell(News::Done);
        }
    }

    fn tell(&self, news: News) {
        (self.post)(Letter::new(self.task.machine, Content::News(news)));
    }

    /// Tells of the guest's end, once.
    fn look(&mut self) -> Result<()> {
        let ending = self.live.follow(Duration::ZERO)?;
        if let Some(ending) = ending.filter(|_| self.ended.is_none()) {
            self.ended = Some(ending);
            self.tell(News::Ended(ending, self.live.watch.command_status()));
        }
        if self.begun && self.task.tracking.is_none() { self.live.cutter.forget_log() } else { Ok(()) }
    }

    fn prepare(&mut self) -> Result<()> {
        if let Some(start) = self.untracked.take() {
            self.tracker = Some(start()?);
        }
        self.tracker.iter_mut().try_for_each(|tracker| self.live.cutter.prepare(&mut **tracker))
    }

    fn cut(&mut self, errands: &Receiver<Errand>) -> Result<()> {
        let mut tracker = self.tracker.take().ok_or_else(|| Error::Run("it was not prepared for a cut".into()))?;
        // The other machines are stopping, so whatever keeps this one's disk busy gets no more input.
        let stopped = loop {
            match self.live.cutter.stop()? {
                Some(stopped) => break stopped,
                None if self.live.context.interrupted() => return Err(Error::Interrupted),
                None => {}
            }
        };
        self.live.cards.settle()?;
        self.look()?;
        self.tell(News::Done);

        let fixed = self.live.cutter.fix(stopped, &mut *tracker, &self.shipper.jobs)?;
        let Ok(Errand { order: Order::Resume(last), coming }) = errands.recv() else { return Err(Error::Interrupted) };
        let cut = Cut {
            ending: self.ended.or(last),
            command_status: self.ended.and(self.live.watch.command_status()),
            firmware_bytes: Some(fixed.firmware.len() as u64),
            ..self.live.describe()
        };
        if last.is_none() {
            self.live.resume_unless_over()?;
        }
        self.tell(News::Done);
        self.live.cutter.finish(fixed, cut, coming, &mut *tracker)?;
        self.tracker = Some(tracker);
        Ok(())
    }
}
