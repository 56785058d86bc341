//! The coordinator's end of the connections to a group's hosts.

use super::unpack_bulk;
use crate::lock;
use crate::net::Channel;
use crate::producer::{Stock, json, reply};
use crate::protocol::{Hello, Placement, Request, heartbeat};
use simuboost_engine::{Letter, Post, Replayer, Task};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

/// Beyond this, frames for a host whose link does not keep up are dropped.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// The machines of one job.
pub(crate) struct Share {
    pub job: String,
    tasks: Vec<Task>,
    /// The start of the job that has taken them. A second one would run them twice.
    host: OnceLock<Hello>,
    /// `None` ends the connection.
    outbox: Sender<Option<Vec<u8>>>,
    outgoing: Mutex<Receiver<Option<Vec<u8>>>>,
    queued_bytes: AtomicUsize,
}

impl Share {
    pub fn new(job: String, tasks: Vec<Task>) -> Self {
        let (outbox, outgoing) = channel();
        Self { job, tasks, host: OnceLock::new(), outbox, outgoing: Mutex::new(outgoing), queued_bytes: 0.into() }
    }

    pub fn host(&self) -> Option<&str> {
        self.host.get().map(|hello| hello.name.as_str())
    }

    pub fn machines(&self) -> String {
        self.tasks.iter().map(Task::name).collect::<Vec<_>>().join(", ")
    }

    fn runs(&self, machine: usize) -> bool {
        self.tasks.iter().any(|task| task.machine() == machine)
    }
}

pub(crate) struct Hub {
    pub shares: Vec<Share>,
    pub stock: Stock,
    pub post: Post,
    pub timeout: Duration,
    pub cache_bytes: u64,
    /// The first reason why the group cannot go on.
    pub failure: OnceLock<String>,
}

impl Hub {
    pub fn share_of(&self, machine: usize) -> Option<&Share> {
        self.shares.iter().find(|share| share.runs(machine))
    }

    pub fn send(&self, letter: &Letter) {
        let Some(share) = self.share_of(letter.machine()) else { return };
        if !letter.is_traffic() || share.queued_bytes.load(Relaxed) < MAX_QUEUED_BYTES {
            let bytes = letter.encode();
            share.queued_bytes.fetch_add(bytes.len(), Relaxed);
            let _the_share_keeps_the_other_end = share.outbox.send(Some(bytes));
        }
    }

    /// Tells the hosts that the group has ended.
    pub fn close(&self) {
        self.shares.iter().for_each(|share| _ = share.outbox.send(None));
    }

    pub fn converse(&self, mut channel: Channel) {
        let Ok(hello) = channel.receive_json::<Hello>() else { return };
        let share = self.shares.iter().find(|share| share.job == hello.job);
        let Some(share) = share.filter(|share| share.host.get_or_init(|| hello.clone()).id == hello.id) else {
            let _it_gets_nothing = reply(&mut channel, Err(io::Error::other("these machines have run elsewhere")));
            return;
        };
        let fail = |what: String| {
            self.failure.get_or_init(|| format!("host {}, with {}, {what}", hello.name, share.machines()));
        };
        let lost = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                fail(format!("has been silent for {:?}", self.timeout))
            }
            _ => fail("is gone".into()),
        };
        while let Ok(request) = channel.receive_json() {
            let answer = match request {
                Request::Orders => return self.write(share, &mut channel).unwrap_or_else(lost),
                Request::Letters { bulk } => return self.read(share, &mut channel, bulk).unwrap_or_else(lost),
                Request::Placement => json(Placement {
                    build: Replayer::build(),
                    tasks: share.tasks.clone(),
                    cache_bytes: self.cache_bytes,
                }),
                Request::Refuse(reason) => {
                    fail(format!("is refused: {reason}"));
                    json(())
                }
                other => self.stock.answer(other),
            };
            if reply(&mut channel, answer).is_err() {
                return;
            }
        }
    }

    fn write(&self, share: &Share, channel: &mut Channel) -> io::Result<()> {
        channel.set_timeout(Some(self.timeout))?;
        let outgoing = lock(&share.outgoing);
        loop {
            let bytes = match outgoing.recv_timeout(heartbeat(self.timeout)) {
                Ok(Some(bytes)) => bytes,
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Ok(None) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            share.queued_bytes.fetch_sub(bytes.len(), Relaxed);
            channel.send(&[&bytes])?;
        }
    }

    fn read(&self, share: &Share, channel: &mut Channel, bulk: bool) -> io::Result<()> {
        channel.set_timeout((!bulk).then_some(self.timeout))?;
        loop {
            let letter = match channel.receive()? {
                sign_of_life if sign_of_life.is_empty() => continue,
                bytes if bulk => unpack_bulk(&bytes)?,
                bytes => Letter::decode(&bytes)?,
            };
            if share.runs(letter.machine()) {
                (self.post)(letter);
            }
        }
    }
}
