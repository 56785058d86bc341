//! What a group's coordinator and its machines say to each other.

use serde::{Deserialize, Serialize};
use simuboost_run::{Cut, Ending};
use simuboost_store::{PageIndex, Plane};
use std::io;

/// A message to or from one machine of a group. Those of one lane must stay in order.
#[derive(Serialize, Deserialize)]
pub struct Letter {
    pub(super) machine: usize,
    pub(super) content: Content,
    #[serde(skip)]
    pub(super) body: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Content {
    /// The body holds them. They go both ways.
    Frames {
        card: usize,
    },
    Order(Order),
    News(News),
    Piece(Piece),
    /// The body continues the machine's console, or its kernel's.
    Output {
        kernel: bool,
    },
}

/// Each is answered with [`News::Done`], except where it says otherwise.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Order {
    /// Up to the start of its command, if it has one and is new.
    Boot,
    Prepare,
    /// Answered as soon as the machine has stopped and settled its cards.
    Stop,
    /// Follows each stop. With an ending the cut is the last, and the machine stays stopped.
    Resume(Option<Ending>),
    /// Starts the workload.
    Begin,
    /// Answered with [`News::Gone`].
    Leave,
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    /// Also comes unasked, once the machine is ready for orders.
    Done,
    /// Comes before the answer to any later order.
    Ended(Ending, Option<i32>),
    Note(String),
    Failed(String),
    /// Follows all of its output.
    Gone,
}

/// Of a checkpoint, in the order in which a draft takes them.
#[derive(Serialize, Deserialize)]
pub(super) enum Piece {
    BaseBlocksRead(Vec<PageIndex>),
    /// The body holds them.
    Pages(Plane, Vec<PageIndex>),
    /// The body continues this attachment.
    Attachment(String),
    Last(Box<Cut>),
}

impl Letter {
    pub(super) fn new(machine: usize, content: Content) -> Self {
        Self { machine, content, body: Vec::new() }
    }

    /// The position of its machine in the group.
    pub fn machine(&self) -> usize {
        self.machine
    }

    /// Whether it goes in the lane for large things, which must not hold up frames and cuts.
    pub fn is_bulk(&self) -> bool {
        matches!(self.content, Content::Piece(_) | Content::Output { .. } | Content::News(News::Gone))
    }

    /// Whether a link that cannot keep up may drop it, as a switch would.
    pub fn is_traffic(&self) -> bool {
        matches!(self.content, Content::Frames { .. })
    }

    /// A line of JSON, and up to about 1 MiB after it.
    pub fn encode(&self) -> Vec<u8> {
        let head = serde_json::to_vec(self).expect("a letter has only plain fields");
        [&head[..], b"\n", &self.body].concat()
    }

    /// Undoes [`Letter::encode`].
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { body: bytes[end + 1..].into(), ..serde_json::from_slice(&bytes[..end])? })
    }
}
