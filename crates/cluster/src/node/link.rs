//! A node's connections to the producer. A request is repeated until it gets through, so a partition only delays it.

use crate::lock;
use crate::net::{Channel, Key, tree};
use crate::protocol::{ANSWER, Hello, Request, heartbeat};
use crate::supply::{Blob, Origin};
use crate::ticket::Ticket;
use serde::de::DeserializeOwned;
use simuboost_engine::Context;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// A node gives up its allocation when the producer has been out of reach for this long, or its timeout if longer.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// For each of the producer's addresses at first, since most may lead nowhere.
const FIRST_TRY: Duration = Duration::from_secs(2);
/// A frame or two.
const WINDOW_BYTES: u64 = 64 << 10;

pub(crate) struct Link {
    pub key: Key,
    address: SocketAddrV4,
    /// This host's, towards the producer.
    pub interface: Ipv4Addr,
    timeout: Duration,
    pub hello: Hello,
    idle: Mutex<Vec<Channel>>,
    /// Its interrupt ends the node.
    context: Context,
    ended: OnceLock<String>,
    pub failures: AtomicU64,
}

impl Link {
    pub fn connect(ticket: Ticket, hello: Hello, context: Context) -> io::Result<Self> {
        let (Ticket { key, addresses, timeout, .. }, began) = (ticket, Instant::now());
        loop {
            let mut errors = Vec::new();
            for &address in &addresses {
                match Channel::connect(address, &key, FIRST_TRY + began.elapsed() / 4) {
                    Ok(channel) => {
                        let (interface, idle, failures) = (channel.local_address()?, Mutex::default(), 0.into());
                        let ended = OnceLock::new();
                        return Ok(Self { key, address, interface, timeout, hello, idle, context, ended, failures });
                    }
                    Err(error) => errors.push((address, error)),
                }
            }
            let closed = errors.iter().all(|(_, error)| error.kind() == ErrorKind::ConnectionRefused);
            if closed || began.elapsed() > timeout || context.interrupted() {
                let errors: Vec<_> = errors.iter().map(|(address, error)| format!("{address}: {error}")).collect();
                return Err(io::Error::other(format!(
                    "{} cannot reach the submitting host ({}); --address and --port choose where that listens",
                    hello.name,
                    errors.join("; ")
                )));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    pub fn heartbeat(&self) -> Duration {
        heartbeat(self.timeout)
    }

    /// Ends the node.
    pub fn end(&self, why: String) {
        self.ended.get_or_init(|| why);
        self.context.interrupt.store(true, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.context.interrupted()
    }

    pub fn why_it_ended(&self) -> Option<&String> {
        self.ended.get()
    }

    /// Tells the producer that this node is of no use, unless it is ending anyway, and ends it.
    pub fn refuse(&self, error: &io::Error) {
        if self.ask::<()>(&Request::Refuse(error.to_string())).is_ok() {
            self.end(error.to_string());
        }
    }

    pub fn note(&self, text: String) {
        self.context.note(&text);
        let _the_next_request_fails_too = self.ask::<()>(&Request::Note(text));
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
                Ok(reply) => match reply.split_first() {
                    Some((&ANSWER, bytes)) => return Ok(bytes.to_vec()),
                    other => {
                        return Err(io::Error::other(String::from_utf8_lossy(other.map_or(&[], |(_, text)| text))));
                    }
                },
                Err(error) => error,
            };
            self.failures.fetch_add(1, Relaxed);
            lock(&self.idle).clear();
            // A partition swallows packets. A host that refuses them no longer runs the simulation.
            let waited = failing_since.get_or_insert_with(Instant::now).elapsed();
            if error.kind() == ErrorKind::ConnectionRefused || waited > PATIENCE.max(self.timeout) {
                self.end(format!("the simulation at {} is gone: {error}", self.address));
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn try_once(&self, request: &Request, dir: Option<&Path>) -> io::Result<Vec<u8>> {
        let idle = lock(&self.idle).pop();
        let mut channel = idle.map_or_else(|| self.open(), Ok)?;
        channel.send_json(request)?;
        dir.map_or(Ok(()), |dir| tree::send(&mut channel, dir))?;
        let reply = channel.receive()?;
        lock(&self.idle).push(channel);
        Ok(reply)
    }

    /// A connection of its own for what follows `request`. It is not opened again.
    pub fn stream(&self, request: &Request) -> io::Result<Channel> {
        let mut channel = self.open()?;
        channel.send_json(request).map(|()| channel)
    }

    fn open(&self) -> io::Result<Channel> {
        let mut channel = Channel::connect(self.address, &self.key, self.timeout)?;
        channel.send_json(&self.hello).map(|()| channel)
    }
}

impl Origin for Link {
    fn window(&self) -> u64 {
        WINDOW_BYTES
    }

    fn fetch(&self, blob: &Blob, ranges: &[Range<u64>]) -> io::Result<Vec<u8>> {
        self.call(&Request::Read { blob: blob.id, ranges: ranges.to_vec() }, None)
    }
}
