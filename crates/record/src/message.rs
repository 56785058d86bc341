//! What the coordinator and its machines say to each other, within this process or between hosts.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use simuboost_memory::{Batch, RestoreKind};
use simuboost_network::Frames;
use simuboost_run::{Cut, Ending, Error, RecordError};
use simuboost_store::{Page, PageIndex, Plane};
use std::io;
use std::sync::Arc;

/// Takes a machine's messages to the coordinator. It may wait for room.
pub type MessageSink = Arc<dyn Fn(Message) + Send + Sync>;

/// A message to or from one machine. [Bulk](Message::is_bulk) messages must stay in order, and so must the others.
#[derive(Serialize, Deserialize)]
pub struct Message {
    pub(crate) machine: usize,
    pub(crate) content: Content,
    #[serde(skip)]
    pub(crate) body: Body,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    /// The body holds frames to or from this network card.
    Frames {
        card: usize,
    },
    Order(Order),
    Report(Report),
    Piece(Piece),
    /// The body continues the output of this serial port.
    Output(SerialLine),
}

/// The large part of a message.
pub(crate) enum Body {
    Bytes(Vec<u8>),
    /// Pages of RAM stay in the tracker's buffers, so that they are not copied again within one process.
    Ram(Batch),
}

/// One of a guest's two serial ports.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum SerialLine {
    /// The command's output, or a disk guest's console.
    Console,
    /// The kernel's console in a guest that runs a command.
    Kernel,
}

/// A machine answers each order once, and carries them out in turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Runs a new guest up to the start of its command, if it has one.
    Boot,
    /// Starts the workload. If that has been waiting for its first checkpoint, it now goes on.
    Begin,
    /// Copies what can be copied ahead of a cut.
    Prepare,
    /// Answered as soon as the guest has stopped and all frames that it has sent are forwarded.
    Stop,
    /// Follows each `Stop`. With an ending the cut is the last, and the guest stays stopped.
    Resume(Option<Ending>),
    /// `Prepare`, `Stop` and `Resume` in one, for a machine that has no others to wait for.
    Cut(Option<Ending>),
    /// Says whether the checkpoint of the last cut is durable. If not, the next one has to hold its changes too.
    Conclude {
        stored: bool,
    },
    /// Stops the guest for good, ahead of its last cut.
    Halt,
    /// Has a restored guest stop its command and write all files to its disk.
    Flush,
    Screenshot,
    /// Asks for the last lines of the kernel's console.
    RecentLines,
    /// Copies files out of the guest, and ends it. Answered with [`Report::Gone`].
    Leave,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Answer(Answer),
    /// The guest has ended by itself. This comes before the answer to any later order.
    Ended(Exit),
    /// The user has left the guest's console.
    Detached,
    Marked(Mark),
    Note(String),
    /// The machine has ended. Only the text of its error travels between hosts.
    Failed(#[serde(serialize_with = "error_to_text", deserialize_with = "error_from_text")] Error),
    /// Follows all of the machine's output.
    Gone,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) enum Answer {
    #[default]
    Done,
    /// Comes unasked, once the machine takes orders.
    Ready(Ready),
    /// There was no `Cut`, because the guest's disk was busy or the guest has just ended.
    Skipped,
    /// A PPM image, or why there is none.
    Screen(Result<Vec<u8>, String>),
    Lines(String),
    /// Why a guest has not done what `Flush` asked for.
    NotFlushed(String),
}

/// What is known of a machine only once its QEMU has started.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ready {
    pub firmware_bytes: u64,
    /// How its RAM is restored, unless it boots.
    pub restore: Option<RestoreKind>,
    /// The line that a restored disk guest's console had begun, which is shown again because it may be a prompt.
    pub prompt: String,
}

/// How a machine or a whole group ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub ending: Ending,
    pub command_status: Option<i32>,
}

/// A bound of the guest's region of interest.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Mark {
    Begin,
    End,
}

/// A part of one machine's checkpoint. They come in the order in which the store takes them.
#[derive(Serialize, Deserialize)]
pub(crate) enum Piece {
    BaseBlocksRead(Vec<PageIndex>),
    /// The body holds these pages.
    Pages(Plane, Vec<PageIndex>),
    /// The body holds these disk blocks as they are after the flush. Some may have come before.
    FlushedBlocks(Vec<PageIndex>),
    /// The body continues this attachment.
    Attachment(String),
    Last(Box<Cut>),
}

impl Message {
    /// The position of its machine in the group.
    pub fn machine(&self) -> usize {
        self.machine
    }

    /// Whether it goes on the connection for large things, which must not hold up frames and cuts.
    pub fn is_bulk(&self) -> bool {
        matches!(self.content, Content::Piece(_) | Content::Output(_) | Content::Report(Report::Gone))
    }

    /// Whether a link that cannot keep up may drop it, as a switch would.
    pub fn is_traffic(&self) -> bool {
        matches!(self.content, Content::Frames { .. })
    }

    /// A line of JSON, and up to about 1 MiB after it.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("a message has only plain fields");
        bytes.push(b'\n');
        match &self.body {
            Body::Bytes(body) => bytes.extend_from_slice(body),
            Body::Ram(batch) => batch.pages().for_each(|(_, page)| bytes.extend_from_slice(page)),
        }
        bytes
    }

    /// Undoes [`Message::encode`].
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { body: Body::Bytes(bytes[end + 1..].into()), ..serde_json::from_slice(&bytes[..end])? })
    }

    pub(crate) fn frames(machine: usize, card: usize, frames: &Frames) -> Self {
        Self { machine, content: Content::Frames { card }, body: Body::Bytes(frames.bytes().into()) }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Body {
    /// The body of any message but one of pages.
    pub(crate) fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Ram(_) => unreachable!("only a piece with pages holds RAM"),
        }
    }

    /// Frames that are malformed are dropped, as a switch would drop them.
    pub(crate) fn into_frames(self) -> Frames {
        Frames::parse(self.into_bytes()).unwrap_or_default()
    }

    pub(crate) fn pages(&self) -> Vec<&Page> {
        match self {
            Self::Bytes(bytes) => bytes.as_chunks().0.iter().collect(),
            Self::Ram(batch) => batch.pages().map(|(_, page)| page).collect(),
        }
    }
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        Self { ending, command_status: None }
    }
}

/// One machine's way to the coordinator.
#[derive(Clone)]
pub(crate) struct Outbox {
    pub machine: usize,
    pub sink: MessageSink,
}

impl Outbox {
    pub(crate) fn send(&self, content: Content, body: Body) {
        (self.sink)(Message { machine: self.machine, content, body });
    }

    pub(crate) fn report(&self, report: Report) {
        self.send(Content::Report(report), Body::default());
    }

    pub(crate) fn answer(&self, answer: Answer) {
        self.report(Report::Answer(answer));
    }

    pub(crate) fn note(&self, text: impl Into<String>) {
        self.report(Report::Note(text.into()));
    }
}

fn error_to_text<S: Serializer>(error: &Error, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(error)
}

fn error_from_text<'de, D: Deserializer<'de>>(from: D) -> Result<Error, D::Error> {
    Ok(RecordError::OnHost(String::deserialize(from)?).into())
}
