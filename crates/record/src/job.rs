//! One machine's checkpoint on its way from the cut to a store.

use simuboost_disk::Frozen;
use simuboost_memory::Batch;
use simuboost_network::Frames;
use simuboost_qemu::LogPiece;
use simuboost_run::{Cut, DEVICES, LOG, Result, frames_attachment, on};
use simuboost_store::{Draft, PAGE_SIZE, Page, PageIndex, Plane};
use std::sync::mpsc::Receiver;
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
    pub frames: Vec<Frames>,
}

/// A [`Draft`], or the way to a group's.
pub(super) trait Destination {
    fn base_blocks_read(&mut self, blocks: &[PageIndex]) -> Result<()>;
    fn put(&mut self, plane: Plane, index: PageIndex, page: &Page) -> Result<()>;
    fn attach(&mut self, name: &str, bytes: &[u8]) -> Result<()>;
}

impl Destination for Draft<'_> {
    fn base_blocks_read(&mut self, blocks: &[PageIndex]) -> Result<()> {
        Ok(Draft::base_blocks_read(self, blocks)?)
    }

    fn put(&mut self, plane: Plane, index: PageIndex, page: &Page) -> Result<()> {
        Ok(Draft::put(self, plane, index, page)?)
    }

    fn attach(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(Draft::attach(self, name, bytes)?)
    }
}

/// What lasts from one job to the next.
#[derive(Default)]
pub(super) struct Unloader {
    /// As of the last stored checkpoint.
    stored_firmware: Vec<u8>,
    firmware: Vec<u8>,
    /// Since the last stored checkpoint.
    log: LogPiece,
}

impl Unloader {
    /// Takes the whole job even if writing fails, and notes its pages in `seen`. `None` means that the cut failed.
    pub(super) fn unload<D: Destination>(
        &mut self,
        job: &Job,
        open: impl FnOnce() -> D,
        seen: &mut Vec<PageIndex>,
    ) -> Result<Option<(Cut, D)>> {
        // Nothing starts before the first page, which arrives after the pause unless the pause needs us.
        let first = job.pages.recv().ok();
        let mut to = open();
        // The disk goes first, so that pages that equal its blocks become references.
        let mut written = put_disk(&mut to, &job.disk);
        for batch in first.into_iter().chain(&job.pages) {
            for (index, page) in batch.pages() {
                seen.push(index);
                written = written.and_then(|bytes| to.put(Plane::Ram, index, page).map(|()| bytes));
            }
        }
        let Ok(Capture { mut cut, devices, log, firmware, frames }) = job.capture.recv() else { return Ok(None) };
        self.log.append(log);
        self.firmware = firmware;
        cut.dirty_disk_bytes = written?;
        let mut before = self.stored_firmware.as_chunks::<PAGE_SIZE>().0.iter();
        for (index, page) in (0..).zip(self.firmware.as_chunks().0) {
            if before.next() != Some(page) {
                to.put(Plane::Firmware, PageIndex(index), page)?;
            }
        }
        to.attach(DEVICES, &devices)?;
        to.attach(LOG, self.log.bytes())?;
        for (card, frames) in frames.iter().enumerate() {
            to.attach(&frames_attachment(card), frames.bytes())?;
        }
        cut.save_seconds = job.fixed.elapsed().as_secs_f64();
        cut.supervisor_bytes = anonymous_bytes().unwrap_or(0);
        Ok(Some((cut, to)))
    }

    /// The last job has become a checkpoint.
    pub(super) fn stored(&mut self) {
        (self.stored_firmware, self.log) = (std::mem::take(&mut self.firmware), LogPiece::default());
    }
}

/// Returns the bytes that the guest wrote.
fn put_disk(to: &mut impl Destination, disk: &Frozen) -> Result<u64> {
    to.base_blocks_read(&disk.base_blocks_read())?;
    let (blocks, mut content) = (disk.blocks(), [0; PAGE_SIZE]);
    for &block in &blocks {
        disk.read(block, &mut content).map_err(on("read", "the guest's disk"))?;
        to.put(Plane::Disk, block, &content)?;
    }
    Ok((blocks.len() * PAGE_SIZE) as u64)
}

pub(super) fn anonymous_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}
