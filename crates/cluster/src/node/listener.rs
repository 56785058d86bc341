//! Puts the push into the node's cache. What is lost stays a gap there, until a worker needs it.

use super::link::Link;
use crate::cannot;
use crate::net::Receiver;
use crate::protocol::{Request, Traffic};
use crate::supply::{BlobId, Supply};
use std::io;
use std::net::SocketAddrV4;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// A switch takes a moment to learn of a new member.
const PROBES: u32 = 15;
/// After this long without a datagram, the rest are taken for lost.
const QUIET: Duration = Duration::from_millis(100);
/// So many in a row, and for so long, are no chance loss.
const OUTAGE: (u64, Duration) = (1000, Duration::from_secs(1));
/// A datagram this far behind the newest is a recording that someone plays back.
const MAX_DELAY: u64 = 1 << 16;
/// How often the producer learns how far the node is, while datagrams arrive.
const REPORT_INTERVAL: Duration = Duration::from_millis(20);
/// With less, even a node that keeps up would slow the push between two reports.
const MIN_ROOM: u64 = 4 << 20;

/// Dropping it ends its threads.
pub(super) struct Listener(Arc<Heard>);

#[derive(Default)]
struct Heard {
    /// One more than the highest number.
    through: AtomicU64,
    /// Looks at the socket that brought nothing new; the maximum once nobody looks any more.
    vain_looks: AtomicU64,
    lost: AtomicU64,
    bytes: AtomicU64,
    foreign: AtomicU64,
    outage_reported: AtomicBool,
}

impl Listener {
    /// `None`, and a word to the user, if multicast does not arrive.
    pub fn start(link: &Arc<Link>, supply: &Arc<Supply>, group: SocketAddrV4, buffer_bytes: u64) -> Option<Self> {
        let name = &link.hello.name;
        let fall_back = |error| link.note(format!("multicast does not reach {name}, which pulls instead: {error}"));
        Self::try_start(link, supply, group, buffer_bytes).map_err(fall_back).ok()
    }

    fn try_start(link: &Arc<Link>, supply: &Arc<Supply>, group: SocketAddrV4, buffer_bytes: u64) -> io::Result<Self> {
        let receiver = Receiver::join(link.interface, group, buffer_bytes, &link.key);
        let receiver = receiver.map_err(cannot(format_args!("join {group}")))?;
        let (listener, granted) = (Self(Arc::default()), receiver.buffer_bytes);
        let (heard, supply) = (Arc::downgrade(&listener.0), Arc::clone(supply));
        std::thread::Builder::new().name("multicast".into()).spawn(move || listen(receiver, &heard, &supply))?;
        for _ in 0..PROBES {
            link.ask::<()>(&Request::Probe)?;
            if !listener.wait(1, QUIET) {
                continue;
            }
            if granted < buffer_bytes {
                link.note(format!(
                    "the receive buffer has {granted} bytes rather than {buffer_bytes}, so more may be lost and \
                     pulled; raise net.core.rmem_max, or lower --multicast-rate"
                ));
            }
            let (heard, link) = (Arc::downgrade(&listener.0), Arc::clone(link));
            std::thread::Builder::new().name("progress".into()).spawn(move || report(&heard, &link, granted))?;
            return Ok(listener);
        }
        Err(io::Error::other(format!(
            "nothing came from the group {group}; a router, a filter or --mtu may be in the way"
        )))
    }

    /// Whether the push got as far as `datagrams` before it was quiet for so long. On a busy node the quiet may be only
    /// that of a thread that has not run, so a whole look at the socket must have been in vain too.
    fn wait(&self, datagrams: u64, quiet: Duration) -> bool {
        let vain_looks = || self.0.vain_looks.load(Relaxed);
        let mut last = (0, Instant::now(), vain_looks());
        loop {
            match self.0.through.load(Relaxed) {
                through if through >= datagrams => return true,
                through if through > last.0 => last = (through, Instant::now(), vain_looks()),
                _ if last.1.elapsed() > quiet && vain_looks() >= last.2.saturating_add(2) => return false,
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// Lets the cache take in what has been sent, so that a worker does not fetch that too.
    pub fn catch_up(&self, datagrams: u64, link: &Link) {
        let Heard { through, outage_reported, .. } = &*self.0;
        if !self.wait(datagrams, QUIET)
            && datagrams.saturating_sub(through.load(Relaxed)) > OUTAGE.0
            && !outage_reported.load(Relaxed)
            && !self.wait(datagrams, OUTAGE.1)
            && !outage_reported.swap(true, Relaxed)
        {
            link.note(format!("multicast no longer reaches {}, which pulls instead", link.hello.name));
        }
    }

    pub fn traffic(&self) -> Traffic {
        let Heard { lost, bytes, foreign, .. } = &*self.0;
        let [lost_datagrams, received_bytes, foreign_datagrams] =
            [lost, bytes, foreign].map(|count| count.load(Relaxed));
        Traffic { lost_datagrams, received_bytes, foreign_datagrams, fetched_bytes: 0 }
    }
}

fn report(heard: &Weak<Heard>, link: &Link, buffer_bytes: u64) {
    let mut reported = 0;
    while let Some(through) = heard.upgrade().map(|heard| heard.through.load(Relaxed)) {
        let request = Request::Heard { through, room: buffer_bytes.max(MIN_ROOM) };
        if std::mem::replace(&mut reported, through) != through && link.ask::<()>(&request).is_err() {
            return;
        }
        std::thread::sleep(REPORT_INTERVAL);
    }
}

fn listen(mut receiver: Receiver, heard: &Weak<Heard>, supply: &Supply) {
    while let Some(heard) = heard.upgrade() {
        let before = heard.through.load(Relaxed);
        let received = receiver.receive(|datagram| {
            let through = heard.through.load(Relaxed);
            let Some((number, piece)) = datagram.filter(|(number, _)| number.saturating_add(MAX_DELAY) >= through)
            else {
                heard.foreign.fetch_add(1, Relaxed);
                return;
            };
            if piece.blob != BlobId::BEACON {
                supply.cache.insert(piece.blob, piece.offset.into(), piece.bytes);
                heard.bytes.fetch_add(piece.bytes.len() as u64, Relaxed);
            }
            let lost = heard.lost.load(Relaxed);
            match number.checked_sub(through) {
                _ if through == 0 => {}
                Some(skipped) => heard.lost.store(lost + skipped, Relaxed),
                None => heard.lost.store(lost.saturating_sub(1), Relaxed),
            }
            heard.through.fetch_max(number + 1, Relaxed);
        });
        // The workers notice the silence, say so, and pull.
        if received.is_err() {
            return heard.vain_looks.store(u64::MAX, Relaxed);
        }
        heard.vain_looks.fetch_add((heard.through.load(Relaxed) == before).into(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_has_not_run_is_no_silence() {
        let listener = Listener(Arc::default());
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| listener.wait(5, Duration::ZERO));
            std::thread::sleep(Duration::from_millis(50));
            listener.0.through.store(5, Relaxed);
            assert!(waiting.join().unwrap());
        });
        listener.0.vain_looks.store(u64::MAX, Relaxed);
        assert!(!listener.wait(6, Duration::ZERO));
    }
}
