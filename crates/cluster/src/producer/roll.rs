//! The nodes that have called, and their workers.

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
    /// Known once it is ready.
    pub restore: Option<RestoreKind>,
    /// The replays of it that counted.
    pub intervals: u32,
    #[serde(flatten)]
    pub traffic: Traffic,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    #[serde(skip)]
    pub(super) connections: u32,
    #[serde(skip)]
    pub(super) heard: Instant,
}

pub(super) struct Worker {
    pub number: u32,
    pub idle_since: Option<Instant>,
}

pub(super) struct Roll {
    pub nodes: Vec<Node>,
    ids: HashMap<u64, NodeId>,
    workers: HashMap<WorkerId, Worker>,
    timeout: Duration,
}

impl Roll {
    pub fn new(timeout: Duration) -> Self {
        Self { nodes: Vec::new(), ids: HashMap::new(), workers: HashMap::new(), timeout }
    }

    pub fn enter(&mut self, hello: &Hello) -> NodeId {
        *self.ids.entry(hello.id).or_insert_with(|| {
            self.nodes.push(Node {
                name: hello.name.clone(),
                job: hello.job.clone(),
                multicast: false,
                restore: None,
                intervals: 0,
                traffic: Traffic::default(),
                refused: None,
                connections: 0,
                heard: Instant::now(),
            });
            NodeId(self.nodes.len() - 1)
        })
    }

    pub fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }

    /// Notes that the worker has been heard from.
    pub fn hear(&mut self, id: WorkerId) -> &mut Worker {
        self.node(id.node).heard = Instant::now();
        let number = u32::try_from(self.workers.len()).unwrap_or(u32::MAX);
        self.workers.entry(id).or_insert(Worker { number, idle_since: None })
    }

    /// Those that can take an interval.
    pub fn alive(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        let all = self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index), node));
        all.filter(|(_, node)| {
            node.restore.is_some()
                && node.refused.is_none()
                && node.connections > 0
                && node.heard.elapsed() < self.timeout
        })
    }
}
