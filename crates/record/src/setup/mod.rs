//! Everything before the machines start: the checks of the options, the run's directory, the guests' files and the store.

mod directory;
mod group;
mod stdin;

pub(crate) use directory::NewDirectory;

use crate::candidate::{self, Built, Candidate};
use crate::network::network_spec;
use crate::task::{Source, Task};
use crate::{CheckpointGuest, GuestSource, RecordOptions};
use simuboost_network::Mac;
use simuboost_run::{Contents, Context, Error, Result, lone_network, on};
use simuboost_store::{Layout, PAGE_SIZE, Writer};
use simuboost_vm::VmConfig;
use std::fs::File;
use std::sync::Arc;
use stdin::read_ahead;

/// A run whose machines are ready to start.
pub(crate) struct NewRun {
    pub contents: Contents,
    pub source: Source,
    pub tasks: Vec<Task>,
    /// A machine that starts from [`Source::Image`] has no store yet.
    writer: Option<Writer>,
    pub directory: NewDirectory,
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

    /// The writer of the run's store. If there is no store yet, it is created with room for this much firmware.
    pub(crate) fn take_writer(&mut self, firmware_bytes: u64) -> Result<Writer> {
        let Source::Image { image, .. } = &self.source else {
            return Ok(self.writer.take().expect("a run has one writer"));
        };
        let firmware_pages = firmware_bytes.div_ceil(PAGE_SIZE as u64);
        let layout = Layout { firmware_pages, ..self.contents.parts().0[0].size };
        let writer = Writer::create(&self.directory.path, layout, Some(Arc::clone(image)))?;
        self.contents.write(&self.directory.path)?;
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
        let descriptions = tasks.iter().map(|task| task.description.clone()).collect();
        let contents = Contents::group(guest.run.contents.networks.clone(), descriptions);
        let writer = Writer::fork(&start, &directory.path)?;
        contents.write(&directory.path)?;
        Ok(Self { contents, source: Source::Run(guest.run.clone().into()), tasks, writer: Some(writer), directory })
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
        // This file has to last until the guest is built.
        let early_input;
        if let candidate::Source::Command(spec) = &mut candidate.source {
            early_input = read_ahead(input, &directory.path, context)?;
            spec.stdin = early_input.as_ref().map(|file| file.path().to_owned());
            spec.stdin_continues = input.is_some();
        }
        let Built { description, image, guest } = candidate.build(&directory.path, &directory.path, context)?;
        let config = VmConfig::for_new_run(&description, &directory.path, program)?;
        let mut task = Task::booting(0, description.clone());
        task.local.guest = guest;
        Ok(Self {
            contents: Contents::lone(description),
            source: Source::Image { config: config.into(), image: Arc::new(image) },
            tasks: vec![task],
            writer: None,
            directory,
        })
    }
}
