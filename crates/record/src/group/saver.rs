//! The thread that puts the pieces of all machines into one draft, which becomes a checkpoint only when it is whole.

use super::letter::Piece;
use crate::job::anonymous_bytes;
use crate::servant::Servant;
use serde_json::json;
use simuboost_run::{Cut, Result};
use simuboost_store::{CheckpointId, Draft, Part, Plane, Writer};
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Instant;

/// Pieces that may wait. Beyond them the machines' own buffers fill, and the guests slow down.
pub(super) const BACKLOG: usize = 32;

pub(super) enum Delivery {
    /// With its machine and its body.
    Piece(usize, Piece, Vec<u8>),
    /// What the coordinator knows of the cut, each machine's host, and when the machines stopped.
    Conclusion(Box<Cut>, Vec<Option<String>>, Instant),
    /// The checkpoint in hand will not be whole.
    End,
}

/// Dropping it abandons the checkpoint in hand, and closes the store.
pub(super) struct Saver {
    pub deliveries: SyncSender<Delivery>,
    _thread: Servant,
}

impl Saver {
    /// `report` hears of each checkpoint, and of the first failure, which ends the thread.
    pub(super) fn start(
        mut writer: Writer,
        parts: Vec<Part>,
        (deliveries, inbox): (SyncSender<Delivery>, Receiver<Delivery>),
        report: impl Fn(Result<CheckpointId>) + Send + 'static,
    ) -> Result<Self> {
        let serve = move || {
            while let Ok(first) = inbox.recv() {
                match gather(writer.begin(), &parts, std::iter::once(first).chain(&inbox)) {
                    Ok(Some(id)) => report(Ok(id)),
                    Ok(None) => return,
                    Err(error) => return report(Err(error)),
                }
            }
        };
        Ok(Self { deliveries, _thread: Servant::start("saver", serve)? })
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        let _it_may_have_failed = self.deliveries.send(Delivery::End);
    }
}

fn gather(
    mut draft: Draft<'_>,
    parts: &[Part],
    deliveries: impl Iterator<Item = Delivery>,
) -> Result<Option<CheckpointId>> {
    let (mut cuts, mut conclusion) = (BTreeMap::new(), None);
    let mut attachments = vec![BTreeMap::<String, Vec<u8>>::new(); parts.len()];
    for delivery in deliveries {
        match delivery {
            Delivery::End => break,
            Delivery::Conclusion(whole, hosts, stopped) => conclusion = Some((whole, hosts, stopped)),
            Delivery::Piece(machine, Piece::BaseBlocksRead(blocks), _) => {
                let placed = blocks.into_iter().map(|block| parts[machine].place(Plane::Disk, block));
                draft.base_blocks_read(&placed.collect::<Result<Vec<_>, _>>()?)?;
            }
            Delivery::Piece(machine, Piece::Pages(plane, indices), body) => {
                for (index, page) in indices.into_iter().zip(body.as_chunks().0) {
                    draft.put(plane, parts[machine].place(plane, index)?, page)?;
                }
            }
            Delivery::Piece(machine, Piece::Attachment(name), body) => {
                attachments[machine].entry(name).or_default().extend(body);
            }
            Delivery::Piece(machine, Piece::Last(cut), _) => {
                for (name, bytes) in std::mem::take(&mut attachments[machine]) {
                    draft.attach(&parts[machine].attachment(&name), &bytes)?;
                }
                cuts.insert(machine, *cut);
            }
        }
        if let Some((whole, hosts, stopped)) = conclusion.take_if(|_| cuts.len() == parts.len()) {
            let own = |(cut, host)| Cut { host, name: whole.name.clone(), ..cut };
            let cuts: Vec<_> = cuts.into_values().zip(hosts).map(own).collect();
            let mut meta = json!(Cut { save_seconds: stopped.elapsed().as_secs_f64(), ..sum(*whole, &cuts) });
            meta[Part::META_KEY] = parts.iter().zip(cuts).map(|(part, cut)| (part.name.clone(), json!(cut))).collect();
            return Ok(Some(draft.commit(meta)?.id));
        }
    }
    Ok(None)
}

/// Counts add up. Of times, which pass for all machines at once, the longest stands.
fn sum(mut whole: Cut, cuts: &[Cut]) -> Cut {
    for cut in cuts {
        whole.instructions.0 += cut.instructions.0;
        whole.pages += cut.pages;
        whole.dirty_disk_bytes += cut.dirty_disk_bytes;
        whole.rejected_stops += cut.rejected_stops;
        whole.stop_ms = whole.stop_ms.max(cut.stop_ms);
        whole.memory_ms = whole.memory_ms.max(cut.memory_ms);
        whole.devices_ms = whole.devices_ms.max(cut.devices_ms);
        whole.background_ms = whole.background_ms.max(cut.background_ms);
    }
    let frames = Some(cuts.iter().filter_map(|cut| cut.frames).sum());
    Cut { frames, supervisor_bytes: anonymous_bytes().unwrap_or(0), ..whole }
}
