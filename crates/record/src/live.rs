//! A guest that runs with its console attached, whether or not it is checkpointed.

use super::cards::Cards;
use super::console::{Echo, TICK};
use super::cutter::Cutter;
use super::input::{Destination, Frames, Port, forward};
use simuboost_guest::{PROCEED, Signal};
use simuboost_memory::{MemoryFile, RemoteRam, Resumed};
use simuboost_qemu::{Accelerator, Launch, Program, Qemu, Role, memory_file};
use simuboost_run::{Context, Cut, Description, Ending, Error, Event, Result};
use simuboost_store::Checkpoint;
use simuboost_vm::{CONSOLE_LOG, Lines, Origin, ServedDisk, Watch, embedded, load_firmware, serial_ports};
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// What a live guest is made of.
pub(super) struct Parts<'a> {
    /// Where its serial ports are written.
    pub dir: &'a Path,
    pub description: &'a Description,
    pub program: &'a Program,
    pub boot_files: &'a [Option<PathBuf>; 2],
    pub ram: &'a MemoryFile,
    pub disk: (ServedDisk, UnixStream),
    /// Whether it waits for [`Live::load`] instead of booting.
    pub restored: bool,
    /// Whether the tracker takes KVM's dirty log.
    pub kvm_log: bool,
    pub input: Option<File>,
    pub cards: Cards,
}

/// Fields drop in order: QEMU ends before its RAM is let go, and before its last output is echoed.
pub(super) struct Live {
    pub cutter: Cutter,
    ram: Option<Resumed>,
    _echo: Echo,
    pub watch: Watch,
    console: File,
    runs_command: bool,
    /// Whether the command has yet to be told to start.
    waiting: bool,
    /// The line that a restored console had begun.
    prompt: String,
    input: Option<(File, Port)>,
    pub frames: Arc<Frames>,
    control: Port,
    detached: Arc<AtomicBool>,
    pub cards: Cards,
    pub memory_bytes: u64,
    pub context: Context,
}

impl Live {
    /// Starts QEMU, paused. [`Live::ready`] waits for it.
    pub(super) fn start(parts: Parts<'_>, context: &Context) -> Result<Self> {
        let Parts { dir, description, boot_files: [kernel, initrd], disk: (disk, disk_socket), .. } = parts;
        let (machine, runs_command) = (&description.machine, description.runs_command);
        let log = memory_file("simuboost-log")?;
        let (ports, [console_feed, control_feed]) = serial_ports(dir)?;
        let counter = (machine.accelerator == Accelerator::Threads).then(embedded::analyses).transpose()?;
        let qemu = Qemu::spawn(Launch {
            program: parts.program,
            machine,
            kernel: kernel.as_deref(),
            initrd: initrd.as_deref(),
            preload: &embedded::preload()?,
            ram: parts.ram.file(),
            log: &log,
            disk: disk_socket,
            role: Role::Record {
                ports: &ports,
                restored: parts.restored,
                counter: counter.as_ref(),
                kvm_log: parts.kvm_log,
            },
        })?;
        let exact = machine.accelerator == Accelerator::Logging;
        let port = |feed| Port::new(feed, exact.then(|| qemu.library.clone()));
        let [console, _] = ports;
        Ok(Self {
            ram: None,
            _echo: Echo::start(&dir.join(CONSOLE_LOG), context.clone())?,
            watch: Watch::new(Lines::of_kernel(dir, runs_command)?, runs_command),
            console: console.output,
            runs_command,
            waiting: runs_command,
            prompt: String::new(),
            input: parts.input.map(|input| (input, port(console_feed))),
            control: port(control_feed),
            frames: Arc::default(),
            detached: Arc::default(),
            cards: parts.cards,
            memory_bytes: machine.memory_bytes,
            context: context.clone(),
            cutter: Cutter::new(qemu, disk, exact.then_some(log)),
        })
    }

    pub(super) fn ready(&mut self) -> Result<Option<RemoteRam>> {
        let qemu = &mut self.cutter.qemu;
        qemu.ready().map_err(|error| Error::from(error).explained_by(qemu))
    }

    /// Puts the machine in the state of `start`, whose RAM is being served.
    pub(super) fn load(&mut self, origin: &Origin, start: &Checkpoint, ram: Resumed, under: Accelerator) -> Result<()> {
        self.ram = Some(ram);
        let qemu = &mut self.cutter.qemu;
        load_firmware(start, &qemu.firmware)?;
        let devices = simuboost_vm::devices_for(&origin.run, start, under)?;
        qemu.load_devices(&devices).map_err(|error| Error::from(error).explained_by(qemu))?;
        let cut = Cut::of(start.manifest())?;
        self.waiting = cut.waiting;
        self.watch.continue_from(&cut);
        if !self.runs_command {
            self.prompt = cut.unfinished_line;
        }
        Ok(())
    }

    /// Waits up to `timeout` for news, and says whether the guest has ended.
    pub(super) fn tick(&mut self, timeout: Duration) -> Result<Option<Ending>> {
        let qmp = &mut self.cutter.qemu.qmp;
        let mut timeout = timeout.min(TICK);
        while qmp.poll(timeout)?.is_some() {
            timeout = Duration::ZERO;
        }
        self.cutter.disk.check()?;
        self.ram.iter().try_for_each(Resumed::check)?;
        Ok(self.watch.ending(qmp.shutdown()))
    }

    /// Like [`Live::tick`], for a workload that has started: the user can end it too.
    pub(super) fn follow(&mut self, timeout: Duration) -> Result<Option<Ending>> {
        let ended = self.tick(timeout)?;
        if let Some(Signal::Failed(reason)) = &self.watch.signal {
            return Err(Error::Run(format!("the guest cannot go on: {reason}")));
        }
        let interrupted = self.context.interrupted().then_some(Ending::Interrupted);
        Ok(ended.or(interrupted).or(self.detached.load(Relaxed).then_some(Ending::Detached)))
    }

    /// Lets the guest run, unless it has shut down for good.
    pub(super) fn resume_unless_over(&mut self) -> Result<()> {
        if self.cutter.qemu.qmp.shutdown().is_some() || self.watch.over.is_some() {
            Ok(())
        } else {
            self.cutter.resume()
        }
    }

    /// With the guest stopped: what a restore has to know about its consoles.
    pub(super) fn describe(&self) -> Cut {
        Cut {
            waiting: self.waiting,
            unfinished_line: self.watch.lines.unfinished(),
            console_bytes: self.console.metadata().map_or(0, |metadata| metadata.len()),
            ..Cut::default()
        }
    }

    /// Starts the command and its input, or opens the console. The guest must be running.
    pub(super) fn start_workload(&mut self) -> Result<()> {
        if std::mem::take(&mut self.waiting) {
            self.proceed()?;
        }
        if let Some((source, port)) = self.input.take() {
            let (frames, detached) = (Arc::clone(&self.frames), Arc::clone(&self.detached));
            forward(
                source,
                if self.runs_command { Destination::Command(frames) } else { Destination::Console(detached) },
                port,
            );
        }
        self.context.report(Event::Running);
        if !self.prompt.is_empty() {
            self.context.report(Event::Output(std::mem::take(&mut self.prompt).as_bytes()));
        }
        Ok(())
    }

    /// Sends the line that the guest waits for on its second serial port.
    pub(super) fn proceed(&mut self) -> Result<()> {
        Ok(self.control.send_promptly(PROCEED).ok_or(simuboost_qemu::Error::Gone)?)
    }
}
