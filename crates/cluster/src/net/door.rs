//! The producer's listening socket. A caller costs a place in a short list, and no thread, until it has shown the key.

use super::channel::{Channel, Greeting, is_genuine};
use super::key::Key;
use crate::cannot;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::{HashSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// Beyond this many callers who have not shown the key, the oldest is dropped.
const MAX_WAITING: usize = 256;
const GREETING_LIMIT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);

pub(crate) struct Door {
    listener: TcpListener,
    key: Key,
    waiting: VecDeque<Caller>,
    /// The random numbers of genuine calls, so that a recorded one is of no use.
    answered: HashSet<[u8; 32]>,
    admitted: Vec<Weak<TcpStream>>,
    /// Callers that were turned away.
    pub strangers: u64,
}

struct Caller {
    stream: TcpStream,
    since: Instant,
    greeting: Greeting,
    filled: usize,
}

impl Door {
    /// Without an `address`, listens on all.
    pub fn open(address: Option<Ipv4Addr>, port: u16, key: Key) -> io::Result<Self> {
        let address = SocketAddrV4::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED), port);
        let listener = TcpListener::bind(address).map_err(cannot(format_args!("listen on {address}")))?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            key,
            waiting: VecDeque::new(),
            answered: HashSet::new(),
            admitted: Vec::new(),
            strangers: 0,
        })
    }

    /// Where nodes may find it, loopback last.
    pub fn addresses(&self) -> io::Result<Vec<SocketAddrV4>> {
        let std::net::SocketAddr::V4(bound) = self.listener.local_addr()? else { unreachable!("it was bound to IPv4") };
        if !bound.ip().is_unspecified() {
            return Ok(vec![bound]);
        }
        let mut found: Vec<_> = nix::ifaddrs::getifaddrs()?
            .filter(|interface| interface.flags.contains(nix::net::if_::InterfaceFlags::IFF_RUNNING))
            .filter_map(|interface| Some(SocketAddrV4::new(interface.address?.as_sockaddr_in()?.ip(), bound.port())))
            .collect();
        found.sort_by_key(|address| address.ip().is_loopback());
        Ok(found)
    }

    /// Waits a moment, and gives the callers that have shown the key meanwhile.
    pub fn admit(&mut self) -> Vec<Channel> {
        let waiting = self.waiting.iter().map(|caller| PollFd::new(&caller.stream, PollFlags::IN));
        let mut watched: Vec<_> = waiting.chain([PollFd::new(&self.listener, PollFlags::IN)]).collect();
        let _all_are_tried_anyway = poll(&mut watched, Timespec::try_from(TICK).ok().as_ref());
        for _ in 0..MAX_WAITING / 4 {
            match self.listener.accept().and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream)) {
                Ok(stream) => {
                    let (since, greeting) = (Instant::now(), Greeting::default());
                    self.waiting.push_back(Caller { stream, since, greeting, filled: 0 });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // Out of descriptors, the listener stays readable.
                Err(_) => std::thread::sleep(TICK / 10),
            }
        }
        let mut channels = Vec::new();
        for mut caller in std::mem::take(&mut self.waiting) {
            match caller.listen() {
                Ok(false) => self.waiting.push_back(caller),
                Ok(true) if is_genuine(&self.key, &caller.greeting) && self.answered.insert(caller.greeting[0]) => {
                    channels.extend(self.answer(caller).ok());
                }
                _ => self.strangers += 1,
            }
        }
        self.strangers += self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING)).count() as u64;
        channels
    }

    fn answer(&mut self, caller: Caller) -> io::Result<Channel> {
        caller.stream.set_nonblocking(false)?;
        rustix::net::sockopt::set_socket_keepalive(&caller.stream, true)?;
        let stream = Arc::new(caller.stream);
        self.admitted.retain(|stream| stream.strong_count() > 0);
        self.admitted.push(Arc::downgrade(&stream));
        Channel::answer(stream, &self.key, &caller.greeting)
    }
}

/// Ends every channel, so that no thread stays blocked on a host that has vanished.
impl Drop for Door {
    fn drop(&mut self) {
        for stream in self.admitted.iter().filter_map(Weak::upgrade) {
            let _it_may_have_ended = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Caller {
    /// Whether the greeting is whole.
    fn listen(&mut self) -> io::Result<bool> {
        match self.stream.read(&mut self.greeting.as_flattened_mut()[self.filled..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(bytes) => self.filled += bytes,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) => {}
        }
        if self.since.elapsed() > GREETING_LIMIT {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(self.filled == size_of::<Greeting>())
    }
}

#[cfg(test)]
mod tests {
    use super::super::channel::greeting;
    use super::*;
    use std::io::Write;

    fn door() -> (Door, Key, SocketAddrV4) {
        let key = Key::random();
        let door = Door::open(Some(Ipv4Addr::LOCALHOST), 0, key.clone()).unwrap();
        let address = door.addresses().unwrap()[0];
        (door, key, address)
    }

    #[test]
    fn silent_callers_are_bounded_and_keep_no_node_out() {
        let (mut door, key, address) = door();
        let mut silent = Vec::new();
        for _ in 0..MAX_WAITING + 40 {
            silent.push(TcpStream::connect(address).unwrap());
            assert!(door.admit().is_empty() && door.waiting.len() <= MAX_WAITING);
        }
        assert!(door.strangers >= 40);
        let node = std::thread::spawn(move || Channel::connect(address, &key, GREETING_LIMIT)?.send(&[b"hello"]));
        let mut channel = (0..1000).find_map(|_| door.admit().pop()).unwrap();
        assert_eq!(channel.receive().unwrap(), b"hello");
        node.join().unwrap().unwrap();
    }

    #[test]
    fn another_key_and_a_recorded_call_get_no_answer() {
        let (mut door, key, address) = door();
        let genuine = greeting(&key);
        for (call, answered) in [(genuine, true), (genuine, false), (greeting(&Key::random()), false)] {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(call.as_flattened()).unwrap();
            let before = door.strangers;
            (0..1000).find(|_| !door.admit().is_empty() || door.strangers > before).unwrap();
            let mut answer = Vec::new();
            stream.read_to_end(&mut answer).unwrap();
            assert_eq!(!answer.is_empty(), answered);
        }
    }
}
