//! The packets of gdb's remote protocol, as spoken both to QEMU's stub and to gdb.

use rustix::event::{PollFd, PollFlags, poll};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// Sixteen times the size that either side is offered.
const MAX_PACKET_BYTES: usize = 1 << 16;
const INTERRUPT: u8 = 3;

/// What the other side sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Packet {
    /// What stood between `$` and `#`, still escaped.
    Data(Vec<u8>),
    /// Ctrl-C.
    Interrupt,
}

/// One end of a connection. The stream is reliable, so acknowledgements are sent but never waited for.
pub struct GdbLink<S> {
    stream: S,
    pending: Vec<u8>,
}

fn checksum(data: &[u8]) -> String {
    format!("#{:02x}", data.iter().fold(0_u8, |sum, &byte| sum.wrapping_add(byte)))
}

impl<S: Read + Write + AsFd> GdbLink<S> {
    /// Exchanges packets over `stream`.
    pub fn new(stream: S) -> Self {
        Self { stream, pending: Vec::new() }
    }

    /// Sends data that is already escaped.
    pub fn send(&mut self, data: &[u8]) -> io::Result<()> {
        self.stream.write_all(&[b"$", data, checksum(data).as_bytes()].concat())
    }

    /// Asks a running target to stop.
    pub fn interrupt(&mut self) -> io::Result<()> {
        self.stream.write_all(&[INTERRUPT])
    }

    /// The next packet, if one comes in time. The end of the stream is an error.
    pub fn receive(&mut self, timeout: Duration) -> io::Result<Option<Packet>> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(packet) = self.parse()? {
                return Ok(Some(packet));
            }
            let left = deadline.saturating_duration_since(Instant::now()).try_into().ok();
            if matches!(poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], left.as_ref()), Ok(0) | Err(_)) {
                return Ok(None);
            }
            let mut buffer = [0; 4096];
            match self.stream.read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => self.pending.extend(&buffer[..length]),
            }
        }
    }

    fn parse(&mut self) -> io::Result<Option<Packet>> {
        let start = self.pending.iter().position(|&byte| byte == b'$' || byte == INTERRUPT);
        self.pending.drain(..start.unwrap_or(self.pending.len()));
        if self.pending.first() == Some(&INTERRUPT) {
            self.pending.remove(0);
            return Ok(Some(Packet::Interrupt));
        }
        let end = self.pending.iter().position(|&byte| byte == b'#').filter(|end| end + 3 <= self.pending.len());
        let Some(end) = end else {
            let fits = self.pending.len() <= MAX_PACKET_BYTES;
            return if fits { Ok(None) } else { Err(io::Error::other("a packet is longer than 64 KiB")) };
        };
        let packet: Vec<u8> = self.pending.drain(..end + 3).collect();
        if !packet[end..].eq_ignore_ascii_case(checksum(&packet[1..end]).as_bytes()) {
            return Err(io::Error::other("a packet has a wrong checksum"));
        }
        self.stream.write_all(b"+")?;
        Ok(Some(Packet::Data(packet[1..end].to_vec())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    #[test]
    fn packets_are_found_in_any_split_and_bad_ones_are_refused() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let mut link = GdbLink::new(ours);
        let mut found = Vec::new();
        for byte in b"+$g#67\x03-$#00" {
            theirs.write_all(&[*byte]).unwrap();
            found.extend(link.receive(Duration::ZERO).unwrap());
        }
        assert_eq!(found, [Packet::Data(b"g".into()), Packet::Interrupt, Packet::Data(Vec::new())]);
        theirs.write_all(b"$g#00").unwrap();
        assert!(link.receive(Duration::ZERO).unwrap_err().to_string().contains("checksum"));
        theirs.write_all(&[b'$'; MAX_PACKET_BYTES + 1]).unwrap();
        assert!(link.receive(Duration::from_secs(5)).unwrap_err().to_string().contains("64 KiB"));
    }
}
