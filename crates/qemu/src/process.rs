//! One QEMU with a guest, from its start to its end.

use crate::card::{Card, Sockets};
use crate::child::{Process, memory_file, read_tail};
use crate::kvmclock::Kvmclock;
use crate::launch::{Channels, DEVICE_STATE_PATH, INCOMING_URI};
use crate::seeds::Seeds;
use crate::{Accelerator, DiskBus, DiskProbe, Error, Launch, Library, Qmp, Role, failed};
use serde_json::json;
use simuboost_memory::RemoteRam;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::time::Duration;

/// A QEMU child. Dropping it kills it.
pub struct Qemu {
    process: Process,
    /// Its monitor.
    pub qmp: Qmp,
    /// The library inside it.
    pub library: Library,
    /// Every RAM block but the main one, end to end.
    pub firmware: File,
    device_state: File,
    incoming: UnixStream,
    /// The instruction counts of multi-threaded TCG. All else in the file is zero.
    counters: File,
    accelerator: Accelerator,
    disk_bus: DiskBus,
    has_lazy_flags: bool,
    kvmclock: Option<Kvmclock>,
    /// A replay's stay open and silent, so that its links are up.
    cards: Vec<Sockets>,
    scratch: Option<tempfile::TempDir>,
    seeds: Option<Seeds>,
}

impl Qemu {
    /// Starts it, paused. Other work can overlap with its start until [`Qemu::ready`].
    pub fn spawn(launch: Launch<'_>) -> Result<Self, Error> {
        let pair = || UnixStream::pair().map_err(failed("create a socket"));
        let (monitor, their_monitor) = pair()?;
        let (control, their_control) = pair()?;
        let (incoming, their_incoming) = pair()?;
        let device_state = memory_file("simuboost-devices")?;
        let counters = memory_file("simuboost-counters")?;
        let firmware = memory_file("simuboost-firmware")?;
        let cards = launch.machine.cards.iter().map(|_| Sockets::new()).collect::<Result<Vec<_>, _>>()?;
        let scratch = tempfile::tempdir().map_err(failed("create a temporary directory"))?;
        let channels = Channels {
            monitor: their_monitor.as_fd(),
            control: their_control.as_fd(),
            firmware: firmware.as_fd(),
            device_state: device_state.as_fd(),
            incoming: their_incoming.as_fd(),
            counters: counters.as_fd(),
            cards: &cards,
            scratch: scratch.path(),
        };
        let seeds = match (&launch.role, launch.machine.arch.board().seeds) {
            (Role::Replay { .. } | Role::Debug { .. }, count @ 1..) => Some(Seeds::lay(launch.log, count)?),
            _ => None,
        };
        let process = launch.spawn(&channels)?;
        let qmp = Qmp::new(monitor);
        let library = Library::new(control);
        let accelerator = launch.accelerator();
        let disk_bus = launch.machine.disk_bus;
        Ok(Self {
            process,
            qmp,
            library,
            firmware,
            device_state,
            incoming,
            counters,
            accelerator,
            disk_bus,
            has_lazy_flags: launch.machine.arch.board().has_lazy_flags && accelerator != Accelerator::Kvm,
            kvmclock: Kvmclock::under_tcg(launch.machine, accelerator),
            cards,
            scratch: Some(scratch),
            seeds,
        })
    }

    /// Waits until the machine is built. Returns the handles on its RAM, unless userfaultfd was denied.
    pub fn ready(&mut self) -> Result<Option<RemoteRam>, Error> {
        self.qmp.call([("qmp_capabilities", json!({}))])?;
        self.scratch = None;
        let ram = self.library.greeting()?;
        self.seeds.take().map_or(Ok(()), |seeds| seeds.remove(&self.library))?;
        Ok(ram)
    }

    /// The network cards of a machine that is ready, and not replaying.
    pub fn take_cards(&mut self) -> Result<Vec<Card>, Error> {
        self.cards.drain(..).enumerate().map(|(number, sockets)| sockets.into_card(number)).collect()
    }

    /// Throws away all that the cards of a machine send, if it is ready and has no network.
    pub fn discard_frames(&mut self) -> Result<(), Error> {
        self.cards.drain(..).try_for_each(Sockets::discard_frames)
    }

    /// Resumes a machine that has shut down, if this QEMU can.
    pub fn resume_after_shutdown(&mut self) -> Result<bool, Error> {
        // QEMU announces the shutdown before it stops the machine, but answers only afterwards.
        self.qmp.call([("query-status", json!({}))])?;
        if !self.library.undo_shutdown()? {
            return Ok(false);
        }
        self.qmp.shutdown = None;
        self.qmp.call([("cont", json!({}))]).map(|_| true)
    }

    /// Lets other processes go first. Call it before QEMU has started its threads.
    pub fn yield_processor(&self, niceness: i32) {
        use rustix::process::{Pid, getpriority_process, setpriority_process};
        let lowered = getpriority_process(None).unwrap_or(0) + niceness;
        // Only speed depends on this.
        let _ = setpriority_process(Some(Pid::from_child(&self.process.child)), lowered);
    }

    /// Whether none of its threads is running or ready to run just now, as when its guest waits for a timer.
    pub fn is_asleep(&self) -> bool {
        let is_running = |thread: std::fs::DirEntry| {
            // A thread that has ended meanwhile has no status.
            std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|status| status.contains(") R "))
        };
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.child.id()));
        threads.is_ok_and(|threads| !threads.flatten().any(is_running))
    }

    /// Prepares to ask for disk requests in flight.
    pub fn disk_probe(&mut self) -> Result<DiskProbe, Error> {
        DiskProbe::new(self.disk_bus, &mut self.qmp)
    }

    /// Asks the stopped machine for its device state; [`Qemu::saved_devices`] collects it.
    /// `migrate` cannot do this: it aborts a QEMU that records.
    pub fn request_devices(&mut self) -> Result<(), Error> {
        let save = json!({"filename": DEVICE_STATE_PATH, "live": false});
        // Printing the registers brings MXCSR up to date.
        let look = ("human-monitor-command", json!({"command-line": "info registers -a"}));
        let commands = [look, ("xen-save-devices-state", save), ("query-replay", json!({}))];
        self.qmp.send(&commands[usize::from(!self.has_lazy_flags)..])
    }

    /// Waits until the device state is saved, and returns the instructions run so far. KVM does not count them, so
    /// there each nanosecond of processor time stands for one.
    pub fn await_devices(&mut self) -> Result<u64, Error> {
        if self.has_lazy_flags {
            self.qmp.reply()?;
        }
        self.qmp.reply()?;
        let counted = self.qmp.reply()?["icount"].as_u64().unwrap_or(0);
        match self.accelerator {
            Accelerator::Logging | Accelerator::Counting => Ok(counted),
            Accelerator::Threads => {
                let counters = read_tail(&self.counters, None).map_err(failed("read the instruction counts"))?;
                Ok(counters.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).sum())
            }
            Accelerator::Kvm => self.processor_nanoseconds().ok_or(Error::Gone),
        }
    }

    fn processor_nanoseconds(&self) -> Option<u64> {
        const NANOSECONDS_PER_TICK: u64 = 10_000_000;
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.process.child.id())).ok()?;
        let user_and_system = status.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| Some(ticks.parse::<u64>().ok()? * NANOSECONDS_PER_TICK)).sum()
    }

    /// What the display shows, as a PPM image.
    pub fn screenshot(&mut self) -> Result<Vec<u8>, Error> {
        self.qmp.call([("screendump", json!({"filename": DEVICE_STATE_PATH}))])?;
        read_tail(&self.device_state, None).map_err(failed("read the screenshot"))
    }

    /// The device state that was saved last.
    pub fn saved_devices(&self) -> Result<Vec<u8>, Error> {
        read_tail(&self.device_state, None).map_err(failed("read the device state"))
    }

    /// Loads device state into a machine that waits for it, and leaves it paused. Its RAM must be in place.
    /// `xen-load-devices-state` cannot do this: it aborts outside Xen.
    pub fn load_devices(&mut self, state: &[u8]) -> Result<(), Error> {
        let events = json!({"capabilities": [{"capability": "events", "state": true}]});
        self.qmp.call([("migrate-set-capabilities", events), ("migrate-incoming", json!({"uri": INCOMING_URI}))])?;
        self.incoming.write_all(state).map_err(|_| Error::Gone)?;
        // A stream that ends early must fail rather than wait.
        self.incoming.shutdown(std::net::Shutdown::Write).map_err(|_| Error::Gone)?;
        match self.qmp.event(|event| matches!(event["data"]["status"].as_str(), Some("completed" | "failed")))? {
            event if event["data"]["status"] == "completed" => {}
            _ => return Err(Error::Gone),
        }
        self.kvmclock.as_ref().map_or(Ok(()), |clock| clock.adjust(state, &self.library))
    }

    /// Lets a loaded guest write to its disk although no `cont` has resumed it, as when its gdb stub does.
    pub fn activate_disk(&mut self) -> Result<(), Error> {
        match self.qmp.call([("blockdev-set-active", json!({"active": true}))]) {
            // QEMU has this command since 10.0. Before that, loading a guest activates its disk.
            Ok(_) | Err(Error::Command(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Tells it to exit, which runs the plugins' exit callbacks. [`Qemu::wait`] tells how that went.
    pub fn quit(&mut self) -> Result<(), Error> {
        self.qmp.send(&[("quit", json!({}))])
    }

    /// Its exit status, if it ends in time.
    pub fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        self.process.wait(timeout)
    }

    /// All that it and its plugins have printed.
    pub fn output(&self) -> Vec<u8> {
        read_tail(&self.process.output, None).unwrap_or_default()
    }

    /// Adds its exit status and last output to an error.
    pub fn explain(&mut self, error: &Error) -> Error {
        self.process.explain(error)
    }
}
