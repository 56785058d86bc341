//! What stays the same for every QEMU that runs one machine.

use crate::embedded;
use simuboost_qemu::{Machine, Program};
use simuboost_run::{Description, NeededFile, Result, Run};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A machine, the QEMU that runs it, and the files that it boots from.
#[derive(Clone)]
pub struct VmConfig {
    /// The QEMU.
    pub program: Program,
    /// The hardware. Change its accelerator to run a checkpoint under another one than it was recorded with.
    pub machine: Machine,
    pub(crate) kernel: Option<PathBuf>,
    pub(crate) initrd: Option<PathBuf>,
    pub(crate) disk_bytes: u64,
    pub(crate) has_host_view: bool,
    pub(crate) preload: Arc<File>,
}

impl VmConfig {
    /// For the machine of `run`. Fails unless `program` can load its checkpoints and its boot files are unchanged.
    pub fn for_run(run: &Run, program: Program) -> Result<Self> {
        run.check_qemu(&program)?;
        let [kernel, initrd] = run.boot_files()?;
        Self::new(&run.description, program, kernel, initrd)
    }

    /// For a machine whose files have just been put in `run_dir`, and so need no check.
    pub fn for_new_run(description: &Description, run_dir: &Path, program: Program) -> Result<Self> {
        let path = |file: &Option<NeededFile>| file.as_ref().map(|file| run_dir.join(&file.path));
        Self::new(description, program, path(&description.kernel), path(&description.initrd))
    }

    /// For a machine that boots from files which its run does not keep.
    #[must_use]
    pub fn with_boot_files(self, kernel: PathBuf, initrd: PathBuf) -> Self {
        Self { kernel: Some(kernel), initrd: Some(initrd), ..self }
    }

    fn new(
        description: &Description,
        program: Program,
        kernel: Option<PathBuf>,
        initrd: Option<PathBuf>,
    ) -> Result<Self> {
        Ok(Self {
            program,
            machine: description.machine.clone(),
            kernel,
            initrd,
            disk_bytes: description.disk_bytes,
            has_host_view: description.host_view.is_some(),
            preload: Arc::new(embedded::preload()?),
        })
    }
}
