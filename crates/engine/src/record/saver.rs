//! The thread that hashes, compresses and writes a checkpoint after its cut.

use crate::error::on;
use crate::run::{Cut, DEVICES, LOG};
use crate::{Error, Result};
use simuboost_disk::Frozen;
use simuboost_memory::Batch;
use simuboost_qemu::LogPiece;
use simuboost_store::{CheckpointId, Draft, PAGE_SIZE, PageIndex, Plane, Writer};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Instant;

/// One checkpoint, as it becomes available.
pub(super) struct Job {
    pub disk: Frozen,
    pub pages: Receiver<Batch>,
    /// Follows the last page.
    pub capture: Receiver<Capture>,
    pub fixed: Instant,
}

pub(super) struct Capture {
    pub cut: Cut,
    pub devices: Vec<u8>,
    pub log: LogPiece,
    pub firmware: Vec<u8>,
}

/// A checkpoint that was not stored. Its disk blocks and log go into the next; the recorder sees to its pages.
pub(super) struct Lost {
    pub pages: Vec<PageIndex>,
    pub cause: Error,
}

pub(super) struct Saver {
    writer: Writer,
    /// As of the last stored checkpoint.
    firmware: Vec<u8>,
    /// Since the last stored checkpoint.
    log: LogPiece,
    description_hash: String,
    commit_seconds: Option<f64>,
}

impl Saver {
    pub(super) fn new(writer: Writer, description_hash: String) -> Self {
        Self { writer, firmware: Vec::new(), log: LogPiece::default(), description_hash, commit_seconds: None }
    }

    /// Stores jobs until there are no more.
    pub(super) fn serve(mut self, jobs: &Receiver<Job>, outcomes: &Sender<Result<CheckpointId, Lost>>) {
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

    /// Takes the whole job even if writing fails. `None` means that the cut itself failed.
    fn store(&mut self, job: &Job, seen: &mut Vec<PageIndex>) -> Result<Option<CheckpointId>> {
        // Nothing starts before the first page, which arrives after the pause unless the pause needs us.
        let first = job.pages.recv().ok();
        let mut draft = self.writer.begin();
        // The disk goes first, so that pages that equal its blocks become references.
        let mut written = put_disk(&mut draft, &job.disk);
        for batch in first.into_iter().chain(&job.pages) {
            for (index, page) in batch.pages() {
                seen.push(index);
                written = written.and_then(|bytes| Ok(draft.put(Plane::Ram, index, page).map(|()| bytes)?));
            }
        }
        let Ok(Capture { mut cut, devices, log, firmware }) = job.capture.recv() else { return Ok(None) };
        self.log.append(log);
        cut.dirty_disk_bytes = written?;
        let mut before = self.firmware.as_chunks::<PAGE_SIZE>().0.iter();
        for (index, page) in (0..).zip(firmware.as_chunks().0) {
            if before.next() != Some(page) {
                draft.put(Plane::Firmware, PageIndex(index), page)?;
            }
        }
        draft.attach(DEVICES, &devices)?;
        draft.attach(LOG, self.log.bytes())?;

        let committing = Instant::now();
        cut.save_seconds = (committing - job.fixed).as_secs_f64();
        cut.supervisor_bytes = anonymous_bytes().unwrap_or(0);
        cut.previous_commit_seconds = self.commit_seconds;
        cut.description_hash = Some(self.description_hash.clone());
        let id = draft.commit(serde_json::json!(cut))?.id;
        (self.firmware, self.log) = (firmware, LogPiece::default());
        self.commit_seconds = Some(committing.elapsed().as_secs_f64());
        Ok(Some(id))
    }
}

/// Returns the bytes that the guest wrote.
fn put_disk(draft: &mut Draft<'_>, disk: &Frozen) -> Result<u64> {
    draft.base_blocks_read(&disk.base_blocks_read())?;
    let (blocks, mut content) = (disk.blocks(), [0; PAGE_SIZE]);
    for &block in &blocks {
        disk.read(block, &mut content).map_err(on("read", "the guest's disk"))?;
        draft.put(Plane::Disk, block, &content)?;
    }
    Ok((blocks.len() * PAGE_SIZE) as u64)
}

fn anonymous_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}
