//! The thread that hashes, compresses and writes the pieces of all machines, and commits them as one checkpoint.

use crate::message::{Body, Piece};
use crate::thread::Thread;
use serde_json::json;
use simuboost_run::{Cut, RecordError, Result};
use simuboost_store::{CheckpointId, Draft, Part, Plane, Writer};
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

/// Pieces that may wait. Beyond them the machines' own buffers fill, and the guests slow down.
const BACKLOG: usize = 32;

pub(crate) type SaverInput = SyncSender<Delivery>;

pub(crate) enum Delivery {
    Piece {
        machine: usize,
        piece: Piece,
        body: Body,
    },
    Summary(Box<Summary>),
    /// The checkpoint in hand will not be whole.
    Quit,
}

/// What only the coordinator knows of a cut.
pub(crate) struct Summary {
    /// What the user called it.
    pub name: Option<String>,
    /// When the machines had resumed.
    pub resumed: Instant,
    /// For a group: its pause, time and ending, to which the machines' figures are added.
    pub group: Option<Cut>,
    pub hosts: Vec<Option<String>>,
}

/// The saver's queue. It exists before the saver, since the machines start before their store does.
pub(crate) struct Queue {
    pub input: SaverInput,
    deliveries: Receiver<Delivery>,
}

impl Queue {
    pub(crate) fn new() -> Self {
        let (input, deliveries) = sync_channel(BACKLOG);
        Self { input, deliveries }
    }
}

/// Dropping it abandons a checkpoint that is not whole, and closes the store.
pub(crate) struct Saver {
    input: SaverInput,
    outcomes: Receiver<Result<CheckpointId>>,
    _thread: Thread,
}

impl Saver {
    /// `parts` are the machines' shares of the store.
    pub(crate) fn start(queue: Queue, writer: Writer, parts: Vec<Part>, description_hash: String) -> Result<Self> {
        let (report, outcomes) = channel();
        let mut store = CheckpointWriter { writer, parts, description_hash, commit_seconds: None };
        let thread = Thread::start("saver", move || {
            while let Some(outcome) = store.write_next(&queue.deliveries) {
                if report.send(outcome).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { input: queue.input, outcomes, _thread: thread })
    }

    /// Follows each cut.
    pub(crate) fn summarize(&self, summary: Summary) {
        // If the thread has died, `outcome` says so.
        let _ = self.input.send(Delivery::Summary(summary.into()));
    }

    /// Whether the checkpoint in hand was stored, if that is known in time.
    pub(crate) fn outcome(&self, timeout: Duration) -> Option<Result<CheckpointId>> {
        match self.outcomes.recv_timeout(timeout) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(RecordError::ThreadDied { name: "saver" }.into())),
        }
    }

    /// Ends the thread. The checkpoint in hand is still stored if all of its pieces have arrived.
    pub(crate) fn quit(&self) -> Option<CheckpointId> {
        // The thread may have quit before.
        let _ = self.input.send(Delivery::Quit);
        self.outcomes.recv().ok()?.ok()
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        self.quit();
    }
}

struct CheckpointWriter {
    writer: Writer,
    parts: Vec<Part>,
    description_hash: String,
    /// How long the previous checkpoint took to commit, which it could not note itself.
    commit_seconds: Option<f64>,
}

impl CheckpointWriter {
    /// Takes all deliveries of one checkpoint, even if writing fails. Returns `None` when it is to quit.
    fn write_next(&mut self, deliveries: &Receiver<Delivery>) -> Option<Result<CheckpointId>> {
        // Beginning a draft makes a prune wait, so that is left until there is something to write.
        let mut delivery = deliveries.recv().ok()?;
        let mut assembly = Ok(Assembly { draft: self.writer.begin(), attachments: BTreeMap::new() });
        let mut cuts = BTreeMap::new();
        let mut summary = None;
        let summary = loop {
            match delivery {
                Delivery::Quit => return None,
                Delivery::Summary(delivered) => summary = Some(delivered),
                Delivery::Piece { machine, piece, body } => {
                    let part = &self.parts[machine];
                    assembly = assembly.and_then(|mut assembly| assembly.add(part, &piece, body).map(|()| assembly));
                    if let Piece::Last(cut) = piece {
                        cuts.insert(machine, *cut);
                    }
                }
            }
            match summary.take_if(|_| cuts.len() == self.parts.len()) {
                Some(summary) => break summary,
                None => delivery = deliveries.recv().ok()?,
            }
        };
        let committing = Instant::now();
        let (mut whole, members) = combine(*summary, cuts.into_values().collect());
        whole.description_hash = Some(self.description_hash.clone());
        whole.previous_commit_seconds = self.commit_seconds;
        let mut meta = json!(whole);
        if !members.is_empty() {
            let names = self.parts.iter().map(|part| part.name.clone());
            meta[Part::META_KEY] = names.zip(members.iter().map(|cut| json!(cut))).collect();
        }
        let stored = assembly.and_then(|assembly| Ok(assembly.draft.commit(meta)?.id));
        if stored.is_ok() {
            self.commit_seconds = Some(committing.elapsed().as_secs_f64());
        }
        Some(stored)
    }
}

/// A checkpoint that is being put together. Dropping it removes what it has written.
struct Assembly<'a> {
    draft: Draft<'a>,
    /// By their part and their name, until that part's last piece.
    attachments: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
}

impl Assembly<'_> {
    fn add(&mut self, part: &Part, piece: &Piece, body: Body) -> Result<()> {
        match piece {
            Piece::BaseBlocksRead(blocks) => {
                let placed = blocks.iter().map(|&block| part.place(Plane::Disk, block));
                self.draft.base_blocks_read(&placed.collect::<Result<Vec<_>, _>>()?)?;
            }
            &Piece::Pages(plane, ref indices) => {
                for (&index, page) in indices.iter().zip(body.pages()) {
                    self.draft.put(plane, part.place(plane, index)?, page)?;
                }
            }
            Piece::FlushedBlocks(blocks) => {
                for (&block, content) in blocks.iter().zip(body.pages()) {
                    self.draft.put_again(Plane::Disk, part.place(Plane::Disk, block)?, content)?;
                }
            }
            Piece::Attachment(name) => {
                let attachments = self.attachments.entry(part.name.clone()).or_default();
                attachments.entry(name.clone()).or_default().extend(body.into_bytes());
            }
            Piece::Last(_) => {
                for (name, bytes) in self.attachments.remove(&part.name).unwrap_or_default() {
                    // A machine that is in no group has no name to put before those of its attachments.
                    let name = if part.name.is_empty() { name } else { part.attachment(&name) };
                    self.draft.attach(&name, &bytes)?;
                }
            }
        }
        Ok(())
    }
}

/// What the manifest says of the whole cut, and in a group of each machine's.
fn combine(summary: Summary, mut cuts: Vec<Cut>) -> (Cut, Vec<Cut>) {
    for (cut, host) in cuts.iter_mut().zip(summary.hosts) {
        cut.host = host;
        cut.name = summary.name.clone();
    }
    let mut whole = match summary.group {
        Some(group) => add_up(group, &cuts),
        None => cuts.remove(0),
    };
    whole.name = summary.name;
    whole.save_seconds = (whole.pause_ms - whole.stop_ms) / 1e3 + summary.resumed.elapsed().as_secs_f64();
    whole.supervisor_bytes = anonymous_bytes().unwrap_or(0);
    (whole, cuts)
}

/// Counts are added. Times pass for all machines at once, so the longest stands for the group.
fn add_up(mut group: Cut, cuts: &[Cut]) -> Cut {
    for cut in cuts {
        group.instructions.0 += cut.instructions.0;
        group.pages += cut.pages;
        group.dirty_disk_bytes += cut.dirty_disk_bytes;
        group.rejected_stops += cut.rejected_stops;
        group.stop_ms = group.stop_ms.max(cut.stop_ms);
        group.memory_ms = group.memory_ms.max(cut.memory_ms);
        group.devices_ms = group.devices_ms.max(cut.devices_ms);
        group.background_ms = group.background_ms.max(cut.background_ms);
    }
    group.frames = Some(cuts.iter().filter_map(|cut| cut.frames).sum());
    group
}

/// This process's memory, without files such as guest RAM.
pub(crate) fn anonymous_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}
