//! A Slurm job that runs some machines of a group, and passes messages between them and the coordinator.

use super::client::Client;
use super::mirror::Mirror;
use crate::fetch::BlobReader;
use crate::net::Channel;
use crate::protocol::{Lane, Placement, Request, check_build};
use crate::threads::lock;
use simuboost_engine::{Host, Link as _, Message, MessageSink, Task};
use std::io;
use std::sync::{Arc, Mutex};

/// Returns when the coordinator ends the group, or is out of reach.
pub(super) fn serve(client: &Arc<Client>) -> io::Result<()> {
    let (mirror, tasks) = prepare(client).inspect_err(|error| client.refuse(error))?;
    let run = mirror.run().inspect_err(|error| client.refuse(error))?;
    let mut incoming = client.stream(&Request::MessagesToHost)?;
    let urgent = Arc::new(Mutex::new(client.stream(&Request::MessagesFromHost(Lane::Urgent))?));
    let bulk = client.stream(&Request::MessagesFromHost(Lane::Bulk))?;
    // Pages may have to wait for as long as the coordinator's disk does.
    bulk.set_timeout(None)?;
    let close_bulk = bulk.closer();
    let bulk = Mutex::new(bulk);
    let heartbeats = Arc::clone(&urgent);
    let sink: MessageSink = Arc::new(move |message: Message| {
        if message.is_bulk() {
            send_or_close(&bulk, Lane::Bulk.encode(&message));
        } else {
            send_or_close(&urgent, Lane::Urgent.encode(&message));
        }
    });
    let host = Host::start(run, tasks, &sink).map_err(io::Error::other)?;
    let heartbeat = || send_or_close(&heartbeats, Ok(Vec::new()));
    let ended = client.with_heartbeat(heartbeat, || receive_messages(client, &mut incoming, &host));
    // No machine may go on waiting for the coordinator.
    close_bulk();
    client.end("the group has ended".into());
    ended
}

/// A message that is lost would leave a hole in a checkpoint. Closing the connection makes the coordinator fail.
fn send_or_close(channel: &Mutex<Channel>, message: io::Result<Vec<u8>>) {
    let mut channel = lock(channel);
    if let Err(error) = message.and_then(|bytes| channel.send(&bytes)) {
        tracing::warn!(%error, "cannot send to the coordinator");
        channel.closer()();
    }
}

fn prepare(client: &Arc<Client>) -> io::Result<(Mirror, Vec<Task>)> {
    let Placement { build, tasks, cache_bytes } = client.ask(&Request::Placement)?;
    check_build(&build)?;
    let mirror = Mirror::new(client, &BlobReader::new(client.clone(), cache_bytes), None, None)?;
    let start = tasks.iter().find_map(Task::checkpoint);
    mirror.update(start)?;
    // A restore first fetches the pages that differ in the next checkpoint, but there may be none.
    let _ = mirror.update(start.map(|id| id.next()));
    Ok((mirror, tasks))
}

fn receive_messages(client: &Client, incoming: &mut Channel, host: &Host) -> io::Result<()> {
    while !client.has_ended() {
        match incoming.receive() {
            Ok(heartbeat) if heartbeat.is_empty() => {}
            Ok(bytes) => host.send(Message::decode(&bytes)?),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
