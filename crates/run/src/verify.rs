//! Checks every file that a run needs against its hash, and repairs what can be repaired.

use super::Run;
use crate::files::Check;
use crate::{Error, FileRole, Result, Unusable};
use serde::Serialize;
use simuboost_store::{CheckpointId, Damage, Repair, Store};
use std::collections::HashSet;
use std::path::Path;

/// A damaged or missing file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Which.
    pub file: String,
    /// What is wrong with it.
    pub problem: String,
    /// The checkpoints that cannot be used because of it.
    pub checkpoints: Vec<CheckpointId>,
}

impl Problem {
    /// The damage that kept a run from opening, if `error` is that.
    pub fn of_opening(error: &Error) -> Option<Self> {
        let Error::Store(simuboost_store::Error::Damaged { file, problem }) = error else { return None };
        let checkpoints = file.parent().and_then(|dir| Store::list(dir).ok()).unwrap_or_default();
        Some(Self { file: file.display().to_string(), problem: problem.clone(), checkpoints })
    }
}

/// The file that `error` finds missing, changed or unreadable.
fn file_at_fault(error: &Error) -> Option<&Path> {
    match error {
        Error::Unusable(Unusable::FileChanged { found, .. }) => Some(&found.path),
        Error::Unusable(Unusable::FileMissing { path, .. } | Unusable::Image { path, .. }) => Some(path),
        Error::File { path, .. } => Some(path),
        _ => None,
    }
}

impl Run {
    /// Reads everything. An empty list means that the run is intact.
    pub fn verify(&self) -> Result<Vec<Problem>> {
        let all = self.index.checkpoints()?;
        let problem =
            |file: &Path, problem, checkpoints| Problem { file: file.display().to_string(), problem, checkpoints };
        let mut problems = Vec::new();
        let mut seen = HashSet::new();
        let machines = self.contents.machines.iter();
        for (file, role) in machines.flat_map(|own| [(&own.kernel, FileRole::Kernel), (&own.initrd, FileRole::Initrd)])
        {
            let Some(file) = file.as_ref().filter(|file| seen.insert(&file.path)) else { continue };
            let path = self.locate(file, role)?;
            let failure = file.check_at(&path, role, Check::Always).err();
            problems.extend(failure.map(|error| problem(&path, error.to_string(), all.clone())));
        }
        let store = match self.open_base(Check::Always) {
            Ok(base) => Some(Store::open(&self.dir, Some(base))?),
            Err(error) => {
                let Some(file) = file_at_fault(&error) else { return Err(error) };
                problems.push(problem(file, error.to_string(), all));
                None
            }
        };
        for Damage { file, problem: text, checkpoints } in store.as_ref().unwrap_or(&self.index).verify()? {
            // Without a sound base image, the store can only say again that it lacks one.
            if store.is_some() || file != Path::new(Damage::BASE_IMAGE) {
                problems.push(problem(&file, text, checkpoints));
            }
        }
        Ok(problems)
    }

    /// Rebuilds damaged packs, and takes the checkpoints that cannot be read any more off the list. It changes nothing
    /// unless the base image is the recorded one, since good checkpoints would otherwise pass for lost.
    pub fn repair(&self) -> Result<Repair> {
        let base = self.open_base(Check::Always)?;
        Ok(Store::open(&self.dir, Some(base))?.repair()?)
    }
}
