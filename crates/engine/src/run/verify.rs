//! Checks every file that a run needs against its hash.

use super::{DESCRIPTION_FILE, Description, Run};
use crate::Result;
use serde::Serialize;
use simuboost_store::CheckpointId;
use std::path::PathBuf;

/// A damaged or missing file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Which.
    pub file: String,
    /// What is wrong with it.
    pub problem: String,
    /// The checkpoints that need it.
    pub checkpoints: Vec<CheckpointId>,
}

impl Run {
    /// Reads everything. An empty list means that the run is intact.
    pub fn verify(&self) -> Result<Vec<Problem>> {
        let all = self.index.checkpoints()?;
        let mut problems = Vec::new();
        let mut affects_all = |file: PathBuf, problem: String| {
            problems.push(Problem { file: file.display().to_string(), problem, checkpoints: all.clone() });
        };
        // A damaged first manifest is reported by the store.
        if let Ok(first) = self.cut(CheckpointId(0))
            && first.description_hash != Some(Description::hash(&self.dir)?)
        {
            affects_all(self.dir.join(DESCRIPTION_FILE), "it has changed since the recording".into());
        }
        let Description { kernel, initrd, disk, .. } = &self.description;
        let boot = [(kernel, "kernel"), (initrd, "initrd")].into_iter();
        let boot = boot.filter_map(|(file, what)| file.as_ref().map(|file| (file, what, self.dir.join(&file.path))));
        for (file, what, path) in boot.chain([(disk, "base image", self.base_image_path())]) {
            if let Err(error) = file.check_at(&path, what, true) {
                affects_all(path, error.to_string());
            }
        }
        let store = self.store().unwrap_or_else(|error| {
            let problem = error.to_string();
            if !problems.iter().any(|known| known.problem == problem) {
                problems.push(Problem { file: disk.path.display().to_string(), problem, checkpoints: all.clone() });
            }
            self.index.clone()
        });
        problems.extend(store.verify()?.into_iter().map(|damage| Problem {
            file: damage.file.display().to_string(),
            problem: damage.problem,
            checkpoints: damage.checkpoints,
        }));
        Ok(problems)
    }
}
