//! Everything before a lone machine's QEMU starts: the refusals, the run's directory, and the guest's files.

use super::candidate::{Built, Candidate, Source};
use super::directory::NewDirectory;
use super::input::ReadAhead;
use super::launch::Start;
use super::wiring::network_spec;
use super::{CheckpointGuest, GuestSource, RecordOptions};
use simuboost_guest::Guest;
use simuboost_network::Mac;
use simuboost_qemu::Program;
use simuboost_run::{Context, Description, Error, Result, lone_network};
use simuboost_vm::Origin;
use std::fs::File;
use std::sync::Arc;

/// A run that is ready to boot.
pub(super) struct Setup {
    pub directory: NewDirectory,
    pub description: Description,
    pub program: Program,
    pub start: Start,
    /// For a command.
    pub guest: Option<Guest>,
    /// The input that has not been read yet.
    pub input: Option<File>,
}

impl Setup {
    pub(super) fn new(options: &mut RecordOptions, context: &Context) -> Result<Self> {
        let input = options.input.take();
        match &options.guest {
            GuestSource::Checkpoint(guest) => Self::continuing(guest, options, input, context),
            _ => Self::booting(options, input, context),
        }
    }

    fn continuing(
        guest: &CheckpointGuest,
        options: &RecordOptions,
        input: Option<File>,
        context: &Context,
    ) -> Result<Self> {
        if guest.run.machine_name().is_some() {
            return Err(Error::Usage("-o records a whole group, so name that instead of one of its machines".into()));
        }
        let (mut description, restore) = guest.to_record(options, context)?;
        let origin = Origin::open(guest.run.clone(), options.qemu.as_deref(), restore, context)?;
        let (checkpoint, program) = (origin.store.checkpoint(guest.checkpoint)?, origin.program.clone());
        let directory = NewDirectory::claim(&options.output)?;
        guest.run.share_files(&mut description, &directory.path)?;
        let start = Start::From(origin.into(), checkpoint);
        Ok(Self { directory, description, program, start, guest: None, input })
    }

    fn booting(options: &RecordOptions, mut input: Option<File>, context: &Context) -> Result<Self> {
        let (mut machine, mut spec) = (options.machine.clone(), None);
        if !options.network.uplinks.is_empty() {
            let (network, interface) = lone_network();
            machine.cards = vec![Mac::of(interface.address)];
            spec = Some(network_spec("localhost", &[interface], &[network]));
        }
        let mut candidate = Candidate::check(&options.guest, machine, spec, options, context)?;
        let (directory, program) = (NewDirectory::claim(&options.output)?, candidate.program.clone());
        let mut _ahead = None;
        if let Source::Command(spec) = &mut candidate.source {
            let ahead = ReadAhead::from(&mut input, &directory.path, context)?;
            (spec.stdin, spec.stdin_continues) = (ahead.path(), input.is_some());
            _ahead = Some(ahead);
        }
        let Built { description, image, guest } = candidate.build(&directory.path, &directory.path, context)?;
        Ok(Self { directory, description, program, start: Start::Boot(Arc::new(image)), guest, input })
    }
}
