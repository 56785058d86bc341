//! A QMP client that can send several commands at once, since each round trip lengthens a pause.

use crate::{Error, failed};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// Far longer than any command takes, even while the guest waits for the store.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// What QEMU sends.
#[derive(Debug)]
pub enum Message {
    /// The result of the oldest unanswered command.
    Reply(Value),
    /// The whole event object.
    Event(Value),
}

/// What a guest did to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// It switched the machine off, or its replay log ended.
    PowerOff,
    /// It asked for a reboot, or triple-faulted.
    Reset,
    /// It signalled a panic to a `pvpanic` device.
    Panic,
}

/// The monitor connection.
pub struct Qmp {
    socket: BufReader<UnixStream>,
    line: Vec<u8>,
    events: VecDeque<Value>,
    pub(crate) shutdown: Option<Shutdown>,
}

impl Qmp {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self { socket: BufReader::new(socket), line: Vec::new(), events: VecDeque::new(), shutdown: None }
    }

    /// Why the machine shut down, if the messages read so far say that it did. It is then paused for good.
    pub fn shutdown(&self) -> Option<Shutdown> {
        self.shutdown
    }

    /// Sends commands without waiting. Each needs one [`Qmp::reply`], in order.
    pub fn send(&mut self, commands: &[(&str, Value)]) -> Result<(), Error> {
        let text: String =
            commands.iter().map(|(name, args)| json!({"execute": name, "arguments": args}).to_string()).collect();
        self.socket.get_ref().write_all(text.as_bytes()).map_err(|_| Error::Gone)
    }

    /// Waits for the next reply, and keeps the events before it for [`Qmp::poll`].
    pub fn reply(&mut self) -> Result<Value, Error> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        loop {
            match self.read(deadline.saturating_duration_since(Instant::now()))? {
                Some(Message::Reply(value)) => return Ok(value),
                Some(Message::Event(event)) => self.events.push_back(event),
                None if Instant::now() >= deadline => return Err(Error::Silent(REPLY_TIMEOUT.as_secs())),
                None => {}
            }
        }
    }

    /// Sends commands together and returns their replies.
    pub fn call<const N: usize>(&mut self, commands: [(&str, Value); N]) -> Result<[Value; N], Error> {
        self.send(&commands)?;
        let mut replies = [const { Value::Null }; N];
        for reply in &mut replies {
            *reply = self.reply()?;
        }
        Ok(replies)
    }

    /// For a monitor whose events nobody reads.
    pub(crate) fn forget_events(&mut self) {
        self.events.clear();
    }

    /// With no command unanswered: drops events up to the first that is `wanted`, and returns that.
    pub(crate) fn event(&mut self, wanted: impl Fn(&Value) -> bool) -> Result<Value, Error> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match self.poll(left)? {
                Some(Message::Event(event)) if wanted(&event) => return Ok(event),
                _ => {}
            }
        }
        Err(Error::Silent(REPLY_TIMEOUT.as_secs()))
    }

    /// The next message, if one comes in time.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Message>, Error> {
        match self.events.pop_front() {
            Some(event) => Ok(Some(Message::Event(event))),
            None => self.read(timeout),
        }
    }

    fn read(&mut self, timeout: Duration) -> Result<Option<Message>, Error> {
        if self.socket.buffer().is_empty() {
            // A socket's own timeout is rounded up to scheduler ticks, which would shift every cut.
            use rustix::event::{PollFd, PollFlags, poll};
            let timeout = timeout.try_into().ok();
            match poll(&mut [PollFd::new(self.socket.get_ref(), PollFlags::IN)], timeout.as_ref()) {
                Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(None),
                result => result.map_err(failed("wait for QEMU"))?,
            };
        }
        self.line.clear();
        match self.socket.read_until(b'\n', &mut self.line) {
            Ok(0) => return Err(Error::Gone),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Err(Error::Gone),
            result => result.map_err(failed("read from QEMU"))?,
        };
        let mut message: Value = serde_json::from_slice(&self.line).map_err(|_| Error::Gone)?;
        if let Some(error) = message.get("error") {
            return Err(Error::Command(error["desc"].as_str().unwrap_or_default().to_owned()));
        }
        if message["event"] == "SHUTDOWN" && self.shutdown.is_none() {
            self.shutdown = Some(match message["data"]["reason"].as_str() {
                Some("guest-shutdown") => Shutdown::PowerOff,
                Some("guest-reset") => Shutdown::Reset,
                Some("guest-panic") => Shutdown::Panic,
                _ => return Err(Error::Gone),
            });
        }
        Ok(Some(match message.get_mut("return") {
            Some(value) => Message::Reply(value.take()),
            None => Message::Event(message),
        }))
    }
}
