//! The thread that hashes, compresses and writes a lone machine's checkpoint after its cut.

use super::job::{Job, Unloader};
use crate::servant::Servant;
use simuboost_run::{Error, Result};
use simuboost_store::{CheckpointId, PageIndex, Writer};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

/// A checkpoint that was not stored. Its disk blocks and log go into the next; the recorder sees to its pages.
pub(super) struct Lost {
    pub pages: Vec<PageIndex>,
    pub cause: Error,
}

/// Dropping it closes the store.
pub(super) struct Saver {
    pub jobs: Sender<Job>,
    pub outcomes: Receiver<Result<CheckpointId, Lost>>,
    _thread: Servant,
}

impl Saver {
    pub(super) fn start(writer: Writer, description_hash: String) -> Result<Self> {
        let ((jobs, queue), (report, outcomes)) = (channel(), channel());
        let store = Store { writer, unloader: Unloader::default(), description_hash, commit_seconds: None };
        Ok(Self { jobs, outcomes, _thread: Servant::start("saver", move || store.serve(&queue, &report))? })
    }
}

struct Store {
    writer: Writer,
    unloader: Unloader,
    description_hash: String,
    commit_seconds: Option<f64>,
}

impl Store {
    /// Stores jobs until there are no more.
    fn serve(mut self, jobs: &Receiver<Job>, outcomes: &Sender<Result<CheckpointId, Lost>>) {
        for job in jobs {
            let mut pages = Vec::new();
            let outcome = match self.store(&job, &mut pages) {
                Ok(Some(id)) => Ok(id),
                Ok(None) => return,
                Err(cause) => {
                    job.disk.thaw();
                    Err(Lost { pages, cause })
                }
            };
            if outcomes.send(outcome).is_err() {
                return;
            }
        }
    }

    /// `None` means that the cut itself failed.
    fn store(&mut self, job: &Job, seen: &mut Vec<PageIndex>) -> Result<Option<CheckpointId>> {
        let writer = &mut self.writer;
        let Some((mut cut, draft)) = self.unloader.unload(job, move || writer.begin(), seen)? else { return Ok(None) };
        let committing = Instant::now();
        cut.previous_commit_seconds = self.commit_seconds;
        cut.description_hash = Some(self.description_hash.clone());
        let id = draft.commit(serde_json::json!(cut))?.id;
        self.unloader.stored();
        self.commit_seconds = Some(committing.elapsed().as_secs_f64());
        Ok(Some(id))
    }
}
