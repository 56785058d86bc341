//! What a node says to the producer, and a group's host to its coordinator.
//!
//! A connection opens with a [`Hello`]. Each [`Request`] then gets one reply, and may be repeated on another
//! connection if this one breaks.

use crate::error::ClusterError;
use crate::fetch::BlobId;
use crate::net::Channel;
use crate::storage::Access;
use serde::{Deserialize, Serialize};
use simuboost_engine::{Message, Replayed, RestoreKind, Sampling, StandaloneWorker, Task};
use simuboost_store::CheckpointId;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddrV4;
use std::ops::Range;
use std::time::Duration;

/// The last byte of a reply says whether the rest is the answer or the text of an error.
const ANSWER: u8 = 0;
const ERROR: u8 = 1;
/// The most bytes that one request asks for.
pub(crate) const MAX_READ: u64 = 1 << 20;
const MAX_GROUP_MESSAGE_BYTES: usize = 4 << 20;

/// How often a worker is heard from, given how long it may be silent.
pub(crate) fn heartbeat(timeout: Duration) -> Duration {
    (timeout / 6).min(Duration::from_secs(5))
}

/// Fails unless the submitting host, which has the build `there`, has the same as this one.
pub(crate) fn check_build(there: &str) -> Result<(), ClusterError> {
    let here = StandaloneWorker::build();
    if here == there { Ok(()) } else { Err(ClusterError::OtherBuild { here, there: there.into() }) }
}

/// An answer's bytes, or the error that the other side is told.
pub(crate) type Reply = io::Result<Vec<u8>>;

pub(crate) fn json_reply(value: impl Serialize) -> Reply {
    Ok(serde_json::to_vec(&value)?)
}

pub(crate) fn send_reply(channel: &mut Channel, reply: Reply) -> io::Result<()> {
    let kind = if reply.is_ok() { ANSWER } else { ERROR };
    let mut message = reply.unwrap_or_else(|error| error.to_string().into_bytes());
    message.push(kind);
    channel.send(&message)
}

/// The outer error is that of the connection.
pub(crate) fn receive_reply(channel: &mut Channel) -> io::Result<Reply> {
    let mut message = channel.receive()?;
    Ok(if message.pop() == Some(ANSWER) {
        Ok(message)
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&message)))
    })
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// A random number, so that a job that Slurm starts twice counts as two nodes.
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
    /// Sent by a group's host, and answered with a [`Placement`].
    Placement,
    /// From now on the connection carries the coordinator's messages to the host.
    MessagesToHost,
    /// From now on the connection carries some of the host's messages to the coordinator.
    MessagesFromHost(Lane),
    /// Asks for a datagram to the multicast group.
    Probe,
    /// The node has received the push up to this datagram, and has room for so many bytes more.
    PushProgress { through: u64, room: u64 },
    /// Something for the user to read.
    Note(String),
    /// The node can work.
    Ready { multicast: bool, restore: RestoreKind },
    /// The node cannot work, for this reason, and leaves.
    Refuse(String),
    /// Answered with an [`Offer`]. The worker gives up any assignment that it had.
    Next { slot: u32, traffic: Traffic },
    /// Answered with whether the assignment is still wanted.
    Working { slot: u32, assignment: AssignmentId },
    /// Followed by the attempt's files.
    Finished { slot: u32, assignment: AssignmentId, outcome: Outcome, traffic: Traffic },
}

/// A host sends on two connections, so that frames and the steps of a cut never wait behind pages.
///
/// On any connection of a group, an empty message is a heartbeat.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Lane {
    Urgent,
    /// The content of checkpoints, which is compressed.
    Bulk,
}

impl Lane {
    pub fn encode(self, message: &Message) -> io::Result<Vec<u8>> {
        match self {
            Self::Urgent => Ok(message.encode()),
            Self::Bulk => zstd::bulk::compress(&message.encode(), 1),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> io::Result<Message> {
        match self {
            Self::Urgent => Message::decode(bytes),
            Self::Bulk => Message::decode(&zstd::bulk::decompress(bytes, MAX_GROUP_MESSAGE_BYTES)?),
        }
    }
}

/// The files that always come from the producer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum SmallFile {
    Description,
    Header,
    Manifest(CheckpointId),
    Plugin(usize),
    /// One of the [`Assignment::inputs`].
    Input {
        assignment: AssignmentId,
        index: usize,
    },
}

/// All that a node has to know.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub build: String,
    /// The machine to simulate, if the run is a group's.
    pub machine: Option<String>,
    pub analyses: Vec<String>,
    pub plugins: Vec<PluginSetup>,
    pub pipe: Option<simuboost_engine::Pipe>,
    pub warmup: u32,
    /// The earliest checkpoint at which a warm-up may start.
    pub oldest: CheckpointId,
    pub sampling: Option<Sampling>,
    pub qemu: Option<OsString>,
    pub restore: Option<RestoreKind>,
    pub trust: bool,
    pub stall_timeout: Duration,
    pub cache_bytes: u64,
    pub multicast: Option<MulticastSetup>,
    /// Where to read packs and the base image, if not from the producer.
    pub store: Option<Access>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PluginSetup {
    pub file_name: OsString,
    pub args: Vec<OsString>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct MulticastSetup {
    pub group: SocketAddrV4,
    /// The size of the socket buffer to ask for.
    pub buffer_bytes: u64,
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
    Work(Assignment),
    Wait,
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AssignmentId(pub u64);

/// Tells a worker to make one attempt at the intervals between two checkpoints.
#[derive(Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub id: AssignmentId,
    pub span: Range<CheckpointId>,
    /// The names of the files that the attempt has to find in its directory.
    pub inputs: Vec<OsString>,
    /// How many datagrams had been sent once its checkpoints had.
    pub datagrams: u64,
    /// How long the worker has already waited for them.
    pub waited_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Verified(Replayed),
    Failed(String),
    /// The attempt failed while data could not be fetched, which says nothing about the interval.
    FetchFailed(String),
}

/// A node's totals.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub received_bytes: u64,
    pub fetched_bytes: u64,
    pub lost_datagrams: u64,
    pub foreign_datagrams: u64,
}
