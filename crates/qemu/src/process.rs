//! One QEMU process, from its start to its end.

use crate::launch::{Channels, DEVICE_STATE_PATH, DEVICE_STATE_URI, DISK_DEVICE};
use crate::seeds::Seeds;
use crate::{DeviceState, Error, Launch, Library, Qmp, Role, failed};
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::{Value, json};
use simuboost_memory::RemoteRam;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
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
    /// A file when recording, a socket when replaying.
    device_state: File,
    output: File,
    scratch: Option<tempfile::TempDir>,
    seeds: Option<Seeds>,
}

impl Qemu {
    /// Starts it, paused. Other work can overlap with its start until [`Qemu::ready`].
    pub fn spawn(launch: Launch<'_>) -> Result<Self, Error> {
        let pair = || UnixStream::pair().map_err(failed("create a socket"));
        let ((monitor, their_monitor), (control, their_control)) = (pair()?, pair()?);
        let (device_state, their_device_state): (OwnedFd, OwnedFd) = match launch.role {
            Role::Record { .. } => {
                let file = memory_file("simuboost-devices")?;
                (file.try_clone().map_err(failed("pass a file to QEMU"))?.into(), file.into())
            }
            Role::Replay { .. } => pair().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
        };
        let (firmware, output) = (memory_file("simuboost-firmware")?, memory_file("simuboost-output")?);
        let scratch = tempfile::tempdir().map_err(failed("create a temporary directory"))?;
        let channels = Channels {
            monitor: their_monitor.as_fd(),
            control: their_control.as_fd(),
            firmware: firmware.as_fd(),
            device_state: their_device_state.as_fd(),
            output: &output,
            scratch: scratch.path(),
        };
        let seeds = match (&launch.role, launch.machine.arch.board().seeds) {
            (Role::Replay { .. }, count @ 1..) => Some(Seeds::lay(launch.log, count)?),
            _ => None,
        };
        let child = launch.command(&channels)?.spawn().map_err(failed("start QEMU"))?;
        let (qmp, library) = (Qmp::new(monitor), Library::new(control));
        Ok(Self {
            child,
            qmp,
            library,
            firmware,
            device_state: device_state.into(),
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

    /// The command whose reply [`Qemu::requests_in_flight`] reads.
    pub fn query_disk() -> (&'static str, Value) {
        ("x-query-virtio-queue-status", json!({"path": DISK_DEVICE, "queue": 0}))
    }

    /// Disk requests that the device has taken and not completed. A checkpoint would lose them.
    pub fn requests_in_flight(reply: &Value) -> u64 {
        reply["inuse"].as_u64().unwrap_or(0)
    }

    /// Asks the stopped machine for its device state; [`Qemu::saved_devices`] collects it.
    /// `migrate` cannot do this: it aborts a QEMU that records.
    pub fn request_devices(&mut self) -> Result<(), Error> {
        let save = json!({"filename": DEVICE_STATE_PATH, "live": false});
        self.qmp.send(&[("xen-save-devices-state", save), ("query-replay", json!({}))])
    }

    /// Waits until the device state is saved, and returns the instructions run since power-on.
    pub fn await_devices(&mut self) -> Result<u64, Error> {
        self.qmp.reply()?;
        Ok(self.qmp.reply()?["icount"].as_u64().unwrap_or(0))
    }

    /// The device state that was saved last.
    pub fn saved_devices(&self) -> Result<DeviceState, Error> {
        DeviceState::parse(read_tail(&self.device_state, u64::MAX).map_err(failed("read the device state"))?)
    }

    /// Loads device state into a machine that waits for it, and leaves it paused.
    /// `xen-load-devices-state` cannot do this: it aborts outside Xen.
    pub fn load_devices(&mut self, state: &DeviceState) -> Result<(), Error> {
        let events = json!({"capabilities": [{"capability": "events", "state": true}]});
        self.qmp
            .call([("migrate-set-capabilities", events), ("migrate-incoming", json!({"uri": DEVICE_STATE_URI}))])?;
        self.device_state.write_all(state.bytes()).map_err(|_| Error::Gone)?;
        // A stream that ends early must fail rather than wait.
        rustix::net::shutdown(&self.device_state, rustix::net::Shutdown::Write).map_err(|_| Error::Gone)?;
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
