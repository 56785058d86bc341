//! The files that a command has written, as `record`, `run` and `restore -o` report them.

use crate::show::{self, tables};
use serde_json::{Value, json};
use simuboost_engine::{Ending, GuestFile, Run};
use std::path::{Path, PathBuf};

/// The files under its directory that a command created or changed. They are known only if it came to its end.
pub(super) struct Outputs {
    files: Option<Vec<GuestFile>>,
    /// The run, as the user named it.
    run: PathBuf,
}

impl Outputs {
    /// The recording is whole even if this fails, so a failure is only mentioned.
    pub fn of(run: &Run, named: &Path) -> Self {
        let files = changed_files(run).unwrap_or_else(|error| {
            show::say(&format!("the files that the command wrote cannot be listed: {error}"));
            None
        });
        Self { files, run: named.into() }
    }

    /// `document` with the field `changed_files`.
    pub fn add_to(&self, mut document: Value) -> Value {
        if let Some(files) = &self.files {
            document["changed_files"] = json!(files);
        }
        document
    }

    pub fn text(&self) -> String {
        tables::changed_files(self.files.as_deref().unwrap_or_default(), &self.run)
    }
}

fn changed_files(run: &Run) -> simuboost_engine::Result<Option<Vec<GuestFile>>> {
    let last = run.last()?;
    if run.is_group() || run.description.command.is_none() || run.cut(last)?.ending != Some(Ending::Exited) {
        return Ok(None);
    }
    run.is_flushed(last)?.then(|| run.stored_files(last)?.changed()).transpose()
}
