//! The run of a command that sees the host's files. It starts from a cached boot, and gets copies of that boot's files.

use super::{NewDirectory, NewRun, NewStore};
use crate::cached_boot::{BootRecipe, CachedBoot};
use crate::candidate::{self, Candidate, command_details, workload};
use crate::task::{Source, Task};
use crate::{GuestSource, RecordOptions};
use simuboost_guest::{CANNOT_VIEW, CommandSpec, OutputKind, ViewedCommand, copy_sparse};
use simuboost_memory::{RestoreKind, TrackerKind};
use simuboost_qemu::Program;
use simuboost_run::{Contents, Context, Description, Error, HostView, NeededFile, Result, Run, on};
use simuboost_store::{CheckpointId, Writer};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use tempfile::NamedTempFile;

pub(super) struct ViewedRun {
    recipe: BootRecipe,
    boot: CachedBoot,
    spec: CommandSpec,
    output: OutputKind,
    tracker: TrackerKind,
    program: Program,
    /// The file that `spec` names as the standard input.
    pub early_input: Option<NamedTempFile>,
}

impl ViewedRun {
    /// Boots the machine if the cache has no boot of it. Returns `None` if the guest is to be isolated instead.
    pub(super) fn open(candidate: &Candidate, options: &RecordOptions, context: &Context) -> Result<Option<Self>> {
        let (candidate::Source::Command(spec), GuestSource::Command(command), true) =
            (&candidate.source, &options.guest, candidate.wants_view)
        else {
            return Ok(None);
        };
        let recipe = BootRecipe::new(candidate, spec)?;
        let Some(boot) = recipe.open(context)? else {
            if command.isolate == Some(false) {
                return Err(Error::Usage(format!("--host-view needs another --kernel: {CANNOT_VIEW}")));
            }
            context.note(format!("the command runs as with --isolate, because {CANNOT_VIEW}"));
            return Ok(None);
        };
        Ok(Some(Self {
            recipe,
            boot,
            spec: spec.clone(),
            // A pipe's buffer would hold the marks of a region back.
            output: if options.region { OutputKind::Terminal } else { command.output },
            tracker: candidate.tracker,
            program: candidate.program.clone(),
            early_input: None,
        }))
    }

    pub(super) fn into_new_run(self, directory: NewDirectory) -> Result<NewRun> {
        let booted = &self.boot.run.description;
        let description = Description {
            workload: workload(&self.spec),
            command: Some(command_details(&booted.machine)),
            tracker: self.tracker,
            ..booted.clone()
        };
        let command = ViewedCommand::new(&self.spec, self.output, &directory.path)?;
        let mut task = Task::booting(0, description.clone());
        task.checkpoint = Some(CheckpointId(0));
        // A booted guest has few pages in use. Lazy restore would slow down its first touch of all the others.
        task.restore = Some(RestoreKind::Eager);
        task.local.program = Some(self.program.clone());
        task.local.copy_out = Some(command.copy_out.clone());
        task.local.viewed_command = Some(Arc::new(command));
        Ok(NewRun {
            contents: Contents::lone(description),
            source: Source::Run(self.boot.run.clone().into()),
            tasks: vec![task],
            store: NewStore::Copied(self.into()),
            directory,
        })
    }

    /// Replaces a boot that came from the cache by a new one, and returns that.
    pub(super) fn renew_boot(&mut self, context: &Context) -> Result<Option<Run>> {
        if !self.boot.entry.is_reused {
            return Ok(None);
        }
        self.boot.entry.discard()?;
        let Some(boot) = self.recipe.open(context)? else { return Ok(None) };
        self.boot = boot;
        Ok(Some(self.boot.run.clone()))
    }

    /// Copies the boot's disk and store to `dir`, and makes `description` true of them. Links would let damage to the
    /// cache or to one run spread to all.
    pub(super) fn copy_boot(&self, description: &mut Description, dir: &Path) -> Result<Writer> {
        let boot = &self.boot.run;
        let image = dir.join(&boot.description.disk.path);
        File::open(boot.dir().join(&boot.description.disk.path))
            .and_then(|original| copy_sparse(&original, &image)?.sync_all())
            .map_err(on("write", &image))?;
        description.disk = NeededFile::describe(&image, dir)?;
        let writer = Writer::copy(&boot.store()?.checkpoint(CheckpointId(0))?, dir)?;
        description.host_view = Some(HostView::signed(dir));
        Ok(writer)
    }
}
