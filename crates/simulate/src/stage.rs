//! A fresh QEMU on a worker's RAM, for a replay or an estimate.

use super::Simulator;
use simuboost_memory::{Replica, Watch};
use simuboost_qemu::{Launch, Plugin, Qemu, Role};
use simuboost_run::{Error, Result, on};
use simuboost_store::Checkpoint;
use simuboost_vm::{ServedDisk, load_firmware};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(200);
/// For the plugins' exit callbacks, which may write a lot.
const EXIT_LIMIT: Duration = Duration::from_secs(3600);
/// The recorder is the one part that cannot be done in parallel, so replays give way to it.
const NICENESS_WHILE_RECORDING: i32 = 5;

pub(super) struct Stage {
    pub qemu: Qemu,
    pub disk: ServedDisk,
}

/// The file in `dir` for what plugins print through QEMU, if there are any.
pub(super) fn plugin_log(plugins: &[Plugin], dir: &Path) -> Result<Option<File>> {
    let path = dir.join("plugin.log");
    (!plugins.is_empty()).then(|| File::create(&path).map_err(on("create", &path))).transpose()
}

impl Stage {
    pub(super) fn set(
        simulator: &Simulator<'_>,
        ram: &Replica,
        start: &Checkpoint,
        log: &File,
        role: Role<'_>,
    ) -> Result<Self> {
        let Simulator { run, tools, boot_files: [kernel, initrd], .. } = simulator;
        let (disk, disk_socket) = simuboost_vm::serve_disk(run, start, &std::env::temp_dir())?;
        let qemu = Qemu::spawn(Launch {
            program: &tools.program,
            machine: &run.description.machine,
            kernel: kernel.as_deref(),
            initrd: initrd.as_deref(),
            preload: &tools.preload,
            ram: ram.ram().file(),
            log,
            disk: disk_socket,
            role,
        })?;
        if simulator.recording.load(Relaxed) {
            qemu.yield_processor(NICENESS_WHILE_RECORDING);
        }
        Ok(Self { qemu, disk })
    }

    /// Puts the machine in the state of `start`, and leaves it paused.
    pub(super) fn load<'a>(
        &mut self,
        replica: &'a mut Replica,
        [start, end]: [&Checkpoint; 2],
        devices: &[u8],
    ) -> Result<Watch<'a>> {
        replica.roll_to(start)?;
        let ram = replica.watch(self.qemu.ready()?, start, end)?;
        load_firmware(start, &self.qemu.firmware)?;
        self.qemu.load_devices(devices)?;
        Ok(ram)
    }

    /// Ends QEMU in good order, unless it has done so itself.
    pub(super) fn exit(&mut self, simulator: &Simulator<'_>) -> Result<()> {
        let _its_status_tells = self.qemu.quit();
        let deadline = Instant::now() + EXIT_LIMIT;
        loop {
            match self.qemu.wait(POLL) {
                Some(status) if status.success() => return Ok(()),
                Some(_) => return Err(simuboost_qemu::Error::Gone.into()),
                None if simulator.stopping() => return Err(Error::Interrupted),
                None if Instant::now() > deadline => {
                    return Err(simuboost_qemu::Error::Silent(EXIT_LIMIT.as_secs()).into());
                }
                None => {}
            }
        }
    }

    /// Keeps QEMU's output in `dir`, and adds what the disk or QEMU know to a failure.
    pub(super) fn strike<T>(mut self, dir: &Path, outcome: Result<T>) -> Result<T> {
        let (output, path) = (self.qemu.output(), dir.join("qemu.log"));
        if !output.is_empty() {
            let file = File::options().create(true).append(true).open(&path);
            file.and_then(|mut file| file.write_all(&output)).map_err(on("write", &path))?;
        }
        outcome.map_err(|error| self.disk.check().err().unwrap_or(error).explained_by(&mut self.qemu))
    }
}
