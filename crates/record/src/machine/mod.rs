//! One live machine, on a thread of its own: it carries out the coordinator's orders, and watches its guest in between.

mod cards;
mod command;
mod cut;
mod input;
mod marks;
mod sender;
mod serial;
mod start;

pub(crate) use cards::{Cards, InFlight};
pub(crate) use cut::milliseconds;
pub(crate) use marks::BEGIN_MARK;

use crate::TICK;
use crate::message::{Answer, Exit, Order, Outbox, Report};
use crate::task::Task;
use cut::{Captured, Cutter};
use input::Input;
use serial::Serial;
use simuboost_guest::Signal;
use simuboost_run::{Cut, Ending, Error, RecordError, Result};
use simuboost_vm::Vm;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

pub(crate) struct ReceivedOrder {
    pub order: Order,
    /// With [`Order::Resume`]: the frames that were on their way to the machine when that arrived.
    pub in_flight: InFlight,
}

/// Its fields are dropped in this order, so QEMU ends before the threads that take its pages and its output.
pub(crate) struct Machine {
    vm: Vm,
    /// Only a machine that is recorded has one.
    cutter: Option<Cutter>,
    serial: Serial,
    input: Input,
    cards: Cards,
    task: Task,
    outbox: Outbox,
    /// Set when the host ends, and no more orders will come.
    cancelled: Arc<AtomicBool>,
    running: bool,
    /// Whether the command has yet to be told to start.
    command_waits: bool,
    /// How the guest has ended by itself.
    exit: Option<Exit>,
    /// The ending that its last checkpoint has.
    recorded_ending: Option<Ending>,
    /// Once its command has ended: whether the guest has written its files to the disk, or why not.
    flush: Option<Result<(), String>>,
}

impl Machine {
    /// Returns when it is told to leave, or its host ends.
    pub(crate) fn serve(mut self, orders: &Receiver<ReceivedOrder>) -> Result<()> {
        let served = self.take_orders(orders).map_err(|error| self.vm.explain(error));
        // The guest's last output is kept after a failure too.
        served.and(self.serial.forward())
    }

    fn take_orders(&mut self, orders: &Receiver<ReceivedOrder>) -> Result<()> {
        loop {
            match orders.recv_timeout(TICK).map(|received| received.order) {
                Ok(Order::Leave) => return self.copy_out(),
                Ok(order) => self.carry_out(order, orders)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            self.watch_guest()?;
        }
    }

    fn carry_out(&mut self, order: Order, orders: &Receiver<ReceivedOrder>) -> Result<()> {
        let mut answer = Answer::Done;
        match order {
            // A cut is answered as soon as the guest runs again, before its pages are handed over.
            Order::Stop => return self.cut_with_group(orders),
            Order::Cut(ending) => return self.cut_alone(ending),
            Order::Boot => self.boot()?,
            Order::Begin => self.begin()?,
            Order::Prepare => recorded(&mut self.cutter)?.prepare()?,
            Order::Conclude { stored: true } => recorded(&mut self.cutter)?.checkpoint_stored()?,
            Order::Conclude { stored: false } => recorded(&mut self.cutter)?.checkpoint_lost()?,
            Order::Halt => {
                self.vm.halt()?;
                self.running = false;
            }
            Order::Flush => answer = self.flush_on_request()?.map_or_else(Answer::NotFlushed, |()| Answer::Done),
            Order::Screenshot => {
                let screen = self.vm.qemu.screenshot();
                answer = Answer::Screen(screen.map_err(|error| format!("a screenshot needs --vga: {error}")));
            }
            Order::RecentLines => answer = Answer::Lines(self.serial.watch.lines.recent()),
            Order::Resume(_) | Order::Leave => return Err(RecordError::OrderOutOfTurn.into()),
        }
        self.outbox.answer(answer);
        Ok(())
    }

    /// Takes QEMU's events and the guest's output, and says whether the guest has ended.
    fn poll(&mut self) -> Result<Option<Ending>> {
        while self.vm.qemu.qmp.poll(Duration::ZERO)?.is_some() {}
        self.vm.check()?;
        self.vm.discard_early_log()?;
        self.serial.poll(self.vm.qemu.qmp.shutdown())
    }

    /// Tells the coordinator what has become of the guest since the last look.
    fn watch_guest(&mut self) -> Result<()> {
        let ending = self.poll()?;
        // A failure after the command's end has been dealt with, and must not cost the last checkpoint.
        if let (Some(Signal::Failed(reason)), None) = (&self.serial.watch.signal, &self.flush) {
            return Err(RecordError::GuestFailed { reason: reason.clone() }.into());
        }
        self.report_end(ending);
        Ok(())
    }

    /// Reports the guest's end, once.
    fn report_end(&mut self, ending: Option<Ending>) {
        if let (Some(ending), None) = (ending, self.exit) {
            let exit = Exit { ending, command_status: self.serial.watch.command_status() };
            self.exit = Some(exit);
            self.outbox.report(Report::Ended(exit));
        }
    }

    /// Lets the guest run, unless it has shut down for good.
    fn resume(&mut self) -> Result<()> {
        if !self.running && self.vm.qemu.qmp.shutdown().is_none() && self.serial.watch.over.is_none() {
            self.vm.resume()?;
            self.running = true;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        self.resume()?;
        self.cutter.iter_mut().for_each(Cutter::start_clock);
        // A disk guest that marks its region on the second port waits there for its first checkpoint.
        let region_waits = !self.task.description.runs_command && self.serial.region_began_on_second_port();
        if std::mem::take(&mut self.command_waits) || region_waits {
            self.input.let_guest_proceed()?;
        }
        self.input.start_forwarding(&self.outbox);
        Ok(())
    }

    fn cut_alone(&mut self, ending: Option<Ending>) -> Result<()> {
        self.input.hold();
        let stopped = recorded(&mut self.cutter)?.prepare().and_then(|()| self.try_to_stop());
        self.input.release();
        // A guest that has just ended gets only its last checkpoint, which says so.
        if !stopped? || (self.exit.is_some() && ending.is_none()) {
            self.outbox.answer(Answer::Skipped);
            return Ok(());
        }
        self.cards.settle()?;
        let in_flight = self.cards.in_flight();
        let captured = recorded(&mut self.cutter)?.capture(&mut self.vm)?;
        self.finish_cut(captured, ending, in_flight)
    }

    fn cut_with_group(&mut self, orders: &Receiver<ReceivedOrder>) -> Result<()> {
        // The other machines are stopping, so whatever keeps this one's disk busy gets no more input.
        while !self.try_to_stop()? {
            self.check_cancelled()?;
        }
        self.cards.settle()?;
        self.outbox.answer(Answer::Done);
        let captured = recorded(&mut self.cutter)?.capture(&mut self.vm)?;
        match orders.recv() {
            Ok(ReceivedOrder { order: Order::Resume(ending), in_flight }) => {
                self.finish_cut(captured, ending, in_flight)
            }
            Ok(_) => Err(RecordError::OrderOutOfTurn.into()),
            Err(_) => Err(Error::Interrupted),
        }
    }

    /// Says whether the guest now stands still.
    fn try_to_stop(&mut self) -> Result<bool> {
        let stopped = recorded(&mut self.cutter)?.try_to_stop(&mut self.vm)?;
        self.running = !stopped;
        let ending = self.serial.watch.ending(self.vm.qemu.qmp.shutdown());
        self.report_end(ending);
        Ok(stopped)
    }

    /// Resumes the guest, unless an `ending` makes this cut the last, and hands the checkpoint over.
    fn finish_cut(&mut self, captured: Captured, ending: Option<Ending>, in_flight: InFlight) -> Result<()> {
        let cut = Cut {
            ending: self.exit.map(|exit| exit.ending).or(ending),
            command_status: self.exit.and_then(|exit| exit.command_status),
            waiting: self.command_waits,
            unfinished_line: self.serial.watch.lines.unfinished(),
            console_bytes: self.serial.console_bytes()?,
            // A group's store has room for more firmware than its machines have.
            firmware_bytes: self.task.description.member.as_ref().map(|_| captured.firmware_bytes()),
            frames: in_flight.counts,
            ..Cut::default()
        };
        self.recorded_ending = cut.ending;
        if ending.is_none() {
            self.resume()?;
        }
        let resumed = Instant::now();
        self.outbox.answer(Answer::Done);
        let completed = recorded(&mut self.cutter)?.complete(&mut self.vm, captured, resumed, cut, in_flight.frames)?;
        let flushed = if ending.is_some() { self.flush_after_command()? } else { None };
        completed.hand_over(flushed)
    }

    fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

fn recorded(cutter: &mut Option<Cutter>) -> Result<&mut Cutter> {
    Ok(cutter.as_mut().ok_or(RecordError::OrderOutOfTurn)?)
}
