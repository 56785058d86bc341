//! A node's connections to the producer. A request is repeated until it gets through, so an outage only delays it.

use crate::error::ClusterError;
use crate::fetch::{Blob, Origin};
use crate::key_file::KeyFile;
use crate::net::{Channel, Key, files};
use crate::protocol::{Hello, Reply, Request, heartbeat, receive_reply};
use crate::threads::lock;
use serde::de::DeserializeOwned;
use simuboost_engine::Context;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// A node gives up its allocation when the producer has been out of reach for this long, or its timeout if longer.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Each of the producer's addresses gets only this long at first, because most may lead nowhere.
const FIRST_TRY: Duration = Duration::from_secs(2);
/// A fetch brings this much, which is a compressed frame of a pack or two.
const WINDOW_BYTES: u64 = 64 << 10;

pub(super) struct Client {
    pub key: Key,
    address: SocketAddrV4,
    /// This host's address on the network that leads to the producer.
    pub interface: Ipv4Addr,
    timeout: Duration,
    pub hello: Hello,
    idle: Mutex<Vec<Channel>>,
    /// Its interrupt ends the node.
    context: Context,
    why_it_ended: OnceLock<String>,
    /// How many requests had to be repeated.
    pub failures: AtomicU64,
}

impl Client {
    pub fn connect(key_file: KeyFile, hello: Hello, context: Context) -> io::Result<Self> {
        let KeyFile { key, addresses, timeout, .. } = key_file;
        let began = Instant::now();
        loop {
            let mut errors = Vec::new();
            for &address in &addresses {
                match Channel::connect(address, &key, FIRST_TRY + began.elapsed() / 4) {
                    Ok(channel) => {
                        tracing::info!(%address, node = hello.name, job = hello.job, "reached the submitting host");
                        return Ok(Self {
                            key,
                            address,
                            interface: channel.local_address()?,
                            timeout,
                            hello,
                            idle: Mutex::default(),
                            context,
                            why_it_ended: OnceLock::new(),
                            failures: 0.into(),
                        });
                    }
                    Err(error) => errors.push((address, error)),
                }
            }
            let nobody_listens = errors.iter().all(|(_, error)| error.kind() == ErrorKind::ConnectionRefused);
            if nobody_listens || began.elapsed() > timeout || context.interrupted() {
                let attempts: Vec<_> = errors.iter().map(|(address, error)| format!("{address}: {error}")).collect();
                return Err(ClusterError::Unreachable { node: hello.name, attempts: attempts.join("; ") }.into());
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// Does `work`, and meanwhile calls `beat` on another thread often enough for the producer to know it is alive.
    pub fn with_heartbeat<T>(&self, beat: impl Fn() + Send, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            // Dropping the sender ends the thread.
            let (_sender, ended) = channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(heartbeat(self.timeout)) == Err(RecvTimeoutError::Timeout) {
                    beat();
                }
            });
            work()
        })
    }

    /// Ends the node.
    pub fn end(&self, why: String) {
        self.why_it_ended.get_or_init(|| why);
        self.context.interrupt.store(true, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.context.interrupted()
    }

    pub fn why_it_ended(&self) -> Option<io::Error> {
        self.why_it_ended.get().cloned().map(io::Error::other)
    }

    /// Tells the producer that this node is of no use, unless it is ending anyway, and ends it.
    pub fn refuse(&self, error: &io::Error) {
        if self.ask::<()>(&Request::Refuse(error.to_string())).is_ok() {
            self.end(error.to_string());
        }
    }

    /// Writes a note to the job's log, and shows it to the user.
    pub fn note(&self, text: String) {
        self.context.note(&text);
        // If the producer is out of reach, the next request fails too, and that is reported.
        let _ = self.ask::<()>(&Request::Note(text));
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.call(request, None)?)?)
    }

    /// Sends the request, and then the files in `dir`.
    pub fn call(&self, request: &Request, dir: Option<&Path>) -> io::Result<Vec<u8>> {
        let mut failing_since = None;
        loop {
            if self.has_ended() {
                return Err(io::Error::other("interrupted"));
            }
            let error = match self.try_once(request, dir) {
                Ok(reply) => return reply,
                Err(error) => error,
            };
            tracing::debug!(%error, "repeating a request to the submitting host");
            self.failures.fetch_add(1, Relaxed);
            lock(&self.idle).clear();
            // In a network outage packets vanish. A host that refuses them no longer runs the simulation.
            let waited = failing_since.get_or_insert_with(Instant::now).elapsed();
            if error.kind() == ErrorKind::ConnectionRefused || waited > PATIENCE.max(self.timeout) {
                self.end(format!("the simulation at {} is gone: {error}", self.address));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn try_once(&self, request: &Request, dir: Option<&Path>) -> io::Result<Reply> {
        let idle = lock(&self.idle).pop();
        let mut channel = idle.map_or_else(|| self.open(), Ok)?;
        channel.send_json(request)?;
        dir.map_or(Ok(()), |dir| files::send(&mut channel, dir))?;
        let reply = receive_reply(&mut channel)?;
        lock(&self.idle).push(channel);
        Ok(reply)
    }

    /// Opens a connection for the messages that follow `request`. If it breaks, it is not opened again.
    pub fn stream(&self, request: &Request) -> io::Result<Channel> {
        let mut channel = self.open()?;
        channel.send_json(request).map(|()| channel)
    }

    fn open(&self) -> io::Result<Channel> {
        let mut channel = Channel::connect(self.address, &self.key, self.timeout)?;
        channel.send_json(&self.hello).map(|()| channel)
    }
}

impl Origin for Client {
    fn window(&self) -> u64 {
        WINDOW_BYTES
    }

    fn fetch(&self, blob: &Blob, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
        self.call(&Request::Read { blob: blob.id, ranges: ranges.to_vec() }, None)
    }
}
