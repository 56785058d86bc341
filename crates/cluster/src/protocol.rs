//! What a node says to the producer. Each request gets one reply, and may be repeated on another connection.

use crate::central::Access;
use crate::supply::BlobId;
use serde::{Deserialize, Serialize};
use simuboost_engine::{Replayed, RestoreKind, Task};
use std::ffi::OsString;
use std::net::SocketAddrV4;
use std::ops::Range;
use std::time::Duration;

/// The first byte of a reply. The rest is the answer, or else the text of an error.
pub(crate) const ANSWER: u8 = 0;
pub(crate) const ERROR: u8 = 1;
/// The most bytes that one request asks for.
pub(crate) const MAX_READ: u64 = 1 << 20;

/// How often a worker is heard from, given how long it may be silent.
pub(crate) fn heartbeat(timeout: Duration) -> Duration {
    (timeout / 6).min(Duration::from_secs(5))
}

/// Opens each connection.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// Random, so that a job that Slurm starts twice is two nodes.
    pub id: u64,
    pub name: String,
    pub job: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a [`Setup`].
    Setup,
    /// Answered with bytes, fewer than [`MAX_READ`] only at the end.
    File { file: SmallFile, offset: u64 },
    /// Answered with some of the catalog's items from this one on.
    Catalog { from: usize },
    /// Answered with the bytes of these ascending ranges, end to end, as far as the blob goes.
    Read { blob: BlobId, ranges: Vec<Range<u64>> },
    /// Answered with the chunks of the base image that may hold data, unless they are too many to list.
    Chunks,
    /// Of a group's host. Answered with a [`Placement`].
    Placement,
    /// From now on the connection carries letters to the host.
    Orders,
    /// From now on it carries one lane of the letters from the host.
    Letters { bulk: bool },
    /// Asks for a datagram to the group.
    Probe,
    /// The node has taken in the push up to this datagram, and has room for so many bytes more.
    Heard { through: u64, room: u64 },
    /// Something for the user to read.
    Note(String),
    /// The node can work.
    Ready { multicast: bool, restore: RestoreKind },
    /// It cannot, and leaves.
    Refuse(String),
    /// Answered with an [`Offer`]. The worker gives up any order that it held.
    Next { slot: u32, traffic: Traffic },
    /// Answered with whether the order is still wanted.
    Working { slot: u32, order: u64 },
    /// Followed by the attempt's files.
    Finished { slot: u32, order: u64, outcome: Outcome, traffic: Traffic },
}

/// The files that always come from the producer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum SmallFile {
    Description,
    Header,
    Manifest(u32),
    Plugin(usize),
}

/// All that a node has to know.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub build: String,
    /// Which one, in a group.
    pub machine: Option<String>,
    pub analyses: Vec<String>,
    /// Each plugin's file name and arguments.
    pub plugins: Vec<(OsString, Vec<OsString>)>,
    pub warmup: u32,
    /// The earliest checkpoint at which a warm-up may start.
    pub oldest: u32,
    pub sampling: Option<simuboost_engine::Sampling>,
    pub qemu: Option<OsString>,
    pub restore: Option<RestoreKind>,
    pub trust: bool,
    pub stall_timeout: Duration,
    pub cache_bytes: u64,
    /// The group, and the receive buffer to ask for.
    pub multicast: Option<(SocketAddrV4, u64)>,
    /// Where to read packs and the base image, if not from the producer.
    pub store: Option<Access>,
}

/// All that a group's host has to know.
#[derive(Serialize, Deserialize)]
pub(crate) struct Placement {
    pub build: String,
    pub tasks: Vec<Task>,
    pub cache_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Offer {
    Order(Order),
    Wait,
    Done,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub id: u64,
    pub span: Range<u32>,
    /// The datagrams that had gone out once its checkpoints had.
    pub datagrams: u64,
    /// How long the worker has already waited for them.
    pub waited_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Verified(Replayed),
    Failed(String),
    /// It failed while data could not be fetched, which says nothing about the interval.
    Disturbed(String),
}

/// A node's totals.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub received_bytes: u64,
    pub fetched_bytes: u64,
    pub lost_datagrams: u64,
    pub foreign_datagrams: u64,
}
