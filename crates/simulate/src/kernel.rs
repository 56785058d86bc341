//! Tells the plugin where the guest's Linux keeps its processes, for the analyses that follow them.

use crate::executor::{Executor, Outcome};
use crate::launcher::Launcher;
use simuboost_analysis::events::NO_KERNEL_FILE;
use simuboost_landmark::files;
use simuboost_linux::ProcessLayout;
use simuboost_model::{CheckpointId, Span};
use simuboost_run::{Result, View, on};
use simuboost_symbols::NoLayout;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// What the workers of one host have found, and in which checkpoint.
#[derive(Default)]
pub(crate) struct KernelSearch(Mutex<Option<(CheckpointId, Result<ProcessLayout, NoLayout>)>>);

impl KernelSearch {
    /// It looks in the newest checkpoint, so that the intervals of a boot know the kernel too. A guest that is still
    /// being recorded may not have booted yet, so a search that has failed is repeated for later intervals.
    fn layout(&self, launcher: &Launcher, span: Span) -> Result<Result<ProcessLayout, NoLayout>> {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = latest.as_ref().filter(|(searched, found)| found.is_ok() || span.end <= *searched) {
            return Ok(found.clone());
        }
        let newest = launcher.run.last()?;
        let arch = launcher.run.description.machine.arch;
        let found =
            View(launcher.store.checkpoint(newest)?).kernel(arch)?.and_then(|kernel| kernel.process_layout(arch));
        if let Err(reason) = &found {
            tracing::info!(checkpoint = %newest, %reason, "the guest's processes are not known");
        }
        *latest = Some((newest, found.clone()));
        Ok(found)
    }
}

/// Puts the layout in each attempt's directory, or else the reason why there is none.
pub(crate) struct WithKernel {
    pub search: Arc<KernelSearch>,
    pub launcher: Arc<Launcher>,
    pub inner: Box<dyn Executor>,
}

impl Executor for WithKernel {
    fn execute(&mut self, span: Span, dir: &Path) -> Result<Outcome> {
        let written = match self.search.layout(&self.launcher, span)? {
            Ok(layout) => files::write(&dir.join(ProcessLayout::FILE), &layout),
            Err(reason) => fs::write(dir.join(NO_KERNEL_FILE), reason.to_string()),
        };
        written.map_err(on("write in", dir))?;
        self.inner.execute(span, dir)
    }
}

/// Those files, for an attempt that needs them in the directory of each window.
pub(crate) struct KernelFiles(Vec<(&'static str, Vec<u8>)>);

impl KernelFiles {
    pub(crate) fn read(dir: &Path) -> Self {
        let read = |name| Some((name, fs::read(dir.join(name)).ok()?));
        Self([ProcessLayout::FILE, NO_KERNEL_FILE].into_iter().filter_map(read).collect())
    }

    pub(crate) fn write(&self, dir: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(name, bytes)| fs::write(dir.join(name), bytes)).map_err(on("write in", dir))
    }
}
