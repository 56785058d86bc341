//! The *push*: sends each pack once to all nodes, in the order of the checkpoints and not far ahead of the workers.

use super::nodes::NodeId;
use super::queue::WorkQueue;
use crate::MulticastOptions;
use crate::error::cannot;
use crate::fetch::{BLOCK_BYTES, Blob, BlobId, CHUNK_BYTES};
use crate::file_server::FileServer;
use crate::net::{Key, Sender, TokenBucket, random};
use crate::protocol::MAX_READ;
use crate::threads::lock;
use simuboost_engine::Context;
use simuboost_store::CheckpointId;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Bound;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// One part in this many of a node's cache may be pushed before a worker needs it. A larger base image is not pushed.
const SHARE_OF_CACHE: u64 = 4;
/// The last intervals are handed out longest first, so an earlier one may still come from this many rounds back.
const ROUNDS_OUT_OF_ORDER: u32 = 3;
/// A node that takes in nothing for this long is not waited for until it is heard from again.
const PATIENCE: Duration = Duration::from_secs(2);

/// What a simulation needs pushed.
pub(super) struct PushPlan {
    pub first: CheckpointId,
    /// The last checkpoint, or `None` for all that there will be.
    pub last: Option<CheckpointId>,
    pub workers: u32,
    pub cache_bytes: u64,
}

pub(super) struct Push {
    pub group: SocketAddrV4,
    options: MulticastOptions,
    key: Key,
    /// The socket, on the interface through which the first node called.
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

    /// Lets a node find out whether multicast reaches it.
    pub fn send_beacon(&self, interface: Ipv4Addr, context: &Context) -> io::Result<()> {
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

    pub fn set_progress(&self, node: NodeId, through: u64, room: u64) {
        if let Some(mtu) = self.mtu() {
            lock(&self.limits).insert(node, through.saturating_add(room / u64::from(mtu)));
        }
    }

    /// Waits for nodes that are behind. That is cheaper than letting them pull what their sockets would drop.
    fn wait_for_room(&self) {
        let sent = self.datagrams();
        let began = Instant::now();
        while lock(&self.limits).values().any(|&limit| limit < sent) {
            if began.elapsed() > PATIENCE {
                lock(&self.limits).retain(|_, limit| *limit >= sent);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The size of all datagrams so far.
    pub fn bytes(&self) -> u64 {
        lock(&self.sender).as_ref().map_or(0, |sender| sender.bytes)
    }

    pub fn mtu(&self) -> Option<u32> {
        lock(&self.sender).as_ref().map(|sender| sender.mtu)
    }

    fn datagrams(&self) -> u64 {
        lock(&self.sender).as_ref().map_or(0, |sender| sender.datagrams)
    }

    /// Returns when all is pushed, or the simulation ends.
    pub fn run(&self, plan: &PushPlan, queue: &WorkQueue, files: &FileServer, context: &Context) {
        let bucket = TokenBucket::new(self.options.rate, self.options.burst, Instant::now());
        if let Err(error) = (Pusher { push: self, queue, files, bucket }).run(plan) {
            context.note(format!("multicast has failed, so the nodes pull the rest: {error}"));
        }
        queue.set_push_ended(self.datagrams());
    }
}

struct Pusher<'a> {
    push: &'a Push,
    queue: &'a WorkQueue,
    files: &'a FileServer,
    bucket: TokenBucket,
}

impl Pusher<'_> {
    fn run(&mut self, plan: &PushPlan) -> io::Result<()> {
        let Self { queue, files, .. } = *self;
        let budget = plan.cache_bytes / SHARE_OF_CACHE;
        // What only earlier checkpoints wrote is mostly outdated, so nodes pull the part of it that they need.
        let last_pack_before = |checkpoint: CheckpointId| files.manifest(checkpoint.previous()?)?.last_pack();
        let mut next = plan.first;
        let mut last_pack_sent = last_pack_before(next);
        // The checkpoints that have been pushed and that no worker needs yet, with the room that they take in a cache.
        let mut ahead = VecDeque::<(CheckpointId, u64)>::new();
        let mut inputs_sent = false;
        while !queue.is_shut_down() && plan.last.is_none_or(|last| next <= last) {
            let Some(demand) = queue.demand() else {
                queue.wait_for_change();
                continue;
            };
            if !inputs_sent {
                self.send_inputs(budget)?;
                inputs_sent = true;
            }
            // Nodes that pull may have overtaken the push.
            let oldest = demand.oldest.unwrap_or_default().saturating_sub(ROUNDS_OUT_OF_ORDER * plan.workers);
            if oldest > next {
                next = oldest;
                last_pack_sent = last_pack_sent.max(last_pack_before(oldest));
            }
            ahead.retain(|&(checkpoint, _)| checkpoint > demand.newest);
            let manifest = files.manifest(next);
            let is_needed = next <= demand.newest && demand.oldest.is_some();
            let may_go_ahead = manifest.is_some() && ahead.iter().map(|(_, bytes)| bytes).sum::<u64>() < budget;
            if !is_needed && !may_go_ahead {
                queue.wait_for_change();
                continue;
            }
            let last_pack = manifest.and_then(|manifest| manifest.last_pack());
            if let Some(last_pack) = last_pack.filter(|_| last_pack > last_pack_sent) {
                files.extend_catalog(next, None)?;
                let after = last_pack_sent.replace(last_pack).map_or(Bound::Unbounded, Bound::Excluded);
                let packs = lock(&files.catalog).packs((after, Bound::Included(last_pack)));
                ahead.push_back((next, packs.iter().map(|(_, bytes)| bytes.next_multiple_of(BLOCK_BYTES)).sum()));
                packs.iter().try_for_each(|(blob, bytes)| self.send_file(blob, *bytes))?;
            }
            queue.set_pushed(next, self.push.datagrams());
            next = next.next();
        }
        Ok(())
    }

    /// Every node needs the kernel and initrd, and much of a small base image.
    fn send_inputs(&mut self, budget: u64) -> io::Result<()> {
        let boot_files = lock(&self.files.catalog).boot_files();
        boot_files.iter().try_for_each(|(blob, bytes)| self.send_file(blob, *bytes))?;
        let chunks = self.files.chunks()?;
        if chunks.len() as u64 * CHUNK_BYTES <= budget {
            for number in chunks {
                self.send(Blob::chunk(number).id, 0, &self.files.chunk(number)?)?;
            }
        }
        Ok(())
    }

    fn send_file(&mut self, blob: &Blob, bytes: u64) -> io::Result<()> {
        // Each read is a whole number of batches, so that only a file's last datagram is short.
        let step = MAX_READ - MAX_READ % self.batch_bytes() as u64;
        for offset in (0..bytes).step_by(crate::to_usize(step)) {
            // A prune may have removed the file. If a worker does need it, that worker reports the error.
            let Ok(part) = self.files.read(blob.id, std::slice::from_ref(&(offset..offset + step))) else { break };
            self.send(blob.id, offset, &part)?;
        }
        Ok(())
    }

    fn batch_bytes(&self) -> usize {
        lock(&self.push.sender).as_ref().map_or(1, Sender::batch_bytes)
    }

    fn send(&mut self, blob: BlobId, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let batch = self.batch_bytes();
        for (offset, part) in
            (offset..).step_by(batch).zip(bytes.chunks(batch)).take_while(|_| !self.queue.is_shut_down())
        {
            self.push.wait_for_room();
            std::thread::sleep(self.bucket.take(part.len(), Instant::now()));
            lock(&self.push.sender).as_mut().map_or(Ok(()), |sender| sender.send(blob, offset, part))?;
        }
        Ok(())
    }
}
