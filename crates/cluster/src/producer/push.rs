//! Sends each pack once to all nodes, in the order of the checkpoints and not much ahead of the workers.

use super::Hub;
use super::roll::NodeId;
use crate::net::{Key, Sender, TokenBucket, random};
use crate::protocol::MAX_READ;
use crate::supply::{BLOCK_BYTES, Blob, BlobId};
use crate::{MulticastOptions, cannot, lock};
use simuboost_engine::Context;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::{Bound, RangeInclusive};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// What may be pushed before a worker needs it, and the largest base image that is pushed, as a share of a cache.
const SHARE_OF_CACHE: u64 = 4;
/// The last intervals are handed out longest first, so an earlier one may still come from this many rounds back.
const ROUNDS_OUT_OF_ORDER: u32 = 3;
/// A node that takes in nothing for this long is not waited for until it is heard from again.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Push {
    pub group: SocketAddrV4,
    options: MulticastOptions,
    key: Key,
    /// On the interface through which the first node called.
    sender: Mutex<Option<Sender>>,
    /// For each node, the first datagram that might not fit in its socket buffer.
    limits: Mutex<HashMap<NodeId, u64>>,
}

impl Push {
    pub fn new(options: &MulticastOptions, port: u16, key: &Key) -> Self {
        let [a, b, c] = random();
        // Switches tell groups apart by their last 23 bits, and flood those that look like 224.0.0.x.
        let group = options.group.unwrap_or(Ipv4Addr::new(239, 192 + a % 4, b.max(1), c));
        Self {
            group: SocketAddrV4::new(group, port),
            options: options.clone(),
            key: key.clone(),
            sender: Mutex::default(),
            limits: Mutex::default(),
        }
    }

    pub fn beacon(&self, interface: Ipv4Addr, context: &Context) -> io::Result<()> {
        let mut sender = lock(&self.sender);
        let sender = match &mut *sender {
            Some(sender) => sender,
            none => {
                let new = Sender::new(interface, self.group, self.options.mtu, &self.key);
                let new = new.map_err(cannot(format_args!("send to {} from {interface}", self.group)))?;
                if let Some(wanted) = self.options.mtu.filter(|&wanted| wanted > new.mtu) {
                    context.note(format!(
                        "using an MTU of {} rather than {wanted}, which {interface} cannot send",
                        new.mtu
                    ));
                }
                none.insert(new)
            }
        };
        sender.beacon()
    }

    pub fn heard(&self, node: NodeId, through: u64, room: u64) {
        if let Some((_, mtu)) = self.figures() {
            lock(&self.limits).insert(node, through.saturating_add(room / u64::from(mtu)));
        }
    }

    /// What a busy node's socket drops, that node would have to pull, so waiting for it is cheaper.
    fn await_room(&self) {
        let (sent, began) = (self.datagrams(), Instant::now());
        while lock(&self.limits).values().any(|&limit| limit < sent) {
            if began.elapsed() > PATIENCE {
                lock(&self.limits).retain(|_, limit| *limit >= sent);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The bytes of all datagrams, and the MTU.
    pub fn figures(&self) -> Option<(u64, u32)> {
        lock(&self.sender).as_ref().map(|sender| (sender.bytes, sender.mtu))
    }

    fn datagrams(&self) -> u64 {
        lock(&self.sender).as_ref().map_or(0, |sender| sender.datagrams)
    }

    /// Returns when the simulation ends.
    pub fn run(&self, hub: &Hub, checkpoints: &RangeInclusive<u32>, workers: u32) {
        let bucket = TokenBucket::new(self.options.rate, self.options.burst, Instant::now());
        if let Err(error) = (Pusher { push: self, hub, bucket }).run(checkpoints, workers) {
            hub.context.note(format!("multicast has failed, so the nodes pull the rest: {error}"));
        }
        hub.board.pushed(u32::MAX, self.datagrams());
    }
}

struct Pusher<'a> {
    push: &'a Push,
    hub: &'a Hub,
    bucket: TokenBucket,
}

impl Pusher<'_> {
    fn run(&mut self, checkpoints: &RangeInclusive<u32>, workers: u32) -> io::Result<()> {
        let Hub { board, stock, options, .. } = self.hub;
        let budget = options.cache_bytes / SHARE_OF_CACHE;
        let (mut next, mut rest, mut begun) = (*checkpoints.start(), false, false);
        // What only earlier checkpoints wrote is mostly outdated, so nodes pull the part that they need.
        let packs_before = |checkpoint: u32| stock.last_pack(checkpoint.checked_sub(1)?).flatten();
        let mut last_pack = packs_before(next);
        let mut ahead = VecDeque::<(u32, u64)>::new();
        while !self.hub.ending() && checkpoints.contains(&next) {
            let demand = board.demand(std::mem::replace(&mut rest, true));
            let Some(demand) = demand else { continue };
            if !std::mem::replace(&mut begun, true) {
                self.inputs(budget)?;
            }
            let oldest = demand.oldest.unwrap_or(0).saturating_sub(ROUNDS_OUT_OF_ORDER * workers);
            if oldest > next {
                (next, last_pack) = (oldest, packs_before(oldest).max(last_pack));
            }
            ahead.retain(|&(checkpoint, _)| checkpoint > demand.newest);
            let (needed, written) = (next <= demand.newest && demand.oldest.is_some(), stock.last_pack(next));
            if !needed && (written.is_none() || ahead.iter().map(|(_, bytes)| bytes).sum::<u64>() >= budget) {
                continue;
            }
            if let Some(last) = written.flatten().filter(|&last| Some(last) > last_pack) {
                stock.cover(next, None)?;
                let after = last_pack.replace(last).map_or(Bound::Unbounded, Bound::Excluded);
                let packs = lock(&stock.catalog).packs((after, Bound::Included(last)));
                ahead.push_back((next, packs.iter().map(|(_, bytes)| bytes.next_multiple_of(BLOCK_BYTES)).sum()));
                packs.iter().try_for_each(|(blob, bytes)| self.file(blob, *bytes))?;
            }
            board.pushed(next, self.push.datagrams());
            (next, rest) = (next.saturating_add(1), false);
        }
        Ok(())
    }

    /// Every node needs the kernel and initrd, and much of a small base image.
    fn inputs(&mut self, budget: u64) -> io::Result<()> {
        let stock = &self.hub.stock;
        let boot_files = lock(&stock.catalog).boot_files();
        boot_files.iter().try_for_each(|(blob, bytes)| self.file(blob, *bytes))?;
        let chunks = stock.chunks()?;
        if chunks.len() as u64 * crate::supply::CHUNK_BYTES <= budget {
            chunks.into_iter().try_for_each(|number| self.send(Blob::chunk(number).id, 0, &stock.chunk(number)?))?;
        }
        Ok(())
    }

    fn file(&mut self, blob: &Blob, bytes: u64) -> io::Result<()> {
        // Whole batches, so that only a file's last datagram is short.
        let batch = self.batch_bytes() as u64;
        let step = MAX_READ - MAX_READ % batch;
        for offset in (0..bytes).step_by(crate::in_memory(step)) {
            // A prune may have removed it. If a worker does need it, that will say so.
            let Ok(part) = self.hub.stock.read(blob.id, std::slice::from_ref(&(offset..offset + step))) else { break };
            self.send(blob.id, offset, &part)?;
        }
        Ok(())
    }

    fn batch_bytes(&self) -> usize {
        lock(&self.push.sender).as_ref().map_or(1, Sender::batch_bytes)
    }

    fn send(&mut self, blob: BlobId, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let batch = self.batch_bytes();
        for (offset, part) in (offset..).step_by(batch).zip(bytes.chunks(batch)).take_while(|_| !self.hub.ending()) {
            self.push.await_room();
            std::thread::sleep(self.bucket.take(part.len(), Instant::now()));
            lock(&self.push.sender).as_mut().map_or(Ok(()), |sender| sender.send(blob, offset, part))?;
        }
        Ok(())
    }
}
