//! Brings a machine to the point where it can run: QEMU with a boot image or a checkpoint, its serial ports, its
//! network cards and its tracker.

use super::cut::{Cutter, PendingTracker};
use super::input::Input;
use super::serial::Serial;
use super::{Cards, Machine};
use crate::message::{Answer, Outbox, Ready};
use crate::task::{Source, Task};
use simuboost_hostview::{HostAccess, Miss};
use simuboost_memory::{MemoryFile, TrackerKind, Tracking, start_tracker};
use simuboost_qemu::{Accelerator, Program, Qemu, Role, memory_file};
use simuboost_run::{Context, Cut, Event, Result, Run};
use simuboost_store::{BaseImage, Checkpoint};
use simuboost_vm::{
    HostFiles, RestorePoint, Setup, Start, Vm, VmConfig, choose_restore, devices_for, embedded, serial_ports_in_memory,
};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The state in which the guest starts.
enum FirstState {
    Boot(Arc<dyn BaseImage>),
    Restored { point: Box<RestorePoint>, devices: Vec<u8>, view: Option<RecordedView> },
}

/// The host view of the run that a guest goes on from.
struct RecordedView {
    last: Checkpoint,
    access: HostAccess,
}

impl Machine {
    /// Leaves the guest paused, and tells the coordinator that the machine is ready.
    pub(crate) fn start(
        source: Source,
        task: Task,
        cards: Cards,
        outbox: &Outbox,
        cancelled: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (config, first) = match source {
            Source::Image { config, image } => (*config, FirstState::Boot(image)),
            Source::Run(run) => open_run(*run, &task, outbox)?,
        };
        let ram = Arc::new(MemoryFile::new(config.machine.memory_bytes)?);
        let (ports, feeds) = serial_ports_in_memory()?;
        let counter = (config.machine.accelerator == Accelerator::Threads).then(embedded::analyses).transpose()?;
        let setup = Setup {
            start: match &first {
                FirstState::Boot(image) => Start::Boot(Arc::clone(image)),
                FirstState::Restored { point, .. } => Start::Checkpoint(&point.checkpoint),
            },
            host_files: host_files(&first, &task, outbox),
            scratch_dir: &task.local.scratch_dir.clone().unwrap_or_else(std::env::temp_dir),
            ram: &ram,
            log: &memory_file("simuboost-log")?,
            role: Role::Record {
                ports: &ports,
                restored: task.checkpoint.is_some(),
                counter: counter.as_ref(),
                kvm_log: takes_kvm_log(&task),
            },
        };
        let vm = Vm::spawn(&config, setup)?;
        task.local.disk.get_or_init(|| vm.disk.disk.clone());
        let mut machine = Self {
            cutter: None,
            serial: Serial::new(ports.map(|port| port.output), &task, outbox)?,
            input: Input::new(feeds, &task, &vm.qemu.library),
            vm,
            cards,
            outbox: outbox.clone(),
            cancelled,
            running: false,
            command_waits: task.description.runs_command,
            exit: None,
            recorded_ending: None,
            flush: None,
            task,
        };
        let ready = machine.load(first, ram).map_err(|error| machine.vm.explain(error))?;
        outbox.answer(Answer::Ready(ready));
        Ok(machine)
    }

    fn load(&mut self, first: FirstState, ram: Arc<MemoryFile>) -> Result<Ready> {
        let mut ready = Ready::default();
        let tracker = match first {
            FirstState::Boot(_) => {
                let remote = self.vm.qemu.ready()?;
                self.cards.connect(&mut self.vm.qemu, None, &self.outbox)?;
                let tracking = tracking(&self.task, &self.vm.qemu)?;
                tracking.map(|tracking| Box::new(|| Ok(start_tracker(tracking, ram, remote)?)) as PendingTracker)
            }
            FirstState::Restored { point, devices, .. } => {
                let tracker = self.vm.load(ram, &point, &devices, |qemu| tracking(&self.task, qemu))?;
                self.cards.connect(&mut self.vm.qemu, Some(&point.checkpoint), &self.outbox)?;
                let cut = Cut::of(point.checkpoint.manifest())?;
                self.command_waits = cut.waiting;
                self.serial.watch.continue_from(&cut);
                ready.restore = Some(point.kind);
                if !self.task.description.runs_command {
                    ready.prompt = cut.unfinished_line;
                }
                tracker.map(|tracker| Box::new(|| Ok(tracker)) as PendingTracker)
            }
        };
        self.cutter = tracker.map(|tracker| Cutter::new(tracker, &self.task, &self.outbox)).transpose()?;
        ready.firmware_bytes = self.vm.firmware_bytes()?;
        Ok(ready)
    }
}

/// Checks the task's machine of `run` against this host, and finds the state in which it starts.
fn open_run(run: Run, task: &Task, outbox: &Outbox) -> Result<(VmConfig, FirstState)> {
    let run = if run.is_group() { run.machine(task.name())? } else { run }.with_trust(task.trusted);
    let machine = &task.description.machine;
    run.check_arguments(false)?;
    let program = match &task.local.program {
        Some(program) => program.clone(),
        None => Program::find(task.qemu.as_ref().map(Path::new), machine.arch)?,
    };
    let mut config = VmConfig::for_run(&run, program)?;
    config.machine = machine.clone();
    let Some(id) = task.checkpoint else { return Ok((config, FirstState::Boot(run.own_base()?))) };

    let outbox = outbox.clone();
    let notes = Context::new(move |event| {
        if let Event::Note(text) = event {
            outbox.note(text);
        }
    });
    let store = run.store()?;
    let point = RestorePoint::open(&store, id, choose_restore(task.restore, &notes)?)?;
    let devices = devices_for(&run, &point.checkpoint, machine.accelerator)?;
    let mut view = None;
    if run.description.host_view.is_some() {
        let access = if run.may_read_host_files() { HostAccess::Allowed } else { HostAccess::Denied };
        view = Some(RecordedView { last: store.checkpoint(run.last()?)?, access });
    }
    Ok((config, FirstState::Restored { point: point.into(), devices, view }))
}

fn host_files<'a>(first: &'a FirstState, task: &'a Task, outbox: &Outbox) -> HostFiles<'a> {
    // The disk outlives the machine for an export, and must not keep the coordinator's channels open then.
    let sink = Arc::downgrade(&outbox.sink);
    let machine = outbox.machine;
    let listener = Box::new(move |Miss { path, cause }| {
        if let Some(sink) = sink.upgrade() {
            Outbox { machine, sink }.note(format!("the guest gets an I/O error for {path:?}: {cause}"));
        }
    });
    match (&task.local.viewed_command, first) {
        (Some(command), _) => {
            HostFiles::New { rules: command.rules.clone(), extra_files: &command.extra_files, listener }
        }
        (None, FirstState::Restored { view: Some(RecordedView { last, access }), .. }) => {
            HostFiles::Continued { last, access: *access, listener }
        }
        (None, _) => HostFiles::NotYet,
    }
}

fn takes_kvm_log(task: &Task) -> bool {
    task.tracking.is_some() && task.description.tracker == TrackerKind::Kvm
}

/// How to track the pages of a QEMU that is ready, if its machine is recorded.
fn tracking(task: &Task, qemu: &Qemu) -> Result<Option<Tracking>> {
    let Some(settings) = task.tracking else { return Ok(None) };
    let kvm = takes_kvm_log(task).then(|| qemu.library.kvm_log(settings.activation)).transpose()?;
    Ok(Some(Tracking { kind: task.description.tracker, budget_bytes: settings.budget_bytes, kvm }))
}
