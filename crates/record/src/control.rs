//! Control of a live recording from another process: both ends of its socket.
//!
//! The socket is abstract and named after the run's directory, so the path can have any length and nothing is left
//! behind. Such a socket has no permissions, so each side checks the other's user.

use serde::{Deserialize, Serialize};
use simuboost_run::{RecordError, Result, on};
use simuboost_store::CheckpointId;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

const MAX_REQUEST_BYTES: u64 = 4096;
/// A client that is slower than this must not hold up the next cut.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);

/// What to ask of a recorder. Where that takes a checkpoint, the answer comes once it is durable.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Request {
    /// Changes nothing.
    Status,
    /// Takes a checkpoint now, and more at every interval.
    Start,
    /// Takes a checkpoint now, and then none until further notice. The guest runs on.
    Stop,
    /// Takes a checkpoint now, perhaps with a name.
    Checkpoint(Option<String>),
    /// Takes the last checkpoint.
    End,
    /// Asks for the VGA screen.
    Screenshot,
}

/// Whether a recorder takes checkpoints by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Checkpointing {
    /// Not yet: the region of interest has not begun.
    Waiting,
    /// Yes.
    Started,
    /// No.
    Stopped,
    /// Never again.
    Ended,
}

/// A recorder's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecorderStatus {
    /// Whether it takes checkpoints.
    pub checkpointing: Checkpointing,
    /// The newest durable checkpoint, which is the one that the request took if it took one.
    pub checkpoint: Option<CheckpointId>,
    /// Host time since checkpoint 0.
    pub seconds: f64,
    /// The recorder's process.
    pub pid: u32,
    /// For [`Request::Screenshot`]: a binary PPM image.
    #[serde(skip)]
    pub screen: Vec<u8>,
}

fn address(dir: &Path) -> io::Result<SocketAddr> {
    let metadata = dir.metadata()?;
    SocketAddr::from_abstract_name(format!("simuboost/{}/{}", metadata.dev(), metadata.ino()))
}

fn user_of(stream: &UnixStream) -> io::Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(stream)?.uid.as_raw())
}

/// Sends a request to the process on this host that records into `dir`.
pub fn control(dir: &Path, request: &Request) -> Result<RecorderStatus> {
    let address = address(dir).map_err(on("find", dir))?;
    let mut stream = UnixStream::connect_addr(&address).map_err(|_| RecordError::NotRecording { dir: dir.into() })?;
    let users = [rustix::process::geteuid().as_raw(), dir.metadata().map_err(on("find", dir))?.uid()];
    if !user_of(&stream).is_ok_and(|user| users.contains(&user)) {
        return Err(RecordError::ForeignRecorder { dir: dir.into() }.into());
    }
    let mut answer = Vec::new();
    let exchanged = (stream.write_all(serde_json::json!(request).to_string().as_bytes()))
        .and_then(|()| stream.shutdown(Shutdown::Write))
        .and_then(|()| stream.read_to_end(&mut answer));
    exchanged.map_err(|_| RecordError::NoAnswer { dir: dir.into() })?;
    let (line, screen) = answer.split_at(answer.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    match serde_json::from_slice::<Result<RecorderStatus, String>>(line) {
        // A client that is too slow gets only a part of the screen.
        Ok(Ok(_)) if matches!(request, Request::Screenshot) && !is_whole_image(screen) => {
            Err(RecordError::NoAnswer { dir: dir.into() }.into())
        }
        Ok(Ok(status)) => Ok(RecorderStatus { screen: screen.into(), ..status }),
        Ok(Err(refusal)) => Err(RecordError::RequestRefused(refusal).into()),
        Err(_) => Err(RecordError::NoAnswer { dir: dir.into() }.into()),
    }
}

/// Whether a binary PPM image has all the pixels that its header announces.
fn is_whole_image(image: &[u8]) -> bool {
    let fields: Vec<_> = image.splitn(5, u8::is_ascii_whitespace).collect();
    let number = |field: &[u8]| str::from_utf8(field).ok()?.parse::<usize>().ok();
    let [_, width, height, _, pixels] = fields[..] else { return false };
    number(width).zip(number(height)).is_some_and(|(width, height)| pixels.len() / 3 >= width.saturating_mul(height))
}

/// The recorder's end.
pub(crate) struct ControlSocket(UnixListener);

/// A process that waits for an answer.
pub(crate) struct Client(UnixStream);

impl ControlSocket {
    pub(crate) fn open(dir: &Path) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&address(dir)?)?;
        listener.set_nonblocking(true).map(|()| Self(listener))
    }

    /// A request of this user's or root's, if one is waiting.
    pub(crate) fn next(&self) -> Option<(Request, Client)> {
        let (stream, _) = self.0.accept().ok()?;
        user_of(&stream).ok().filter(|user| [0, rustix::process::geteuid().as_raw()].contains(user))?;
        stream
            .set_read_timeout(Some(CLIENT_TIMEOUT))
            .and_then(|()| stream.set_write_timeout(Some(CLIENT_TIMEOUT)))
            .ok()?;
        match serde_json::from_reader(io::BufReader::new((&stream).take(MAX_REQUEST_BYTES))) {
            Ok(request) => Some((request, Client(stream))),
            Err(error) => {
                Client(stream).answer(&Err(format!("the recorder does not understand the request: {error}")));
                None
            }
        }
    }
}

impl Client {
    pub(crate) fn answer(mut self, answer: &Result<RecorderStatus, String>) {
        let screen = answer.as_ref().map_or(&[][..], |status| &status.screen);
        let line = serde_json::json!(answer).to_string() + "\n";
        // A client that gets no whole answer says so itself.
        let _ = self.0.write_all(&[line.as_bytes(), screen].concat());
    }
}
