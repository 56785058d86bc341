//! Answers the requests of nodes, each connection on a thread of its own.

use super::nodes::{NodeId, WorkerId};
use super::push::Push;
use super::queue::WorkQueue;
use crate::file_server::FileServer;
use crate::net::{Channel, Listener, files};
use crate::protocol::{Hello, Outcome, Request, Setup, SmallFile, json_reply, send_reply};
use crate::threads::lock;
use simuboost_engine::Context;
use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(super) struct Server {
    pub setup: Setup,
    pub queue: Arc<WorkQueue>,
    pub file_server: FileServer,
    pub push: Option<Push>,
    pub context: Context,
    /// The notes that nodes have sent, so that the user reads each once.
    pub notes: Mutex<HashSet<String>>,
    pub served_bytes: AtomicU64,
    pub foreign_connections: AtomicU64,
}

impl Server {
    /// Returns when the queue has been shut down.
    pub fn serve(&self, listener: Listener) {
        let go_on = |listener: &Listener| {
            self.foreign_connections.store(listener.rejected, Relaxed);
            !self.queue.is_shut_down()
        };
        listener.serve(|channel| self.serve_connection(channel), go_on);
    }

    fn serve_connection(&self, mut channel: Channel) {
        let Ok(hello) = channel.receive_json::<Hello>() else { return };
        let node = self.queue.connect(&hello);
        while self.answer(&mut channel, node, &hello.name).is_ok() {}
        self.queue.disconnect(node);
    }

    /// Answers one request. An error in doing what it asks goes to the node; the one returned is the connection's.
    fn answer(&self, channel: &mut Channel, node: NodeId, name: &str) -> io::Result<()> {
        let done = || json_reply(());
        let reply = match channel.receive_json()? {
            Request::Setup => json_reply(&self.setup),
            Request::Read { blob, ranges } => {
                let bytes = self.file_server.read(blob, &ranges);
                self.served_bytes.fetch_add(bytes.as_ref().map_or(0, Vec::len) as u64, Relaxed);
                bytes
            }
            Request::File { file: SmallFile::Input { assignment, index }, offset } => {
                self.queue.read_input(assignment, index, offset)
            }
            Request::Probe => match &self.push {
                Some(push) => push.send_beacon(channel.local_address()?, &self.context).and_then(json_reply),
                None => done(),
            },
            Request::PushProgress { through, room } => {
                if let Some(push) = &self.push {
                    push.set_progress(node, through, room);
                }
                done()
            }
            Request::Note(text) => {
                if lock(&self.notes).insert(text.clone()) {
                    self.context.note(format!("node {name}: {text}"));
                }
                done()
            }
            Request::Ready { multicast, restore } => {
                tracing::info!(node = name, multicast, ?restore, "a node is ready");
                self.queue.update_node(node, |node| node.set_ready(multicast, restore));
                done()
            }
            Request::Refuse(reason) => {
                self.context.note(format!("node {name} is refused: {reason}"));
                self.queue.update_node(node, |node| node.refused = Some(reason));
                done()
            }
            Request::Next { slot, traffic } => json_reply(self.queue.next(WorkerId { node, slot }, traffic)),
            Request::Working { slot, assignment } => json_reply(self.queue.renew(WorkerId { node, slot }, assignment)),
            Request::Finished { slot, assignment, outcome, traffic } => {
                let staging = self.queue.staging_dir(assignment);
                let dir = staging.as_ref().ok().and_then(Option::as_ref).map(tempfile::TempDir::path);
                let written = files::receive(channel, dir)?;
                if let Outcome::FetchFailed(_) = outcome {
                    self.file_server.refresh_catalog();
                }
                match written.and(staging) {
                    Ok(files) => self.queue.finish(WorkerId { node, slot }, assignment, outcome, files, traffic),
                    Err(error) => self.queue.fail(error.to_string()),
                }
                done()
            }
            other => self.file_server.answer(other),
        };
        send_reply(channel, reply)
    }
}
