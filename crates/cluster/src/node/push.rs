//! Receives the producer's push into the node's cache. What is lost stays a gap there, until a worker needs it.

use super::client::Client;
use crate::error::cannot;
use crate::fetch::{BlobId, BlobReader};
use crate::net::Receiver;
use crate::protocol::{MulticastSetup, Request, Traffic};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// A node asks for a beacon this often, because a switch takes a moment to learn of a new member.
const PROBES: u32 = 15;
/// After this long without a datagram, the rest are taken for lost.
const QUIET: Duration = Duration::from_millis(100);
/// If so many datagrams in a row stay away for so long, multicast has stopped working.
const OUTAGE_DATAGRAMS: u64 = 1000;
const OUTAGE_TIME: Duration = Duration::from_secs(1);
/// A datagram this far behind the newest is a recording that someone plays back.
const MAX_DELAY: u64 = 1 << 16;
/// How often the producer learns how far the node is, while datagrams arrive.
const REPORT_INTERVAL: Duration = Duration::from_millis(20);
/// If it reported less room, even a node that keeps up would slow the push between two reports.
const MIN_ROOM: u64 = 4 << 20;

/// Dropping it ends its threads.
pub(super) struct PushReceiver(Arc<Counters>);

#[derive(Default)]
struct Counters {
    /// One more than the highest number of a datagram that has arrived.
    through: AtomicU64,
    /// How many reads of the socket have brought nothing new.
    empty_reads: AtomicU64,
    socket_failed: AtomicBool,
    lost: AtomicU64,
    bytes: AtomicU64,
    foreign: AtomicU64,
    outage_reported: AtomicBool,
}

impl PushReceiver {
    /// If multicast does not arrive, this tells the user and gives `None`.
    pub fn start(client: &Arc<Client>, reader: &Arc<BlobReader>, setup: MulticastSetup) -> Option<Self> {
        let name = &client.hello.name;
        let fall_back = |error| client.note(format!("multicast does not reach {name}, which pulls instead: {error}"));
        Self::try_start(client, Arc::clone(reader), setup).map_err(fall_back).ok()
    }

    fn try_start(client: &Arc<Client>, reader: Arc<BlobReader>, setup: MulticastSetup) -> io::Result<Self> {
        let MulticastSetup { group, buffer_bytes } = setup;
        let socket = Receiver::join(client.interface, group, buffer_bytes, &client.key);
        let socket = socket.map_err(cannot(format_args!("join {group}")))?;
        let granted = socket.buffer_bytes;
        let receiver = Self(Arc::default());
        let counters = Arc::downgrade(&receiver.0);
        std::thread::Builder::new().name("multicast".into()).spawn(move || receive(socket, &counters, &reader))?;
        for _ in 0..PROBES {
            client.ask::<()>(&Request::Probe)?;
            if !receiver.wait(1, QUIET) {
                continue;
            }
            if granted < buffer_bytes {
                client.note(format!(
                    "the receive buffer has {granted} bytes rather than {buffer_bytes}, so more may be lost and \
                     pulled; raise net.core.rmem_max, or lower --multicast-rate"
                ));
            }
            let counters = Arc::downgrade(&receiver.0);
            let client = Arc::clone(client);
            std::thread::Builder::new().name("progress".into()).spawn(move || report(&counters, &client, granted))?;
            return Ok(receiver);
        }
        Err(io::Error::other(format!(
            "nothing came from the group {group}; a router, a filter or --mtu may be in the way"
        )))
    }

    /// Says whether the push got as far as `datagrams` before it was `quiet` for so long.
    ///
    /// On a busy node, the receiving thread may just not have run. So a whole read must also have found nothing.
    fn wait(&self, datagrams: u64, quiet: Duration) -> bool {
        let counters = &*self.0;
        loop {
            let through = counters.through.load(Relaxed);
            if through >= datagrams {
                return true;
            }
            let since = Instant::now();
            let empty_reads = counters.empty_reads.load(Relaxed);
            while counters.through.load(Relaxed) == through {
                let is_empty = counters.empty_reads.load(Relaxed) >= empty_reads + 2;
                if since.elapsed() > quiet && (is_empty || counters.socket_failed.load(Relaxed)) {
                    return false;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Waits until the cache has what has been sent, so that a worker does not fetch that too.
    pub fn catch_up(&self, datagrams: u64, client: &Client) {
        let Counters { through, outage_reported, .. } = &*self.0;
        if !self.wait(datagrams, QUIET)
            && datagrams.saturating_sub(through.load(Relaxed)) > OUTAGE_DATAGRAMS
            && !outage_reported.load(Relaxed)
            && !self.wait(datagrams, OUTAGE_TIME)
            && !outage_reported.swap(true, Relaxed)
        {
            client.note(format!("multicast no longer reaches {}, which pulls instead", client.hello.name));
        }
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            lost_datagrams: self.0.lost.load(Relaxed),
            received_bytes: self.0.bytes.load(Relaxed),
            foreign_datagrams: self.0.foreign.load(Relaxed),
            fetched_bytes: 0,
        }
    }
}

/// Keeps telling the producer how far this node is, so that the push does not overrun its socket buffer.
fn report(counters: &Weak<Counters>, client: &Client, buffer_bytes: u64) {
    let mut reported = 0;
    while let Some(through) = counters.upgrade().map(|counters| counters.through.load(Relaxed)) {
        let request = Request::PushProgress { through, room: buffer_bytes.max(MIN_ROOM) };
        if through != reported && client.ask::<()>(&request).is_err() {
            return;
        }
        reported = through;
        std::thread::sleep(REPORT_INTERVAL);
    }
}

fn receive(mut socket: Receiver, counters: &Weak<Counters>, reader: &BlobReader) {
    while let Some(counters) = counters.upgrade() {
        let before = counters.through.load(Relaxed);
        let received = socket.receive(|datagram| {
            let through = counters.through.load(Relaxed);
            let Some((number, piece)) = datagram.filter(|(number, _)| number.saturating_add(MAX_DELAY) >= through)
            else {
                counters.foreign.fetch_add(1, Relaxed);
                return;
            };
            if piece.blob != BlobId::BEACON {
                reader.cache.insert(piece.blob, piece.offset.into(), piece.bytes);
                counters.bytes.fetch_add(piece.bytes.len() as u64, Relaxed);
            }
            // Datagrams that were skipped count as lost until they arrive late, but not those before the first.
            let lost = counters.lost.load(Relaxed);
            match number.checked_sub(through) {
                _ if through == 0 => {}
                Some(skipped) => counters.lost.store(lost + skipped, Relaxed),
                None => counters.lost.store(lost.saturating_sub(1), Relaxed),
            }
            counters.through.fetch_max(number + 1, Relaxed);
        });
        if let Err(error) = received {
            // The workers notice the silence, say so, and pull.
            tracing::warn!(%error, "cannot receive the push");
            return counters.socket_failed.store(true, Relaxed);
        }
        counters.empty_reads.fetch_add((counters.through.load(Relaxed) == before).into(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_has_not_run_is_no_silence() {
        let receiver = PushReceiver(Arc::default());
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| receiver.wait(5, Duration::ZERO));
            std::thread::sleep(Duration::from_millis(50));
            receiver.0.through.store(5, Relaxed);
            assert!(waiting.join().unwrap());
        });
        receiver.0.socket_failed.store(true, Relaxed);
        assert!(!receiver.wait(6, Duration::ZERO));
    }
}
