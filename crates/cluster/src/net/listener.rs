//! The submitting host's listening socket.
//!
//! Anyone on the network can connect. Until a caller has shown the key, it therefore gets no answer and no thread,
//! only a place in a short list.

use super::channel::{Channel, HANDSHAKE_BYTES, Handshake, HandshakeMessage};
use super::key::Key;
use crate::error::cannot;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::{HashSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// Beyond this many callers who have not shown the key, the oldest is dropped.
const MAX_PENDING: usize = 256;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);

pub(crate) struct Listener {
    socket: TcpListener,
    key: Key,
    pending: VecDeque<Caller>,
    /// The first messages that have been answered, so that a recording of one is of no use.
    answered: HashSet<HandshakeMessage>,
    accepted: Vec<Weak<TcpStream>>,
    /// How many callers did not show the key.
    pub rejected: u64,
}

struct Caller {
    stream: TcpStream,
    since: Instant,
    first_message: HandshakeMessage,
    bytes_read: usize,
}

impl Listener {
    /// Without an `address`, it listens on all.
    pub fn bind(address: Option<Ipv4Addr>, port: u16, key: Key) -> io::Result<Self> {
        let address = SocketAddrV4::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED), port);
        let socket = TcpListener::bind(address).map_err(cannot(format_args!("listen on {address}")))?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, key, pending: VecDeque::new(), answered: HashSet::new(), accepted: Vec::new(), rejected: 0 })
    }

    /// Where nodes may find it, loopback last.
    pub fn addresses(&self) -> io::Result<Vec<SocketAddrV4>> {
        let std::net::SocketAddr::V4(bound) = self.socket.local_addr()? else { unreachable!("it was bound to IPv4") };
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

    /// Runs `handle` on a thread for each connection. It asks `go_on` several times a second, and once that says no,
    /// ends all connections and waits for their threads.
    pub fn serve(mut self, handle: impl Fn(Channel) + Sync, mut go_on: impl FnMut(&Self) -> bool) {
        let handle = &handle;
        std::thread::scope(|scope| {
            while go_on(&self) {
                for channel in self.accept() {
                    let thread = std::thread::Builder::new().name("connection".into());
                    if let Err(error) = thread.spawn_scoped(scope, move || handle(channel)) {
                        tracing::warn!(%error, "no thread for a connection, so its node has to call again");
                    }
                }
            }
            // Otherwise a thread could stay blocked on a host that has vanished.
            for stream in self.accepted.iter().filter_map(Weak::upgrade) {
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
    }

    /// Waits a moment, and gives the callers that have shown the key meanwhile.
    fn accept(&mut self) -> Vec<Channel> {
        let pending = self.pending.iter().map(|caller| PollFd::new(&caller.stream, PollFlags::IN));
        let mut watched: Vec<_> = pending.chain([PollFd::new(&self.socket, PollFlags::IN)]).collect();
        // The result does not matter, because every socket is tried below.
        let _ = poll(&mut watched, Timespec::try_from(TICK).ok().as_ref());
        for _ in 0..MAX_PENDING / 4 {
            match self.socket.accept().and_then(|(stream, _)| Caller::new(stream)) {
                Ok(caller) => self.pending.push_back(caller),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // When this process is out of descriptors, the socket stays readable, and this must not spin.
                Err(_) => std::thread::sleep(TICK / 10),
            }
        }
        let mut channels = Vec::new();
        for mut caller in std::mem::take(&mut self.pending) {
            match caller.read_more() {
                Ok(()) if caller.bytes_read < HANDSHAKE_BYTES => self.pending.push_back(caller),
                read => match read.and_then(|()| self.check_key(&caller.first_message)) {
                    // If the answer cannot be sent, the node calls again.
                    Ok(handshake) => channels.extend(self.answer(caller.stream, handshake).ok()),
                    Err(_) => self.rejected += 1,
                },
            }
        }
        self.rejected += self.pending.drain(..self.pending.len().saturating_sub(MAX_PENDING)).count() as u64;
        channels
    }

    fn check_key(&mut self, first_message: &HandshakeMessage) -> io::Result<Handshake> {
        let mut handshake = Handshake::as_listener(&self.key);
        handshake.read(first_message)?;
        if self.answered.insert(*first_message) { Ok(handshake) } else { Err(ErrorKind::AlreadyExists.into()) }
    }

    fn answer(&mut self, stream: TcpStream, mut handshake: Handshake) -> io::Result<Channel> {
        stream.set_nonblocking(false)?;
        rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
        handshake.write(&stream)?;
        let stream = Arc::new(stream);
        self.accepted.retain(|stream| stream.strong_count() > 0);
        self.accepted.push(Arc::downgrade(&stream));
        handshake.finish(stream)
    }
}

impl Caller {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, since: Instant::now(), first_message: [0; HANDSHAKE_BYTES], bytes_read: 0 })
    }

    /// Reads what has arrived of the first message, without waiting.
    fn read_more(&mut self) -> io::Result<()> {
        match self.stream.read(&mut self.first_message[self.bytes_read..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(bytes) => self.bytes_read += bytes,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) => {}
        }
        if self.since.elapsed() > HANDSHAKE_LIMIT { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    fn listener(key: &Key) -> (Listener, SocketAddrV4) {
        let listener = Listener::bind(Some(Ipv4Addr::LOCALHOST), 0, key.clone()).unwrap();
        let address = listener.addresses().unwrap()[0];
        (listener, address)
    }

    fn first_message(key: &Key) -> HandshakeMessage {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        Handshake::as_caller(key).write(&TcpStream::connect(socket.local_addr().unwrap()).unwrap()).unwrap();
        let mut message = [0; HANDSHAKE_BYTES];
        socket.accept().unwrap().0.read_exact(&mut message).unwrap();
        message
    }

    #[test]
    fn silent_callers_are_bounded_and_keep_no_node_out() {
        let key = Key::random();
        let (mut listener, address) = listener(&key);
        let mut silent = Vec::new();
        for _ in 0..MAX_PENDING + 40 {
            silent.push(TcpStream::connect(address).unwrap());
            assert!(listener.accept().is_empty() && listener.pending.len() <= MAX_PENDING);
        }
        assert!(listener.rejected >= 40);
        let node = std::thread::spawn(move || Channel::connect(address, &key, HANDSHAKE_LIMIT)?.send(b"hello"));
        let mut channel = (0..1000).find_map(|_| listener.accept().pop()).unwrap();
        assert_eq!(channel.receive().unwrap(), b"hello");
        node.join().unwrap().unwrap();
    }

    #[test]
    fn another_key_and_a_recorded_call_get_no_answer() {
        let key = Key::random();
        let (mut listener, address) = listener(&key);
        let genuine = first_message(&key);
        for (call, answered) in [(genuine, true), (genuine, false), (first_message(&Key::random()), false)] {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(&call).unwrap();
            let before = listener.rejected;
            (0..1000).find(|_| !listener.accept().is_empty() || listener.rejected > before).unwrap();
            let mut answer = Vec::new();
            stream.read_to_end(&mut answer).unwrap();
            assert_eq!(!answer.is_empty(), answered);
        }
    }
}
