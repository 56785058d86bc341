//! The producer's table of the nodes that have called, and of their workers.

use crate::protocol::{Hello, Traffic};
use serde::Serialize;
use simuboost_engine::RestoreKind;
use std::collections::HashMap;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NodeId(usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct WorkerId {
    pub node: NodeId,
    pub slot: u32,
}

/// One start of one job, as the report shows it.
#[derive(Clone, Serialize)]
pub(crate) struct Node {
    pub name: String,
    pub job: String,
    /// Whether datagrams reached it.
    pub multicast: bool,
    /// How it restores RAM, which is known once it is ready.
    pub restore: Option<RestoreKind>,
    /// How many of its replays counted.
    pub intervals: u32,
    #[serde(flatten)]
    pub traffic: Traffic,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    #[serde(skip)]
    pub(super) connections: u32,
    #[serde(skip)]
    pub(super) last_heard: Instant,
}

impl Node {
    pub(super) fn set_ready(&mut self, multicast: bool, restore: RestoreKind) {
        self.multicast = multicast;
        self.restore = Some(restore);
        self.last_heard = Instant::now();
    }
}

pub(super) struct Worker {
    pub number: u32,
    pub idle_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct NodeTable {
    pub all: Vec<Node>,
    ids: HashMap<u64, NodeId>,
    workers: HashMap<WorkerId, Worker>,
}

impl NodeTable {
    pub fn register(&mut self, hello: &Hello) -> NodeId {
        *self.ids.entry(hello.id).or_insert_with(|| {
            self.all.push(Node {
                name: hello.name.clone(),
                job: hello.job.clone(),
                multicast: false,
                restore: None,
                intervals: 0,
                traffic: Traffic::default(),
                refused: None,
                connections: 0,
                last_heard: Instant::now(),
            });
            NodeId(self.all.len() - 1)
        })
    }

    pub fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.all[id.0]
    }

    /// Notes that the worker has been heard from.
    pub fn heard_from(&mut self, id: WorkerId) -> &mut Worker {
        self.node(id.node).last_heard = Instant::now();
        let number = u32::try_from(self.workers.len()).unwrap_or(u32::MAX);
        self.workers.entry(id).or_insert(Worker { number, idle_since: None })
    }

    /// The nodes that can take an interval, and have been heard from within `timeout`.
    pub fn alive(&self, timeout: Duration) -> impl Iterator<Item = (NodeId, &Node)> {
        let all = self.all.iter().enumerate().map(|(index, node)| (NodeId(index), node));
        all.filter(move |(_, node)| {
            node.restore.is_some()
                && node.refused.is_none()
                && node.connections > 0
                && node.last_heard.elapsed() < timeout
        })
    }
}
