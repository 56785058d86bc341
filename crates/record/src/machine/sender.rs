//! The thread that sends a machine's checkpoints to the [saver](crate::saver), in pieces of about 1 MiB.

use crate::message::{Body, Content, Outbox, Piece, Report};
use crate::saver::anonymous_bytes;
use crate::thread::Thread;
use simuboost_disk::Frozen;
use simuboost_memory::Batch;
use simuboost_network::Frames;
use simuboost_qemu::LogPiece;
use simuboost_run::{AtCut, Cut, DEVICES, FlushedBlocks, LOG, Result, UNFLUSHED, frames_attachment, on};
use simuboost_store::{PAGE_SIZE, PageIndex, Plane};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Instant;

const PIECE_PAGES: usize = 256;
const PIECE_BLOCK_NUMBERS: usize = 1 << 16;

/// One checkpoint, as it becomes available.
pub(super) struct Job {
    pub disk: Frozen,
    /// The first block beyond the guest's own files. The host's files and those to copy out lie there.
    pub own_blocks_end: PageIndex,
    pub batches: Receiver<Batch>,
    /// Follows the last batch.
    pub remainder: Receiver<Remainder>,
    /// Only the pages of firmware that differ from this are sent.
    pub stored_firmware: Arc<Vec<u8>>,
    pub started: Instant,
}

/// All of a checkpoint but its RAM and its disk.
pub(super) struct Remainder {
    pub cut: Cut,
    pub devices: Vec<u8>,
    pub log: LogPiece,
    pub firmware: Vec<u8>,
    /// For each network card.
    pub frames: Vec<Frames>,
    /// At the end of a command: the blocks that the guest has written since the cut.
    pub flushed: Option<Frozen>,
}

/// What the machine keeps of a checkpoint until it hears whether that was stored.
pub(super) struct Sent {
    pub disk: Frozen,
    pub flushed: Option<Frozen>,
    pub pages: Vec<PageIndex>,
    pub log: LogPiece,
    pub firmware: Vec<u8>,
}

/// The thread returns when there are no more `jobs`.
pub(super) fn start_sender(jobs: Receiver<Job>, done: Sender<Sent>, outbox: &Outbox) -> Result<Thread> {
    Thread::start_reporting("sender", outbox.clone(), move |outbox| {
        for job in &jobs {
            match send_checkpoint(&job, outbox) {
                // Only a machine that is ending no longer listens.
                Ok(Some((pages, Remainder { flushed, log, firmware, .. }))) => {
                    drop(done.send(Sent { disk: job.disk, flushed, pages, log, firmware }));
                }
                Ok(None) => {}
                // This is reported while the job's channels are open, and so before the machine can notice.
                Err(error) => outbox.report(Report::Failed(error)),
            }
        }
        Ok(())
    })
}

/// Returns the pages of RAM that were sent and the rest, or `None` if the cut failed halfway.
fn send_checkpoint(job: &Job, outbox: &Outbox) -> Result<Option<(Vec<PageIndex>, Remainder)>> {
    // Nothing starts before the first batch, which arrives after the pause unless the tracker runs out of buffers.
    let first = job.batches.recv().ok();
    // The disk goes first, so that pages of RAM that equal its blocks become references.
    send_disk(&job.disk, outbox)?;
    let mut pages = Vec::new();
    for batch in first.into_iter().chain(&job.batches) {
        let indices: Vec<_> = batch.pages().map(|(index, _)| index).collect();
        pages.extend(&indices);
        outbox.send(Content::Piece(Piece::Pages(Plane::Ram, indices)), Body::Ram(batch));
    }
    let Ok(remainder) = job.remainder.recv() else { return Ok(None) };
    let mut written = own_blocks(&job.disk, job);
    if let Some(flushed) = &remainder.flushed {
        written.extend(send_flush(flushed, job, outbox)?);
    }
    send_firmware(&remainder.firmware, &job.stored_firmware, outbox);
    send_attachment(DEVICES, &remainder.devices, outbox);
    send_attachment(LOG, remainder.log.bytes(), outbox);
    for (card, frames) in remainder.frames.iter().enumerate() {
        send_attachment(&frames_attachment(card), frames.bytes(), outbox);
    }
    let cut = Cut {
        dirty_disk_bytes: (written.len() * PAGE_SIZE) as u64,
        save_seconds: job.started.elapsed().as_secs_f64(),
        supervisor_bytes: anonymous_bytes().unwrap_or(0),
        ..remainder.cut.clone()
    };
    send_piece(Piece::Last(cut.into()), Vec::new(), outbox);
    Ok(Some((pages, remainder)))
}

fn own_blocks(disk: &Frozen, job: &Job) -> BTreeSet<PageIndex> {
    disk.blocks().into_iter().filter(|&block| block < job.own_blocks_end).collect()
}

fn send_disk(disk: &Frozen, outbox: &Outbox) -> Result<()> {
    for blocks in disk.base_blocks_read().chunks(PIECE_BLOCK_NUMBERS) {
        send_piece(Piece::BaseBlocksRead(blocks.into()), Vec::new(), outbox);
    }
    for blocks in disk.blocks().chunks(PIECE_PAGES) {
        send_piece(Piece::Pages(Plane::Disk, blocks.into()), read_blocks(disk, blocks)?, outbox);
    }
    Ok(())
}

/// Sends the flushed blocks and [what they held at the cut](FlushedBlocks), and returns their numbers.
fn send_flush(flushed: &Frozen, job: &Job, outbox: &Outbox) -> Result<Vec<PageIndex>> {
    let blocks = Vec::from_iter(own_blocks(flushed, job));
    for blocks in blocks.chunks(PIECE_PAGES) {
        send_piece(Piece::FlushedBlocks(blocks.into()), read_blocks(flushed, blocks)?, outbox);
    }
    let written_before = own_blocks(&job.disk, job);
    let mut at_cut = FlushedBlocks::default();
    let mut content = [0; PAGE_SIZE];
    for &block in &blocks {
        if written_before.contains(&block) {
            job.disk.read(block, &mut content).map_err(on("read", "the guest's disk"))?;
            at_cut.0.insert(block, AtCut::written(&content));
        } else {
            at_cut.0.insert(block, AtCut::Unchanged);
        }
    }
    send_attachment(UNFLUSHED, &at_cut.encode(), outbox);
    Ok(blocks)
}

fn read_blocks(disk: &Frozen, blocks: &[PageIndex]) -> Result<Vec<u8>> {
    let mut bytes = vec![0; blocks.len() * PAGE_SIZE];
    for (&block, content) in blocks.iter().zip(bytes.as_chunks_mut().0) {
        disk.read(block, content).map_err(on("read", "the guest's disk"))?;
    }
    Ok(bytes)
}

fn send_firmware(firmware: &[u8], stored: &[u8], outbox: &Outbox) {
    let mut stored = stored.chunks_exact(PAGE_SIZE);
    let pages = (0..).map(PageIndex).zip(firmware.chunks_exact(PAGE_SIZE));
    let changed: Vec<_> = pages.filter(|&(_, page)| stored.next() != Some(page)).collect();
    for pages in changed.chunks(PIECE_PAGES) {
        let (indices, contents): (_, Vec<_>) = pages.iter().copied().unzip();
        send_piece(Piece::Pages(Plane::Firmware, indices), contents.concat(), outbox);
    }
}

fn send_attachment(name: &str, bytes: &[u8], outbox: &Outbox) {
    // An empty attachment has to exist too.
    for part in bytes.chunks(PIECE_PAGES * PAGE_SIZE).chain(bytes.is_empty().then_some(bytes)) {
        send_piece(Piece::Attachment(name.into()), part.into(), outbox);
    }
}

fn send_piece(piece: Piece, body: Vec<u8>, outbox: &Outbox) {
    outbox.send(Content::Piece(piece), Body::Bytes(body));
}
