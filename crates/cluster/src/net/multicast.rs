//! The sockets of the push. Both pass many datagrams in one system call, without which a gigabit is out of reach.

use super::datagram::{Codec, OVERHEAD, Piece};
use super::key::Key;
use crate::fetch::BlobId;
use nix::sys::socket::sockopt::{UdpGroSegment, UdpGsoSegment};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

/// The size of the IPv4 and UDP headers.
const HEADER_BYTES: usize = 28;
/// The largest batch that the kernel splits into datagrams.
const MAX_BATCH_BYTES: usize = 65535 - HEADER_BYTES;
const MAX_BATCH_DATAGRAMS: usize = 64;
const JUMBO_MTU: u32 = 9000;
const RECEIVE_TIMEOUT: Duration = Duration::from_millis(20);

pub(crate) struct Sender {
    socket: UdpSocket,
    codec: Codec,
    pub mtu: u32,
    /// Whether the kernel splits a batch into datagrams.
    segmenting: bool,
    /// How many datagrams have been sent, which is also the number of the next.
    pub datagrams: u64,
    pub bytes: u64,
}

impl Sender {
    /// Sends through the interface with this address, never beyond its network, and in packets that it takes whole.
    pub fn new(interface: Ipv4Addr, group: SocketAddrV4, mtu: Option<u32>, key: &Key) -> io::Result<Self> {
        let socket = UdpSocket::bind((interface, 0))?;
        sockopt::set_ip_multicast_if(&socket, &interface)?;
        socket.set_multicast_ttl_v4(1)?;
        socket.connect(group)?;
        let mtu = sockopt::ip_mtu(&socket)?.min(mtu.unwrap_or(JUMBO_MTU));
        if mtu as usize <= HEADER_BYTES + OVERHEAD {
            return Err(io::Error::other(format!("an MTU of {mtu} leaves no room for data")));
        }
        let mut sender = Self { socket, codec: Codec::new(key), mtu, segmenting: false, datagrams: 0, bytes: 0 };
        let size = i32::try_from(sender.datagram_bytes()).map_err(io::Error::other)?;
        sender.segmenting = setsockopt(&sender.socket, UdpGsoSegment, &size).is_ok();
        Ok(sender)
    }

    fn datagram_bytes(&self) -> usize {
        self.mtu as usize - HEADER_BYTES
    }

    /// The most that one [`Sender::send`] takes.
    pub fn batch_bytes(&self) -> usize {
        (MAX_BATCH_BYTES / self.datagram_bytes()).min(MAX_BATCH_DATAGRAMS) * (self.datagram_bytes() - OVERHEAD)
    }

    /// Sends a datagram of full size with no data. A node that it reaches can receive the others too.
    pub fn beacon(&mut self) -> io::Result<()> {
        self.send(BlobId::BEACON, 0, &vec![0; self.datagram_bytes() - OVERHEAD])
    }

    pub fn send(&mut self, blob: BlobId, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let payload = self.datagram_bytes() - OVERHEAD;
        let mut batch = Vec::with_capacity(MAX_BATCH_BYTES);
        for (offset, bytes) in (offset..).step_by(payload).zip(bytes.chunks(payload)) {
            let offset = u32::try_from(offset).map_err(io::Error::other)?;
            self.codec.seal(self.datagrams, &Piece { blob, offset, bytes }, &mut batch);
            self.datagrams += 1;
        }
        self.bytes += batch.len() as u64;
        if self.segmenting {
            match self.transmit(&batch) {
                // An interface that computes no checksums cannot take batches.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => {
                    setsockopt(&self.socket, UdpGsoSegment, &0)?;
                    self.segmenting = false;
                }
                sent => return sent,
            }
        }
        batch.chunks(self.datagram_bytes()).try_for_each(|datagram| self.transmit(datagram))
    }

    /// What a full queue or a filter of this host drops is lost like any other datagram.
    fn transmit(&self, bytes: &[u8]) -> io::Result<()> {
        match rustix::io::retry_on_intr(|| rustix::io::write(&self.socket, bytes)) {
            Ok(_) | Err(Errno::NOBUFS | Errno::PERM) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

pub(crate) struct Receiver {
    socket: UdpSocket,
    codec: Codec,
    batch: Vec<u8>,
    /// The socket buffer that the kernel granted.
    pub buffer_bytes: u64,
}

impl Receiver {
    /// Joins the group on the interface with this address. Other jobs on this host may do the same.
    pub fn join(interface: Ipv4Addr, group: SocketAddrV4, buffer_bytes: u64, key: &Key) -> io::Result<Self> {
        let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &group)?;
        let wanted = crate::to_usize(buffer_bytes.min(1 << 29));
        sockopt::set_socket_recv_buffer_size_force(&socket, wanted)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, wanted))?;
        // Before Linux 5.0 this fails, and datagrams come one by one.
        let _ = setsockopt(&socket, UdpGroSegment, &true);
        let socket = UdpSocket::from(socket);
        socket.join_multicast_v4(group.ip(), &interface)?;
        socket.set_read_timeout(Some(RECEIVE_TIMEOUT))?;
        // Linux reports twice the size, to cover its own bookkeeping.
        let buffer_bytes = sockopt::socket_recv_buffer_size(&socket)? as u64 / 2;
        Ok(Self { socket, codec: Codec::new(key), batch: vec![0; 1 << 16], buffer_bytes })
    }

    /// Waits a moment for datagrams, and gives each to `take` with its number, or `None` if it is foreign.
    pub fn receive(&mut self, mut take: impl FnMut(Option<(u64, Piece<'_>)>)) -> io::Result<()> {
        let mut control = nix::cmsg_space!(i32);
        let mut buffers = [IoSliceMut::new(&mut self.batch)];
        let message = match recvmsg::<()>(self.socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())
        {
            Err(nix::Error::EAGAIN | nix::Error::EINTR) => return Ok(()),
            message => message?,
        };
        let segment = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::UdpGroSegments(bytes) => usize::try_from(bytes).ok(),
            _ => None,
        });
        let bytes = message.bytes;
        for datagram in self.batch[..bytes].chunks_mut(segment.unwrap_or(bytes).max(1)) {
            take(self.codec.open(datagram));
        }
        Ok(())
    }
}
