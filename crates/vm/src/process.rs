//! Starts a guest's QEMU together with the server of its disk, and ends it.

use crate::VmConfig;
use crate::recorded_log::RecordedLog;
use crate::served_disk::{HostFiles, ServedDisk};
use simuboost_hostview::Fetching;
use simuboost_memory::{MemoryFile, Resumed};
use simuboost_qemu::{Launch, Qemu, Role};
use simuboost_run::{Error, Result, View, on};
use simuboost_store::{BaseImage, Checkpoint};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const EXIT_POLL: Duration = Duration::from_millis(200);
/// The plugins' exit callbacks may write a lot.
const EXIT_LIMIT: Duration = Duration::from_secs(3600);

/// What the guest's disk holds at first.
pub enum Start<'a> {
    /// The image that the guest boots from.
    Boot(Arc<dyn BaseImage>),
    /// The disk of the checkpoint that is going to be loaded.
    Checkpoint(&'a Checkpoint),
}

/// What differs between two QEMUs of one machine.
pub struct Setup<'a> {
    /// The first content of the disk.
    pub start: Start<'a>,
    /// It is ignored unless the machine has a host view.
    pub host_files: HostFiles<'a>,
    /// The guest's writes to its disk go to a nameless file in this directory.
    pub scratch_dir: &'a Path,
    /// Guest RAM.
    pub ram: &'a MemoryFile,
    /// The replay log to follow, or else an empty [`memory_file`](simuboost_qemu::memory_file).
    pub log: &'a File,
    /// What QEMU is to do.
    pub role: Role<'a>,
}

/// A guest in a running QEMU. Dropping it kills QEMU.
pub struct Vm {
    /// The process and its monitor.
    pub qemu: Qemu,
    /// The guest's disk.
    pub disk: ServedDisk,
    /// Serves page faults after [`Vm::load`]. It stands after `qemu` so that it is dropped later.
    pub(crate) restored_ram: Option<Resumed>,
    /// Only a QEMU that records in exact mode has one.
    pub(crate) log: Option<RecordedLog>,
    /// QEMU's own instruction count at the first cut.
    pub(crate) count_at_first_cut: Option<u64>,
    /// How much of QEMU's output is in a `qemu.log` already.
    saved_output_bytes: usize,
}

impl Vm {
    /// Starts QEMU with the guest paused, and returns without waiting for it.
    pub fn spawn(config: &VmConfig, setup: Setup<'_>) -> Result<Self> {
        let image: Arc<dyn BaseImage> = match setup.start {
            Start::Boot(image) => image,
            Start::Checkpoint(checkpoint) => Arc::new(View(checkpoint.clone()).into_disk(config.disk_bytes)),
        };
        let fetching = if config.machine.is_exact() { Fetching::AsRead } else { Fetching::WholeIfScattered };
        let view = config.has_host_view.then_some((setup.host_files, fetching));
        let (disk, disk_socket) = ServedDisk::start(image, view, setup.scratch_dir)?;
        let writes_log = setup.role.writes_log(&config.machine);
        let log = writes_log.then(|| RecordedLog::new(setup.log)).transpose()?;
        let qemu = Qemu::spawn(Launch {
            program: &config.program,
            machine: &config.machine,
            kernel: config.kernel.as_deref(),
            initrd: config.initrd.as_deref(),
            preload: &config.preload,
            ram: setup.ram.file(),
            log: setup.log,
            disk: disk_socket,
            role: setup.role,
        })?;
        Ok(Self { qemu, disk, restored_ram: None, log, count_at_first_cut: None, saved_output_bytes: 0 })
    }

    /// Fails if a disk request, or a page of RAM after [`Vm::load`], could not be served.
    pub fn check(&self) -> Result<()> {
        self.disk.check()?;
        Ok(self.restored_ram.iter().try_for_each(Resumed::check)?)
    }

    /// The best account of a failure: that of the disk if it has one, or else `error` with QEMU's last output.
    pub fn explain(&mut self, error: Error) -> Error {
        self.disk.check().err().unwrap_or(error).explained_by(&mut self.qemu)
    }

    /// Ends QEMU in good order, unless it has ended by itself, and waits for the plugins' exit callbacks.
    pub fn exit(&mut self, is_cancelled: &dyn Fn() -> bool) -> Result<()> {
        // If QEMU has gone already, its exit status says whether that was in order.
        let _ = self.qemu.quit();
        let deadline = Instant::now() + EXIT_LIMIT;
        loop {
            match self.qemu.wait(EXIT_POLL) {
                Some(status) if status.success() => return Ok(()),
                Some(_) => return Err(simuboost_qemu::Error::Gone.into()),
                None if is_cancelled() => return Err(Error::Interrupted),
                None if Instant::now() > deadline => {
                    return Err(simuboost_qemu::Error::Silent(EXIT_LIMIT.as_secs()).into());
                }
                None => {}
            }
        }
    }

    /// Appends what QEMU has printed since the last call to `qemu.log` in `dir`.
    pub fn save_output(&mut self, dir: &Path) -> Result<()> {
        let output = self.qemu.output();
        let new = output.get(self.saved_output_bytes..).unwrap_or_default();
        if !new.is_empty() {
            let path = dir.join("qemu.log");
            let file = File::options().create(true).append(true).open(&path);
            file.and_then(|mut file| file.write_all(new)).map_err(on("write", &path))?;
            self.saved_output_bytes = output.len();
        }
        Ok(())
    }

    /// [Saves QEMU's output](Vm::save_output), and [explains](Vm::explain) the `outcome` if it is a failure.
    pub fn finish<T>(mut self, dir: &Path, outcome: Result<T>) -> Result<T> {
        self.save_output(dir)?;
        outcome.map_err(|error| self.explain(error))
    }
}
