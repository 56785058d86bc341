//! A machine that has booted and waits for a command, kept in the user's cache as a run with one checkpoint.

use crate::candidate::{Candidate, add_kernel_arguments, open_image};
use crate::recorder::Recorder;
use crate::setup::{NewDirectory, NewRun};
use crate::task::Task;
use crate::{CommandGuest, GuestSource, RecordOptions};
use simuboost_disk::Format;
use simuboost_guest::{BaseSystem, CANNOT_VIEW, CacheEntry, CommandSpec};
use simuboost_memory::TrackerKind;
use simuboost_qemu::{Accelerator, Machine, Program};
use simuboost_run::{Context, Description, Error, Event, HostView, NeededFile, RUN_FORMAT, Result, Run, on};
use simuboost_store::BaseImage;
use simuboost_vm::VmConfig;
use std::path::Path;
use std::sync::Arc;

/// An entry has this file instead of a run if its kernel cannot mount a host view.
const NO_VIEW: &str = "no-view";

/// All that decides what a boot comes to.
pub(crate) struct BootRecipe {
    system: BaseSystem,
    machine: Machine,
    program: Program,
    tracker: TrackerKind,
}

pub(crate) struct CachedBoot {
    pub run: Run,
    pub entry: CacheEntry,
}

impl BootRecipe {
    pub(crate) fn new(candidate: &Candidate, spec: &CommandSpec) -> Result<Self> {
        let system = BaseSystem::find(spec)?;
        let mut machine = candidate.machine.clone();
        add_kernel_arguments(&mut machine, &system.append);
        Ok(Self { system, machine, program: candidate.program.clone(), tracker: candidate.tracker })
    }

    /// Boots the machine unless the cache has its boot. Returns `None` if its kernel cannot mount a host view.
    pub(crate) fn open(&self, context: &Context) -> Result<Option<CachedBoot>> {
        loop {
            let entry =
                self.system.cached_boot(&self.key(), |content, scratch| self.fill(content, scratch, context))?;
            if entry.path.join(NO_VIEW).exists() {
                return Ok(None);
            }
            match Run::open(&entry.path) {
                Ok(run) => return Ok(Some(CachedBoot { run: run.with_trust(true), entry })),
                Err(error) if !entry.is_reused => return Err(error),
                Err(error) => {
                    tracing::debug!("the cached boot is made again: {error}");
                    entry.discard()?;
                }
            }
        }
    }

    fn key(&self) -> String {
        // The state of a guest under KVM suits only its processor, and several hosts may share a home directory.
        let host =
            (self.machine.accelerator == Accelerator::Kvm).then(|| rustix::system::uname().nodename().to_owned());
        let arguments = self.machine.qemu_args.iter();
        let named_files = arguments.flat_map(|word| simuboost_hostview::paths_in(word.as_ref(), Path::new(".")));
        let change_times: Vec<_> = named_files.filter_map(|path| path.metadata().ok()?.modified().ok()).collect();
        let machine = serde_json::json!(self.machine);
        format!("{RUN_FORMAT} {:?} {} {machine} {host:?} {change_times:?}", self.program.path, self.program.version)
    }

    fn fill(&self, content: &Path, scratch: &Path, context: &Context) -> Result<()> {
        context.report(Event::Preparing("booting, once for this kind of machine"));
        match self.boot(content, scratch, context) {
            Err(Error::Boot { reason, .. }) if reason == CANNOT_VIEW => {
                std::fs::write(content.join(NO_VIEW), "").map_err(on("write in", content))
            }
            outcome => outcome,
        }
    }

    fn boot(&self, content: &Path, scratch: &Path, context: &Context) -> Result<()> {
        let directory = NewDirectory::claim(content)?;
        let files = self.system.write(&directory.path, scratch)?;
        let image = open_image(&files.disk, Some(Format::Raw))?;
        let description = Description {
            format: RUN_FORMAT,
            member: None,
            workload: "a cached boot".into(),
            runs_command: true,
            command: None,
            host_view: Some(HostView::default()),
            qemu: self.program.version,
            machine: self.machine.clone(),
            tracker: self.tracker,
            kernel: None,
            initrd: None,
            disk: NeededFile::describe(&files.disk, &directory.path)?,
            disk_format: Format::Raw,
            disk_bytes: image.size(),
            backing_files: Vec::new(),
        };
        let config = VmConfig::for_new_run(&description, &directory.path, self.program.clone())?
            .with_boot_files(files.kernel, files.initrd);
        let guest = GuestSource::Command(CommandGuest::default());
        let options = RecordOptions::new(guest, self.machine.clone(), content.into());
        let mut task = Task::booting(0, description);
        task.tracking = Some(options.tracking(&self.machine));

        // The caller's listener and its holds are about the command's run, and must not hear of this one.
        let mut quiet = Context::new(|_| {});
        quiet.interrupt = Arc::clone(&context.interrupt);
        Recorder::start_run(NewRun::lone(task, config, image, directory), options, quiet)?.record_boot()
    }
}
