//! The settings of a simulation or a group on a cluster.

use crate::copy::Upload;
use crate::storage::Location;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How checkpoints reach the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// Each pack goes out once to all nodes, which pull what they missed.
    Multicast,
    /// Each node asks the producer for the pieces that it needs.
    Pull,
    /// Each node reads those pieces from a central store.
    Store,
}

/// What goes to `sbatch`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SlurmOptions {
    /// Workers in all; by default up to 32, as the partition allows.
    pub workers: Option<u32>,
    /// Jobs, of one node each; by default as few as the workers need.
    pub nodes: Option<u32>,
    /// `--partition`
    pub partition: Option<String>,
    /// `--account`
    pub account: Option<String>,
    /// `--time`
    pub time_limit: Option<String>,
    /// Further arguments, which override the others.
    pub arguments: Vec<OsString>,
    /// A directory that the nodes see too, for the key and the jobs' logs; by default one below the user's home.
    pub shared_dir: Option<PathBuf>,
    /// What the jobs log, in the form of `SIMUBOOST_LOG`. With it, their logs stay in `logs` in the shared directory.
    pub log_filter: Option<String>,
}

/// How the producer pushes checkpoints to all nodes at once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MulticastOptions {
    /// The multicast group; by default a random one in 239.192.0.0/14.
    pub group: Option<Ipv4Addr>,
    /// How many bytes are sent each second.
    pub rate: u64,
    /// Bytes that may go out at once after a rest.
    pub burst: u64,
    /// Each node's socket buffer.
    pub receive_buffer: u64,
    /// The largest IP packet; by default the interface's.
    pub mtu: Option<u32>,
}

/// How the producer and its nodes work together.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClusterOptions {
    /// How checkpoints reach the nodes.
    pub transport: Transport,
    /// Where the run's packs are, if not in its directory.
    pub source: Option<Location>,
    /// For [`Transport::Store`]: what fills the store. Without it, nodes read the source.
    pub upload: Option<Arc<Upload>>,
    /// Where the producer listens; by default on all its addresses.
    pub address: Option<Ipv4Addr>,
    /// Its TCP port, and the group's UDP port; 0 takes a free one.
    pub port: u16,
    /// The memory in which each node keeps compressed checkpoints.
    pub cache_bytes: u64,
    /// A worker that is silent for this long loses its interval to another.
    pub node_timeout: Duration,
    /// The settings for [`Transport::Multicast`].
    pub multicast: MulticastOptions,
}

impl ClusterOptions {
    /// Settings for Gigabit Ethernet.
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            source: None,
            upload: None,
            address: None,
            port: 0,
            cache_bytes: 1 << 30,
            node_timeout: Duration::from_secs(30),
            multicast: MulticastOptions {
                group: None,
                rate: 90 << 20,
                burst: 1 << 20,
                receive_buffer: 32 << 20,
                mtu: None,
            },
        }
    }
}
