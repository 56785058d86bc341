//! The supervisor's side of a joined interval. Only it can write to the run, so it hands the stored join to an attempt,
//! or else what helps the search, and afterwards stores the join that the attempt has made.

use super::JOIN_FILE;
use super::hints::{self, Hints, Speed};
use crate::checksums;
use crate::executor::{Executor, Outcome};
use crate::interval::Interval;
use crate::launcher::Launcher;
use simuboost_landmark::files;
use simuboost_linux::Layout;
use simuboost_model::{CheckpointId, Span};
use simuboost_run::{Context, Join, Result, View, on};
use simuboost_symbols::NoLayout;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// What the workers of one simulation share.
pub(crate) struct Joins<'a> {
    launcher: &'a Launcher,
    context: &'a Context,
    /// Whether anything may be written to the run.
    keep: bool,
    kernel: Mutex<Kernel>,
    speed: Mutex<Speed>,
}

enum Kernel {
    Found(Box<Layout>),
    /// It may still be booting, so it is looked for again from this checkpoint on.
    Unknown {
        next_try: CheckpointId,
    },
}

impl<'a> Joins<'a> {
    pub(crate) fn new(launcher: &'a Launcher, context: &'a Context, keep: bool) -> Self {
        let kernel = Mutex::new(Kernel::Unknown { next_try: CheckpointId(0) });
        Self { launcher, context, keep, kernel, speed: Mutex::default() }
    }

    fn layout(&self, interval: &Interval) -> Result<Option<Layout>> {
        let mut kernel = self.kernel.lock().unwrap_or_else(PoisonError::into_inner);
        let start = interval.span.start;
        if matches!(*kernel, Kernel::Unknown { next_try } if start >= next_try) {
            let description = &self.launcher.run.description;
            let found = View(interval.start.clone()).kernel(description.machine.arch)?;
            // Joining by threads has been tried only with kernels that have symbols for their variables.
            let layout = found.and_then(|found| match found.address("init_task") {
                Some(_) => found.thread_layout(),
                None => Err(NoLayout::Lacks("the symbols of its variables (CONFIG_KALLSYMS_ALL)".into())),
            });
            *kernel = match layout {
                Ok(layout) => Kernel::Found(layout.into()),
                Err(reason) => {
                    tracing::info!(checkpoint = %start, %reason, "the guest's threads are not known");
                    if description.runs_command {
                        self.context.note(format!("few intervals can be joined, because {reason}"));
                    }
                    // Each search reads all of RAM, so they become rarer as the run goes on.
                    Kernel::Unknown { next_try: CheckpointId(start.0.saturating_add(1 + start.0 / 4)) }
                }
            };
        }
        Ok(match &*kernel {
            Kernel::Found(layout) => Some((**layout).clone()),
            Kernel::Unknown { .. } => None,
        })
    }

    /// Puts the stored join in `dir`, and returns it. A damaged one is removed.
    fn fetch(&self, span: Span, dir: &Path) -> Result<Option<Join>> {
        let stored = self.launcher.run.join_path(span);
        match Join::read(&stored) {
            Ok(None) => Ok(None),
            Ok(join) => fs::copy(&stored, dir.join(JOIN_FILE)).map(|_| join).map_err(on("copy", &stored)),
            // A verification has to report the damage.
            Err(error) if !self.keep => Err(error),
            Err(error) => {
                self.context.note(format!("the landmarks of {span} are searched for again: {error}"));
                fs::remove_file(&stored).map(|()| None).map_err(on("remove", &stored))
            }
        }
    }

    /// Makes a join part of the run, in place of the `earlier` one that it completes. Without that, this fails if
    /// another simulation was quicker, whose execution then has to be used.
    fn store(&self, span: Span, made: &Path, earlier: Option<&Join>) -> Result<()> {
        let stored = self.launcher.run.join_path(span);
        let joins = stored.parent().expect("a join lies in a directory");
        fs::create_dir_all(joins).map_err(on("create", joins))?;
        let mut draft = tempfile::Builder::new();
        // Whoever may read the run has to be able to read its joins.
        draft.permissions(fs::Permissions::from_mode(0o666));
        let mut draft = draft.tempfile_in(joins).map_err(on("create", &stored))?;
        let content = fs::read(made).map_err(on("read", made))?;
        draft.write_all(&content).and_then(|()| draft.as_file().sync_all()).map_err(on("write", &stored))?;
        let persisted = if earlier.is_some() { draft.persist(&stored) } else { draft.persist_noclobber(&stored) };
        persisted.map_err(on("create", &stored))?;
        checksums::sync(joins)
    }
}

/// Wraps the executor that makes the attempts, on this host or another.
pub(crate) struct WithStoredJoins<'a> {
    pub joins: &'a Joins<'a>,
    pub inner: Box<dyn Executor + 'a>,
}

impl Executor for WithStoredJoins<'_> {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let joins = self.joins;
        let speed = || joins.speed.lock().unwrap_or_else(PoisonError::into_inner);
        let interval = Interval::open(joins.launcher, span)?;
        let stored = joins.fetch(span, dir)?;
        if stored.is_none() {
            let layout = joins.layout(&interval)?;
            let path = dir.join(hints::FILE);
            files::write(&path, &Hints { layout, speed: *speed() }).map_err(on("write", &path))?;
        }

        let outcome = self.inner.execute(span, dir)?;
        let path = dir.join(JOIN_FILE);
        let Some(made) = Join::read(&path)? else { return Ok(outcome) };
        if made.not_joined.is_none() {
            speed().observe(made.instructions.0, interval.duration());
        }
        if joins.keep && stored.as_ref().is_none_or(|stored| made.is_counted && !stored.is_counted) {
            joins.store(span, &path, stored.as_ref())?;
        }
        fs::remove_file(&path).map_err(on("remove", &path))?;
        Ok(outcome)
    }
}
