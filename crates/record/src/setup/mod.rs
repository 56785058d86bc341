//! Everything before the machines start: the checks of the options, the run's directory, the guests' files and the store.

mod directory;
mod group;
mod stdin;
mod viewed;

pub(crate) use directory::NewDirectory;

use crate::candidate::{self, Built, Candidate};
use crate::network::network_spec;
use crate::task::{Source, Task};
use crate::{CheckpointGuest, GuestSource, RecordOptions};
use simuboost_disk::Image;
use simuboost_network::Mac;
use simuboost_run::{Contents, Context, Error, HostView, Result, lone_network, on};
use simuboost_store::{BaseImage, Layout, PAGE_SIZE, Writer};
use simuboost_vm::VmConfig;
use std::fs::File;
use std::sync::Arc;
use stdin::read_ahead;
use viewed::ViewedRun;

/// A run whose machines are ready to start.
pub(crate) struct NewRun {
    pub contents: Contents,
    pub source: Source,
    pub tasks: Vec<Task>,
    store: NewStore,
    pub directory: NewDirectory,
}

/// How a new run gets its store.
enum NewStore {
    /// It has one, whose writer has yet to be taken.
    Created(Option<Box<Writer>>),
    /// An empty one is made on this image, once QEMU has said how much firmware it has.
    Empty(Arc<dyn BaseImage>),
    /// It gets a copy of a cached boot's, once QEMU has loaded that.
    Copied(Box<ViewedRun>),
}

impl NewRun {
    /// Takes the input out of `options`.
    pub(crate) fn prepare(options: &mut RecordOptions, context: &Context) -> Result<Self> {
        let is_group = options.guest.is_group();
        if options.region && is_group {
            return Err(Error::Usage(
                "--roi is for one guest; `simuboost control` stops and starts a group's checkpoints".into(),
            ));
        }
        let mut input = options.input.take().filter(|_| !is_group);
        let mut run = match &options.guest {
            GuestSource::Checkpoint(guest) => Self::continuing(guest, options, context)?,
            GuestSource::Group(group) => group::prepare(group, options, context)?,
            GuestSource::Command(_) | GuestSource::Disk(_) => Self::booting(options, &mut input, context)?,
        };
        for task in &mut run.tasks {
            task.tracking = Some(options.tracking(&task.description.machine));
            task.region = options.region;
            task.local.input = input.take().map(Arc::new);
        }
        Ok(run)
    }

    /// A single machine that boots from `image`.
    pub(crate) fn lone(task: Task, config: VmConfig, image: Image, directory: NewDirectory) -> Self {
        let image: Arc<dyn BaseImage> = Arc::new(image);
        Self {
            contents: Contents::lone(task.description.clone()),
            source: Source::Image { config: config.into(), image: Arc::clone(&image) },
            tasks: vec![task],
            store: NewStore::Empty(image),
            directory,
        }
    }

    /// After its machine has failed to start: boots anew if a boot from the cache may be the cause, and says so.
    pub(crate) fn renew_boot(&mut self, context: &Context) -> Result<bool> {
        let NewStore::Copied(viewed) = &mut self.store else { return Ok(false) };
        let Some(boot) = viewed.renew_boot(context)? else { return Ok(false) };
        self.source = Source::Run(boot.into());
        Ok(true)
    }

    /// The writer of the run's store. If there is no store yet, it is created with room for this much firmware.
    pub(crate) fn take_writer(&mut self, firmware_bytes: u64) -> Result<Writer> {
        let dir = &self.directory.path;
        let writer = match &mut self.store {
            NewStore::Created(writer) => return Ok(*writer.take().expect("a run has one writer")),
            NewStore::Empty(image) => {
                let firmware_pages = firmware_bytes.div_ceil(PAGE_SIZE as u64);
                let layout = Layout { firmware_pages, ..self.contents.parts().0[0].size };
                Writer::create(dir, layout, Some(Arc::clone(image)))?
            }
            NewStore::Copied(viewed) => viewed.copy_boot(&mut self.contents.machines[0], dir)?,
        };
        self.contents.write(dir)?;
        Ok(writer)
    }

    /// A machine or a group that goes on from a checkpoint of another run.
    fn continuing(guest: &CheckpointGuest, options: &RecordOptions, context: &Context) -> Result<Self> {
        if guest.run.machine_name().is_some() {
            return Err(Error::Usage("-o records a whole group, so name that instead of one of its machines".into()));
        }
        let tasks = guest.machines().map(|machine| machine.task_to_record(options, context));
        let mut tasks = tasks.collect::<Result<Vec<_>>>()?;
        let start = guest.run.whole_store()?.checkpoint(guest.checkpoint)?;
        let directory = NewDirectory::claim(&options.output)?;
        for (machine, task) in guest.machines().zip(&mut tasks) {
            let home = directory.path.join(task.description.home());
            std::fs::create_dir_all(&home).map_err(on("create", &home))?;
            machine.run.share_files(&mut task.description, &directory.path)?;
        }
        let writer = Writer::fork(&start, &directory.path)?;
        if let Some(view) = &mut tasks[0].description.host_view {
            let is_own = guest.run.may_read_host_files();
            *view = if is_own { HostView::signed(&directory.path) } else { HostView::default() };
        }
        let descriptions = tasks.iter().map(|task| task.description.clone()).collect();
        let contents = Contents::group(guest.run.contents.networks.clone(), descriptions);
        contents.write(&directory.path)?;
        let source = Source::Run(guest.run.clone().into());
        Ok(Self { contents, source, tasks, store: NewStore::Created(Some(writer.into())), directory })
    }

    /// A single machine that boots. `input` is left with what has not been read ahead.
    fn booting(options: &RecordOptions, input: &mut Option<File>, context: &Context) -> Result<Self> {
        let mut machine = options.machine.clone();
        let mut network = None;
        if !options.network.uplinks.is_empty() {
            let (lan, interface) = lone_network();
            machine.cards = vec![Mac::of(interface.address)];
            network = Some(network_spec("localhost", &[interface], &[lan]));
        }
        let mut candidate = Candidate::check(&options.guest, machine, network, options, context)?;
        let program = candidate.program.clone();
        let directory = NewDirectory::claim(&options.output)?;
        // This file has to last until the guest has its content.
        let mut early_input = None;
        if let candidate::Source::Command(spec) = &mut candidate.source {
            early_input = read_ahead(input, &directory.path, context)?;
            spec.stdin = early_input.as_ref().map(|file| file.path().to_owned());
            spec.stdin_continues = input.is_some();
        }
        if let Some(mut viewed) = ViewedRun::open(&candidate, options, context)? {
            viewed.early_input = early_input;
            return viewed.into_new_run(directory);
        }
        let Built { description, image, copy_out } = candidate.build(&directory.path, &directory.path, context)?;
        let config = VmConfig::for_new_run(&description, &directory.path, program)?;
        let mut task = Task::booting(0, description);
        task.local.copy_out = copy_out;
        Ok(Self::lone(task, config, image, directory))
    }
}
