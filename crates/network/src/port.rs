//! Connects one network card to the switch, and knows which frames are still on their way to the guest.
//!
//! A frame stays in the port's queue until the card's ring shows that the guest has it, wherever it is meanwhile: in
//! the socket, or inside the emulator. No more frames are written than the ring has buffers, because an emulator
//! that must queue a frame drops it when the machine stops.

use crate::{Frames, lock};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Beyond this, frames for a guest that does not keep up are dropped, as by any switch.
const MAX_QUEUED: usize = 8192;
/// An uplink has no ring, and gets so many frames between two clearings of the queue.
const UPLINK_ROOM: u16 = 256;
const READ_BYTES: usize = 1 << 16;
/// A full ring is looked at again after the first of these, and then ever more seldom.
const WAITS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(10)];

/// A card's receive ring. Its counts wrap around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RingState {
    /// Where the guest has put it; 0 while it has none.
    pub address: u64,
    /// Buffers that the guest has offered.
    pub offered: u16,
    /// Those that have been filled, each with one frame.
    pub filled: u16,
}

/// Looks at the ring.
pub type Ring = Box<dyn FnMut() -> io::Result<RingState> + Send>;

/// A machine's frames since it started or was restored, as of a cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameCounts {
    /// By the guest.
    pub sent: u64,
    /// By the guest.
    pub received: u64,
    /// On their way to it, and so part of the checkpoint.
    pub in_flight: u64,
    /// For their size, for a full queue, or because the guest reset its card.
    pub dropped: u64,
}

impl std::iter::Sum for FrameCounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            sent: sum.sent + part.sent,
            received: sum.received + part.received,
            in_flight: sum.in_flight + part.in_flight,
            dropped: sum.dropped + part.dropped,
        })
    }
}

/// Dropping it ends its threads.
pub struct Port(Arc<Shared>);

/// The locks are taken in the order of the fields.
struct Shared {
    socket: UnixStream,
    forwarder: Mutex<Forwarder>,
    /// `None` for an uplink, whose frames are beyond any checkpoint once they are written.
    ring: Mutex<Option<Ring>>,
    queue: Mutex<ReceiveQueue>,
    arrived: Condvar,
}

struct Forwarder {
    unfinished: Vec<u8>,
    buffer: Box<[u8]>,
    forward: Box<dyn Fn(Frames) + Send>,
}

#[derive(Default)]
struct ReceiveQueue {
    frames: VecDeque<Vec<u8>>,
    /// So many at its front have been written to the socket.
    written: usize,
    /// As it was when the front of the queue was the next frame to reach the guest.
    ring: RingState,
    counts: FrameCounts,
    closed: bool,
}

impl ReceiveQueue {
    fn settle(&mut self, ring: RingState) {
        let received = usize::from(ring.filled.wrapping_sub(self.ring.filled));
        let was_reset = ring.address != self.ring.address || received > self.written;
        let (gone, count) =
            if was_reset { (self.written, &mut self.counts.dropped) } else { (received, &mut self.counts.received) };
        *count += gone as u64;
        self.frames.drain(..gone);
        self.written -= gone;
        self.ring = ring;
    }

    /// The frames that the ring has room for, which count as written from now on.
    fn take_writable(&mut self) -> Frames {
        let room = usize::from(self.ring.offered.wrapping_sub(self.ring.filled));
        let range = self.written..room.clamp(self.written, self.frames.len());
        self.written = range.end;
        self.frames.range(range).map(Vec::as_slice).collect()
    }
}

impl Port {
    /// `forward` gets what the guest sends. It may wait, but the guest then waits too.
    pub fn start(
        socket: UnixStream,
        ring: Option<Ring>,
        forward: impl Fn(Frames) + Send + 'static,
    ) -> io::Result<Self> {
        let forwarder =
            Forwarder { unfinished: Vec::new(), buffer: vec![0; READ_BYTES].into(), forward: Box::new(forward) };
        let forwarder = Mutex::new(forwarder);
        let ring = Mutex::new(ring);
        let queue = Mutex::default();
        let port = Self(Arc::new(Shared { socket, forwarder, ring, queue, arrived: Condvar::new() }));
        type Work = fn(&Shared) -> io::Result<()>;
        for (name, work) in [("frames out", Shared::listen as Work), ("frames in", Shared::feed)] {
            let shared = Arc::clone(&port.0);
            // They fail only with the emulator, whose owner reports that.
            std::thread::Builder::new().name(name.into()).spawn(move || work(&shared))?;
        }
        Ok(port)
    }

    /// Takes frames for the guest. It never waits.
    pub fn deliver(&self, frames: &Frames) {
        let queue = &mut *lock(&self.0.queue);
        for frame in frames.iter() {
            if queue.frames.len() < MAX_QUEUED {
                queue.frames.push_back(frame.into());
            } else {
                queue.counts.dropped += 1;
            }
        }
        self.0.arrived.notify_one();
    }

    /// With the guest stopped: forwards all that it has sent, and removes from the queue all that it has received.
    pub fn settle(&self) -> io::Result<()> {
        while self.0.forward_some()? {}
        self.0.read_ring()
    }

    /// After [`Port::settle`], with the guest still stopped: the frames that have yet to reach it.
    pub fn in_flight(&self) -> (Frames, FrameCounts) {
        let queue = lock(&self.0.queue);
        let counts = FrameCounts { in_flight: queue.frames.len() as u64, ..queue.counts };
        (queue.frames.iter().map(Vec::as_slice).collect(), counts)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        lock(&self.0.queue).closed = true;
        self.0.arrived.notify_one();
        // QEMU may have closed its end already.
        let _ = self.0.socket.shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn listen(&self) -> io::Result<()> {
        loop {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None))?;
            self.forward_some()?;
        }
    }

    /// Whether there was anything to read.
    fn forward_some(&self) -> io::Result<bool> {
        let Forwarder { unfinished, buffer, forward } = &mut *lock(&self.forwarder);
        match rustix::io::retry_on_intr(|| recv(&self.socket, &mut buffer[..], RecvFlags::DONTWAIT)) {
            Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok((length, _)) => unfinished.extend_from_slice(&buffer[..length]),
            Err(Errno::AGAIN) => return Ok(false),
            Err(errno) => return Err(errno.into()),
        }
        let (frames, dropped) = Frames::take(unfinished);
        let mut queue = lock(&self.queue);
        queue.counts.sent += frames.iter().count() as u64 + dropped;
        queue.counts.dropped += dropped;
        drop(queue);
        forward(frames);
        Ok(true)
    }

    fn read_ring(&self) -> io::Result<()> {
        let mut ring = lock(&self.ring);
        let state = ring.as_mut().map(|read_ring| read_ring()).transpose()?;
        let queue = &mut *lock(&self.queue);
        match state {
            Some(state) => queue.settle(state),
            None => {
                queue.frames.drain(..std::mem::take(&mut queue.written));
                queue.ring.offered = UPLINK_ROOM;
            }
        }
        Ok(())
    }

    fn feed(&self) -> io::Result<()> {
        let mut wait = Duration::ZERO;
        loop {
            let idle = |queue: &mut ReceiveQueue| queue.written == queue.frames.len() && !queue.closed;
            let mut queue = self.arrived.wait_while(lock(&self.queue), idle).unwrap_or_else(PoisonError::into_inner);
            if queue.closed {
                return Ok(());
            }
            let frames = queue.take_writable();
            drop(queue);
            if frames.bytes().is_empty() {
                std::thread::sleep(wait);
                wait = (wait * 2).clamp(WAITS[0], WAITS[1]);
                self.read_ring()?;
            } else {
                wait = Duration::ZERO;
                (&self.socket).write_all(frames.bytes())?;
            }
        }
    }
}
