//! One connection of a node: its requests, and the replies.

use super::Hub;
use super::roll::{NodeId, WorkerId};
use crate::cannot;
use crate::net::{Channel, tree};
use crate::protocol::{ANSWER, ERROR, Hello, Outcome, Request};
use serde::Serialize;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) fn json(value: impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&value)?)
}

pub(crate) fn reply(channel: &mut Channel, answer: io::Result<Vec<u8>>) -> io::Result<()> {
    match answer {
        Ok(bytes) => channel.send(&[&[ANSWER], &bytes]),
        Err(error) => channel.send(&[&[ERROR], error.to_string().as_bytes()]),
    }
}

impl Hub {
    pub(super) fn converse(&self, mut channel: Channel) {
        let Ok(hello) = channel.receive_json::<Hello>() else { return };
        let node = self.board.connect(&hello);
        while self.exchange(&mut channel, node, &hello.name).is_ok() {}
        self.board.disconnect(node);
    }

    /// An error ends the connection. One in serving the request goes to the node instead.
    fn exchange(&self, channel: &mut Channel, node: NodeId, name: &str) -> io::Result<()> {
        let answer = match channel.receive_json()? {
            Request::Setup => json(&self.setup),
            request @ Request::Read { .. } => {
                self.stock.answer(request).inspect(|bytes| _ = self.served_bytes.fetch_add(bytes.len() as u64, Relaxed))
            }
            Request::Probe => {
                let interface = channel.local_address()?;
                self.push.as_ref().map_or(Ok(()), |push| push.beacon(interface, &self.context)).and_then(json)
            }
            Request::Heard { through, room } => {
                self.push.as_ref().inspect(|push| push.heard(node, through, room));
                json(())
            }
            Request::Note(text) => {
                self.note_once(name, text);
                json(())
            }
            Request::Ready { multicast, restore } => {
                self.board.ready(node, multicast, restore);
                json(())
            }
            Request::Refuse(reason) => {
                self.board.refuse(node, reason);
                json(())
            }
            Request::Next { slot, traffic } => json(self.board.next(WorkerId { node, slot }, traffic)),
            Request::Working { slot, order } => json(self.board.working(WorkerId { node, slot }, order)),
            Request::Finished { slot, order, outcome, traffic } => {
                // The files arrive beside their place, and only one attempt's are renamed to it.
                let staging = self.board.results_dir(order).map(|dir| {
                    tempfile::Builder::new()
                        .prefix(".arriving-")
                        .tempdir_in(&dir)
                        .map_err(cannot(format!("write in {dir:?}")))
                });
                let dir = staging.as_ref().and_then(|staging| staging.as_ref().ok()).map(tempfile::TempDir::path);
                let written = tree::receive(channel, dir)?;
                if let Outcome::Disturbed(_) = outcome {
                    self.stock.doubt();
                }
                match written.and(staging.transpose()) {
                    Ok(files) => self.board.finish(WorkerId { node, slot }, order, outcome, files, traffic),
                    Err(error) => self.board.fail(error.to_string()),
                }
                json(())
            }
            other => self.stock.answer(other),
        };
        reply(channel, answer)
    }
}
