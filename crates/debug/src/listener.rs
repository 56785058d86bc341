//! The port for gdb. Whoever connects can read all guest memory, so only this user may.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use simuboost_run::{Context, Error, Result, on};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub(super) fn bind(port: u16) -> Result<Self> {
        let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let bound = TcpListener::bind(wanted).and_then(|socket| Ok(Self { address: socket.local_addr()?, socket }));
        bound.map_err(on("listen for gdb on", wanted.to_string()))
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn accept(self, context: &Context) -> Result<TcpStream> {
        while !context.interrupted() {
            if poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&POLL)) != Ok(1) {
                continue;
            }
            let (stream, peer) = self.socket.accept().map_err(on("accept gdb on", self.address.to_string()))?;
            if owner(peer, self.address) == Some(rustix::process::geteuid().as_raw()) {
                // Only speed depends on this.
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            context.note("refused a connection that is not this user's");
        }
        Err(Error::Interrupted)
    }
}

/// The user whose socket is connected from `from` to `to`.
fn owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let listed = |address: SocketAddr| match address {
        SocketAddr::V4(address) => {
            Some(format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port()))
        }
        SocketAddr::V6(_) => None,
    };
    let from = listed(from)?;
    let to = listed(to)?;
    std::fs::read_to_string("/proc/net/tcp").ok()?.lines().find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, remote, ESTABLISHED, _, _, _, user, ..] if local == from && remote == to => user.parse().ok(),
            _ => None,
        }
    })
}
