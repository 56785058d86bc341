//! One QEMU process, from its start to its end.

use crate::launch::{Channels, DEVICE_STATE_PATH, INCOMING_URI};
use crate::seeds::Seeds;
use crate::{Accelerator, DiskBus, DiskProbe, Error, Launch, Library, Qmp, Role, failed};
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::json;
use simuboost_memory::RemoteRam;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

const QUOTED_BYTES: u64 = 2000;
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// A file in memory with no name.
pub fn memory_file(purpose: &str) -> Result<File, Error> {
    Ok(memfd_create(purpose, MemfdFlags::CLOEXEC).map_err(failed("create a file in memory"))?.into())
}

/// A QEMU child. Dropping it kills it.
pub struct Qemu {
    child: Child,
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
    output: File,
    scratch: Option<tempfile::TempDir>,
    seeds: Option<Seeds>,
}

impl Qemu {
    /// Starts it, paused. Other work can overlap with its start until [`Qemu::ready`].
    pub fn spawn(launch: Launch<'_>) -> Result<Self, Error> {
        let pair = || UnixStream::pair().map_err(failed("create a socket"));
        let ((monitor, their_monitor), (control, their_control)) = (pair()?, pair()?);
        let (incoming, their_incoming) = pair()?;
        let (device_state, counters) = (memory_file("simuboost-devices")?, memory_file("simuboost-counters")?);
        let (firmware, output) = (memory_file("simuboost-firmware")?, memory_file("simuboost-output")?);
        let scratch = tempfile::tempdir().map_err(failed("create a temporary directory"))?;
        let channels = Channels {
            monitor: their_monitor.as_fd(),
            control: their_control.as_fd(),
            firmware: firmware.as_fd(),
            device_state: device_state.as_fd(),
            incoming: their_incoming.as_fd(),
            counters: counters.as_fd(),
            output: &output,
            scratch: scratch.path(),
        };
        let seeds = match (&launch.role, launch.machine.arch.board().seeds) {
            (Role::Replay { .. } | Role::Debug { .. }, count @ 1..) => Some(Seeds::lay(launch.log, count)?),
            _ => None,
        };
        let child = launch.command(&channels)?.spawn().map_err(failed("start QEMU"))?;
        let (qmp, library) = (Qmp::new(monitor), Library::new(control));
        let (accelerator, disk_bus) = (launch.accelerator(), launch.machine.disk_bus);
        Ok(Self {
            child,
            qmp,
            library,
            firmware,
            device_state,
            incoming,
            counters,
            accelerator,
            disk_bus,
            output,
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

    /// Lets other processes go first. Call it before QEMU has started its threads.
    pub fn yield_processor(&self, niceness: i32) {
        use rustix::process::{Pid, getpriority_process, setpriority_process};
        let lowered = getpriority_process(None).unwrap_or(0) + niceness;
        let _only_speed_depends_on_it = setpriority_process(Some(Pid::from_child(&self.child)), lowered);
    }

    /// Prepares to ask for disk requests in flight.
    pub fn disk_probe(&mut self) -> Result<DiskProbe, Error> {
        DiskProbe::new(self.disk_bus, &mut self.qmp)
    }

    /// Asks the stopped machine for its device state; [`Qemu::saved_devices`] collects it.
    /// `migrate` cannot do this: it aborts a QEMU that records.
    pub fn request_devices(&mut self) -> Result<(), Error> {
        let save = json!({"filename": DEVICE_STATE_PATH, "live": false});
        self.qmp.send(&[("xen-save-devices-state", save), ("query-replay", json!({}))])
    }

    /// Waits until the device state is saved, and returns the instructions run so far. KVM does not count them, so
    /// there each nanosecond of processor time stands for one.
    pub fn await_devices(&mut self) -> Result<u64, Error> {
        self.qmp.reply()?;
        let counted = self.qmp.reply()?["icount"].as_u64().unwrap_or(0);
        match self.accelerator {
            Accelerator::Logging | Accelerator::Counting => Ok(counted),
            Accelerator::Threads => {
                let counters = read_tail(&self.counters, u64::MAX).map_err(failed("read the instruction counts"))?;
                Ok(counters.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).sum())
            }
            Accelerator::Kvm => self.processor_nanoseconds().ok_or(Error::Gone),
        }
    }

    fn processor_nanoseconds(&self) -> Option<u64> {
        const NANOSECONDS_PER_TICK: u64 = 10_000_000;
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).ok()?;
        let user_and_system = status.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| Some(ticks.parse::<u64>().ok()? * NANOSECONDS_PER_TICK)).sum()
    }

    /// What the display shows, as a PPM image.
    pub fn screenshot(&mut self) -> Result<Vec<u8>, Error> {
        self.qmp.call([("screendump", json!({"filename": DEVICE_STATE_PATH}))])?;
        read_tail(&self.device_state, u64::MAX).map_err(failed("read the screenshot"))
    }

    /// The device state that was saved last.
    pub fn saved_devices(&self) -> Result<Vec<u8>, Error> {
        read_tail(&self.device_state, u64::MAX).map_err(failed("read the device state"))
    }

    /// Loads device state into a machine that waits for it, and leaves it paused.
    /// `xen-load-devices-state` cannot do this: it aborts outside Xen.
    pub fn load_devices(&mut self, state: &[u8]) -> Result<(), Error> {
        let events = json!({"capabilities": [{"capability": "events", "state": true}]});
        self.qmp.call([("migrate-set-capabilities", events), ("migrate-incoming", json!({"uri": INCOMING_URI}))])?;
        self.incoming.write_all(state).map_err(|_| Error::Gone)?;
        // A stream that ends early must fail rather than wait.
        self.incoming.shutdown(std::net::Shutdown::Write).map_err(|_| Error::Gone)?;
        match self.qmp.event(|event| matches!(event["data"]["status"].as_str(), Some("completed" | "failed")))? {
            event if event["data"]["status"] == "completed" => Ok(()),
            _ => Err(Error::Gone),
        }
    }

    /// Tells it to exit, which runs the plugins' exit callbacks. [`Qemu::wait`] tells how that went.
    pub fn quit(&mut self) -> Result<(), Error> {
        self.qmp.send(&[("quit", json!({}))])
    }

    /// Its exit status, if it ends in time.
    pub fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + timeout;
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }

    /// All that it and its plugins have printed.
    pub fn output(&self) -> Vec<u8> {
        read_tail(&self.output, u64::MAX).unwrap_or_default()
    }

    /// Adds its exit status and last words to an error.
    pub fn explain(&mut self, error: &Error) -> Error {
        let status = if matches!(error, Error::Gone) { self.wait(EXIT_GRACE) } else { None };
        let summary = status.map_or_else(|| error.to_string(), |status| format!("{error} ({status})"));
        let log = read_tail(&self.output, QUOTED_BYTES).unwrap_or_default();
        Error::Failed { summary, log: String::from_utf8_lossy(&log).trim().to_owned() }
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _may_have_ended = self.child.kill();
        let _reaped = self.child.wait();
    }
}

fn read_tail(file: &File, at_most: u64) -> std::io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let mut bytes = vec![0; usize::try_from(size.min(at_most)).map_err(std::io::Error::other)?];
    file.read_exact_at(&mut bytes, size.saturating_sub(at_most))?;
    Ok(bytes)
}
