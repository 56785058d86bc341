//! Messages over TCP between two holders of the key.
//!
//! The caller sends a random number and a MAC of it. The other side answers only if that is right, with a random
//! number of its own and a MAC of both. Each direction then has a key from both numbers, and carries messages as a
//! 32-bit length and AES-256-GCM under a counter.

use super::key::{Key, TAG_BYTES, nonce, random};
use ring::aead::{Aad, LessSafeKey};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream};
use std::sync::Arc;
use std::time::Duration;

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const CALL: &str = "simuboost 1 call";
const ANSWER: &str = "simuboost 1 answer";
const TO_PRODUCER: &str = "simuboost 1 stream to the producer";
const TO_NODE: &str = "simuboost 1 stream to a node";

/// A random number and its MAC.
pub(super) type Greeting = [[u8; 32]; 2];

pub(super) fn is_genuine(key: &Key, [number, mac]: &Greeting) -> bool {
    key.derive(CALL, number) == *mac
}

pub(super) fn greeting(key: &Key) -> Greeting {
    let number = random();
    [number, key.derive(CALL, &number).into()]
}

pub(crate) struct Channel {
    stream: Arc<TcpStream>,
    sealing: (LessSafeKey, u64),
    opening: (LessSafeKey, u64),
}

impl Channel {
    /// No step takes longer than `timeout`, now or later.
    pub fn connect(address: SocketAddrV4, key: &Key, timeout: Duration) -> io::Result<Self> {
        let mut stream = TcpStream::connect_timeout(&address.into(), timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let (call, mut answer) = (greeting(key), Greeting::default());
        stream.write_all(call.as_flattened())?;
        stream.read_exact(answer.as_flattened_mut())?;
        let numbers = [call[0], answer[0]];
        if key.derive(ANSWER, numbers.as_flattened()) != answer[1] {
            return Err(io::Error::new(ErrorKind::InvalidData, "the other side does not have the key"));
        }
        Self::new(Arc::new(stream), key, &numbers, [TO_PRODUCER, TO_NODE])
    }

    /// Answers a `call` that is genuine.
    pub(super) fn answer(stream: Arc<TcpStream>, key: &Key, call: &Greeting) -> io::Result<Self> {
        let numbers = [call[0], random()];
        (&*stream).write_all([numbers[1], key.derive(ANSWER, numbers.as_flattened()).into()].as_flattened())?;
        Self::new(stream, key, &numbers, [TO_NODE, TO_PRODUCER])
    }

    fn new(stream: Arc<TcpStream>, key: &Key, numbers: &[[u8; 32]; 2], purposes: [&str; 2]) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let [sealing, opening] = purposes.map(|purpose| (key.cipher(purpose, numbers.as_flattened()), 0));
        Ok(Self { stream, sealing, opening })
    }

    /// This host's address on the network that leads to the other.
    pub fn local_address(&self) -> io::Result<Ipv4Addr> {
        match self.stream.local_addr()? {
            SocketAddr::V4(address) => Ok(*address.ip()),
            SocketAddr::V6(_) => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// How long a step may take from now on.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.stream.set_read_timeout(timeout).and_then(|()| self.stream.set_write_timeout(timeout))
    }

    /// Ends the connection, even while another thread waits on it.
    pub fn closer(&self) -> impl FnOnce() + use<> {
        let stream = Arc::clone(&self.stream);
        move || _ = stream.shutdown(std::net::Shutdown::Both)
    }

    /// Sends the parts as one message.
    pub fn send(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let length = parts.iter().map(|part| part.len()).sum();
        let header = u32::try_from(within_limit(length)?).map_err(io::Error::other)?.to_le_bytes();
        let mut message = Vec::with_capacity(header.len() + length + TAG_BYTES);
        message.extend(header);
        parts.iter().for_each(|part| message.extend_from_slice(part));
        let (cipher, count) = &mut self.sealing;
        let tag = cipher.seal_in_place_separate_tag(nonce(*count), Aad::from(header), &mut message[header.len()..]);
        *count += 1;
        message.extend_from_slice(tag.expect("a message is short enough to seal").as_ref());
        (&*self.stream).write_all(&message)
    }

    pub fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut header = [0; 4];
        (&*self.stream).read_exact(&mut header)?;
        let length = within_limit(u32::from_le_bytes(header) as usize)?;
        let mut message = vec![0; length + TAG_BYTES];
        (&*self.stream).read_exact(&mut message)?;
        let (cipher, count) = &mut self.opening;
        cipher
            .open_in_place(nonce(*count), Aad::from(header), &mut message)
            .map_err(|_| io::Error::new(ErrorKind::InvalidData, "a message was changed on its way"))?;
        *count += 1;
        message.truncate(length);
        Ok(message)
    }

    pub fn send_json(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.send(&[&serde_json::to_vec(value)?])
    }

    pub fn receive_json<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.receive()?)?)
    }
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE_BYTES {
        let problem = format!("a message has {length} bytes, more than the limit of {MAX_MESSAGE_BYTES}");
        return Err(io::Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(length)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use std::net::TcpListener;

    fn sockets() -> [Arc<TcpStream>; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0].map(Arc::new)
    }

    /// A node's end and the producer's.
    pub fn pair() -> (Channel, Channel) {
        let ([near, far], key, numbers) = (sockets(), Key::random(), [random(), random()]);
        let end = |stream, purposes| Channel::new(stream, &key, &numbers, purposes).unwrap();
        (end(near, [TO_PRODUCER, TO_NODE]), end(far, [TO_NODE, TO_PRODUCER]))
    }

    /// Sends a secret, and lets `meddle` change its bytes on their way.
    fn intercepted(meddle: impl FnOnce(&mut Vec<u8>)) -> Channel {
        let (mut node, producer) = pair();
        node.send(&[b"a secret ", b"of the guest"]).unwrap();
        let mut wire = vec![0; 4 + 21 + TAG_BYTES];
        (&*producer.stream).read_exact(&mut wire).unwrap();
        assert!(!wire.windows(6).any(|bytes| bytes == b"secret"));
        meddle(&mut wire);
        (&*node.stream).write_all(&wire).unwrap();
        producer
    }

    #[test]
    fn a_message_is_hidden_and_cannot_be_changed_or_repeated() {
        let mut twice = intercepted(|wire| wire.extend_from_within(..));
        assert_eq!(twice.receive().unwrap(), b"a secret of the guest");
        assert!(twice.receive().is_err());
        for at in 0..4 + 21 + TAG_BYTES {
            assert!(intercepted(|wire| wire[at] ^= 1).receive().is_err(), "byte {at}");
        }
        assert!(intercepted(|wire| wire[..4].fill(0xff)).receive().unwrap_err().to_string().contains("limit"));
    }
}
