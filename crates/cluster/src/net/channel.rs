//! Messages over TCP between two holders of the key.
//!
//! The handshake and the encryption are those of the Noise protocol, with the key as its pre-shared key. Noise
//! encrypts at most 64 KiB at a time, so a message is sent as its 32-bit length and then its content in records.

use super::key::Key;
use crate::error::ClusterError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
use snow::{HandshakeState, TransportState};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV4, TcpStream};
use std::sync::Arc;
use std::time::Duration;

/// With `psk0`, the very first message proves that the caller has the key, so a stranger gets no answer.
const NOISE_PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const TAG_BYTES: usize = 16;
const MAX_RECORD_BYTES: usize = 65535 - TAG_BYTES;
const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// Each of the two messages of the handshake is a public key and a tag.
pub(super) const HANDSHAKE_BYTES: usize = 32 + TAG_BYTES;
pub(super) type HandshakeMessage = [u8; HANDSHAKE_BYTES];

/// One side of a handshake in progress.
pub(super) struct Handshake(HandshakeState);

impl Handshake {
    pub fn as_caller(key: &Key) -> Self {
        Self::new(key, |builder| builder.build_initiator())
    }

    pub fn as_listener(key: &Key) -> Self {
        Self::new(key, |builder| builder.build_responder())
    }

    fn new(key: &Key, build: fn(snow::Builder<'_>) -> Result<HandshakeState, snow::Error>) -> Self {
        // ring has the fast cipher, but not the key exchange in the form that Noise needs.
        let resolver = Box::new(FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver)));
        let builder = snow::Builder::with_resolver(NOISE_PROTOCOL.parse().expect("the name is valid"), resolver);
        Self(builder.psk(0, &key.for_connections()).and_then(build).expect("the resolvers have these algorithms"))
    }

    pub fn write(&mut self, mut stream: &TcpStream) -> io::Result<()> {
        let mut message = [0; HANDSHAKE_BYTES];
        self.0.write_message(&[], &mut message).map_err(noise_error)?;
        stream.write_all(&message)
    }

    pub fn read(&mut self, message: &HandshakeMessage) -> io::Result<()> {
        let read = self.0.read_message(message, &mut []);
        read.map(drop).map_err(|_| io::Error::new(ErrorKind::InvalidData, "the other side does not have the key"))
    }

    /// Follows both messages.
    pub fn finish(self, stream: Arc<TcpStream>) -> io::Result<Channel> {
        stream.set_nodelay(true)?;
        Ok(Channel { stream, noise: self.0.into_transport_mode().map_err(noise_error)? })
    }
}

pub(crate) struct Channel {
    stream: Arc<TcpStream>,
    noise: TransportState,
}

impl Channel {
    /// No step takes longer than `timeout`, now or later.
    pub fn connect(address: SocketAddrV4, key: &Key, timeout: Duration) -> io::Result<Self> {
        let mut stream = TcpStream::connect_timeout(&address.into(), timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let mut handshake = Handshake::as_caller(key);
        handshake.write(&stream)?;
        let mut answer = [0; HANDSHAKE_BYTES];
        stream.read_exact(&mut answer)?;
        handshake.read(&answer)?;
        handshake.finish(Arc::new(stream))
    }

    /// This host's address on the network that leads to the other.
    pub fn local_address(&self) -> io::Result<Ipv4Addr> {
        match self.stream.local_addr()? {
            SocketAddr::V4(address) => Ok(*address.ip()),
            SocketAddr::V6(_) => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// Sets how long a step may take from now on.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.stream.set_read_timeout(timeout)?;
        self.stream.set_write_timeout(timeout)
    }

    /// A function that ends the connection, even while another thread waits on it.
    pub fn closer(&self) -> impl Fn() + use<> {
        let stream = Arc::clone(&self.stream);
        move || _ = stream.shutdown(Shutdown::Both)
    }

    pub fn send(&mut self, message: &[u8]) -> io::Result<()> {
        check_length(message.len())?;
        let length = u32::try_from(message.len()).map_err(io::Error::other)?.to_le_bytes();
        let mut wire = Vec::new();
        for record in std::iter::once(&length[..]).chain(message.chunks(MAX_RECORD_BYTES)) {
            let start = wire.len();
            wire.resize(start + record.len() + TAG_BYTES, 0);
            self.noise.write_message(record, &mut wire[start..]).map_err(noise_error)?;
        }
        (&*self.stream).write_all(&wire)
    }

    pub fn receive(&mut self) -> io::Result<Vec<u8>> {
        let length = self.receive_records(size_of::<u32>())?;
        let length = u32::from_le_bytes(length.try_into().expect("four bytes were read")) as usize;
        check_length(length)?;
        self.receive_records(length)
    }

    fn receive_records(&mut self, length: usize) -> io::Result<Vec<u8>> {
        // With room for a tag at its end, each record is decrypted without another copy.
        let mut content = vec![0; length + TAG_BYTES];
        let mut buffer = vec![0; length.min(MAX_RECORD_BYTES) + TAG_BYTES];
        for start in (0..length).step_by(MAX_RECORD_BYTES) {
            let record = &mut buffer[..(length - start).min(MAX_RECORD_BYTES) + TAG_BYTES];
            (&*self.stream).read_exact(record)?;
            self.noise.read_message(record, &mut content[start..]).map_err(noise_error)?;
        }
        content.truncate(length);
        Ok(content)
    }

    pub fn send_json(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.send(&serde_json::to_vec(value)?)
    }

    pub fn receive_json<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.receive()?)?)
    }
}

fn check_length(bytes: usize) -> Result<(), ClusterError> {
    let limit = MAX_MESSAGE_BYTES;
    if bytes > limit { Err(ClusterError::MessageTooLong { bytes, limit }) } else { Ok(()) }
}

fn noise_error(error: snow::Error) -> io::Error {
    match error {
        snow::Error::Decrypt => io::Error::new(ErrorKind::InvalidData, "a message was changed on its way"),
        other => io::Error::other(other.to_string()),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const SECRET: &[u8] = b"a secret of the guest";
    const WIRE_BYTES: usize = 4 + TAG_BYTES + SECRET.len() + TAG_BYTES;

    /// A node's end and the producer's.
    pub fn pair() -> (Channel, Channel) {
        let key = Key::random();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let SocketAddr::V4(address) = listener.local_addr().unwrap() else { unreachable!() };
        let mut handshake = Handshake::as_listener(&key);
        let node = std::thread::spawn(move || Channel::connect(address, &key, Duration::from_secs(60)).unwrap());
        let (mut stream, _) = listener.accept().unwrap();
        let mut call = [0; HANDSHAKE_BYTES];
        stream.read_exact(&mut call).unwrap();
        handshake.read(&call).unwrap();
        handshake.write(&stream).unwrap();
        (node.join().unwrap(), handshake.finish(Arc::new(stream)).unwrap())
    }

    /// Sends a secret, and lets `change` alter its bytes on their way.
    fn intercepted(change: impl FnOnce(&mut Vec<u8>)) -> Channel {
        let (mut node, producer) = pair();
        node.send(SECRET).unwrap();
        let mut wire = vec![0; WIRE_BYTES];
        (&*producer.stream).read_exact(&mut wire).unwrap();
        assert!(!wire.windows(6).any(|bytes| bytes == b"secret"));
        change(&mut wire);
        (&*node.stream).write_all(&wire).unwrap();
        producer
    }

    #[test]
    fn a_message_is_hidden_and_cannot_be_changed_or_repeated() {
        let mut twice = intercepted(|wire| wire.extend_from_within(..));
        assert_eq!(twice.receive().unwrap(), SECRET);
        assert!(twice.receive().is_err());
        for at in 0..WIRE_BYTES {
            let error = intercepted(|wire| wire[at] ^= 1).receive().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData, "byte {at}");
        }
    }

    #[test]
    fn messages_of_every_length_up_to_the_limit_arrive() {
        let (mut node, mut producer) = pair();
        for length in [0, 1, MAX_RECORD_BYTES, MAX_RECORD_BYTES + 1, 2 * MAX_RECORD_BYTES, MAX_MESSAGE_BYTES] {
            let message: Vec<_> = (0..=250).cycle().take(length).collect();
            std::thread::scope(|scope| {
                scope.spawn(|| node.send(&message).unwrap());
                assert!(producer.receive().unwrap() == message, "{length} bytes");
            });
        }
        assert!(node.send(&vec![0; MAX_MESSAGE_BYTES + 1]).unwrap_err().to_string().contains("limit"));
    }
}
