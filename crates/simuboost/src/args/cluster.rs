//! Where the workers or the machines run, and how checkpoints reach them.

use super::{units, usage};
use clap::ValueEnum;
use clap::builder::{OsStringValueParser, TypedValueParser};
use simuboost_cluster::{ClusterOptions, Location, Slurm, SlurmOptions, Transport, Upload};
use simuboost_engine::{Error, Hosts, SimulateOptions};
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

const MIN_CACHE_BYTES: u64 = 16 << 20;
const MIN_RATE: u64 = 1 << 20;
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

pub fn location() -> impl TypedValueParser<Value = Location> {
    OsStringValueParser::new().try_map(|text| Location::parse(&text))
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Place {
    /// Processes on this machine
    Local,
    /// Jobs of a Slurm cluster
    Slurm,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TransportName {
    /// Each checkpoint goes out once to all nodes; those that it does not reach pull
    Multicast,
    /// Each node fetches what it needs from this host
    Pull,
    /// Each node reads what it needs from --store, or from where the run is
    Store,
}

#[derive(clap::Args)]
pub struct StoreArg {
    /// Also keep the run in s3://BUCKET/NAME or in a shared directory; it is uploaded in the background
    #[arg(long, value_name = "LOCATION", value_parser = location(), help_heading = "Cluster")]
    store: Option<Location>,
}

/// Where a run is uploaded to.
pub enum Destination {
    Nowhere,
    /// Nodes read the run where it is, so its directory gets the base image in the form that they read.
    OwnDirectory,
    Store(Location),
}

impl StoreArg {
    pub fn destination(self) -> Destination {
        self.store.map_or(Destination::Nowhere, Destination::Store)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Where the workers run
    #[arg(long, value_enum, default_value = "local")]
    on: Place,
    #[command(flatten)]
    slurm: SlurmArgs,
    #[command(flatten)]
    transport: TransportArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct HostArgs {
    /// Where the machines of a group run
    #[arg(long, value_enum, default_value = "local")]
    on: Place,
    #[command(flatten)]
    slurm: SlurmArgs,
}

#[derive(clap::Args, Default, PartialEq)]
struct SlurmArgs {
    /// Slurm jobs, of one node each, that share the workers or the machines [default: as few as hold the workers; one for each machine]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    nodes: Option<u32>,
    /// For sbatch
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// For sbatch
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// For sbatch --time, in its format; a job that reaches it is replaced
    #[arg(long, alias = "time", value_name = "TIME")]
    time_limit: Option<String>,
    /// One more argument for sbatch, such as --sbatch-arg=--qos=low
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    sbatch_arg: Vec<OsString>,
    /// A directory that the nodes see too, for the key [default: ~/.local/state/simuboost]
    #[arg(long, value_name = "DIR")]
    shared_dir: Option<PathBuf>,
    /// The address at which nodes reach this host [default: they try each]
    #[arg(long, value_name = "IPV4")]
    address: Option<Ipv4Addr>,
    /// This host's TCP port, and the multicast group's UDP port [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Memory for compressed checkpoints on each node [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    node_cache: Option<u64>,
    /// A worker that is silent for this long loses its interval to another, and a host ends its group [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    node_timeout: Option<Duration>,
}

#[derive(clap::Args, Default, PartialEq)]
struct TransportArgs {
    /// How checkpoints reach the nodes [default: store with --store or a run in S3, else multicast]
    #[arg(long, value_enum)]
    transport: Option<TransportName>,
    /// The multicast group [default: a random one in 239.192.0.0/14]
    #[arg(long, value_name = "IPV4", value_parser = multicast_group)]
    multicast_group: Option<Ipv4Addr>,
    /// Bytes pushed each second [default: 90M]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    multicast_rate: Option<u64>,
    /// Bytes pushed at once after a rest [default: 1M]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    multicast_burst: Option<u64>,
    /// Each node's socket buffer for the push [default: 32M]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    receive_buffer: Option<u64>,
    /// The largest packet of the push [default: the interface's, up to 9000]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(576..=65535))]
    mtu: Option<u32>,
}

fn multicast_group(text: &str) -> Result<Ipv4Addr, String> {
    text.parse()
        .ok()
        .filter(Ipv4Addr::is_multicast)
        .ok_or_else(|| format!("{text:?} is not a group such as 239.192.1.1"))
}

fn needs_slurm() -> Error {
    usage("the options for Slurm and its network need --on slurm")
}

impl SlurmArgs {
    fn check(&self, on: Place) -> Result<(), Error> {
        if on == Place::Local && *self != Self::default() {
            return Err(needs_slurm());
        }
        if self.node_cache.is_some_and(|bytes| bytes < MIN_CACHE_BYTES) {
            return Err(usage("--node-cache must be at least 16M"));
        }
        if self.node_timeout.is_some_and(|time| time < MIN_TIMEOUT) {
            return Err(usage("--node-timeout must be at least 1s"));
        }
        Ok(())
    }

    fn resolve(self, transport: Transport, source: Option<&Location>) -> (SlurmOptions, ClusterOptions) {
        let mut slurm = SlurmOptions::default();
        slurm.nodes = self.nodes;
        slurm.partition = self.partition;
        slurm.account = self.account;
        slurm.time_limit = self.time_limit;
        slurm.arguments = self.sbatch_arg;
        slurm.shared_dir = self.shared_dir;
        slurm.log_filter = crate::show::log::filter();
        let mut cluster = ClusterOptions::new(transport);
        cluster.source = source.cloned();
        cluster.address = self.address;
        cluster.port = self.port.unwrap_or(cluster.port);
        cluster.cache_bytes = self.node_cache.unwrap_or(cluster.cache_bytes);
        cluster.node_timeout = self.node_timeout.unwrap_or(cluster.node_timeout);
        (slurm, cluster)
    }
}

impl HostArgs {
    pub fn resolve(self, source: Option<&Location>) -> Result<Option<Arc<dyn Hosts>>, Error> {
        self.slurm.check(self.on)?;
        let (slurm, cluster) = self.slurm.resolve(Transport::Pull, source);
        (self.on == Place::Slurm).then(|| Ok(Arc::new(Slurm::new(slurm, cluster)?) as _)).transpose()
    }
}

impl ClusterArgs {
    /// Refuses options that make no sense, and says where the run has to be uploaded to.
    pub fn destination(&self, store: StoreArg) -> Result<Destination, Error> {
        if self.on == Place::Local && self.transport != TransportArgs::default() {
            return Err(needs_slurm());
        }
        self.slurm.check(self.on)?;
        if self.transport.multicast_rate.is_some_and(|rate| rate < MIN_RATE) {
            return Err(usage("--multicast-rate must be at least 1M"));
        }
        Ok(match store.destination() {
            Destination::Nowhere if self.transport.transport == Some(TransportName::Store) => Destination::OwnDirectory,
            named => named,
        })
    }

    /// Moves the workers to the cluster, if that was asked for. `source` is where the run is, if it exists.
    pub fn apply(
        self,
        options: &mut SimulateOptions,
        workers: Option<u32>,
        source: Option<&Location>,
        upload: Option<&Arc<Upload>>,
    ) -> Result<(), Error> {
        if self.on == Place::Local {
            return Ok(());
        }
        let args = self.transport;
        let transport = match args.transport {
            Some(TransportName::Multicast) => Transport::Multicast,
            Some(TransportName::Pull) => Transport::Pull,
            Some(TransportName::Store) => Transport::Store,
            None if upload.is_some() || matches!(source, Some(Location::S3 { .. })) => Transport::Store,
            None => Transport::Multicast,
        };
        let (mut slurm, mut cluster) = self.slurm.resolve(transport, source);
        slurm.workers = workers;
        cluster.upload = upload.cloned();
        let multicast = &mut cluster.multicast;
        multicast.group = args.multicast_group;
        multicast.mtu = args.mtu;
        multicast.rate = args.multicast_rate.unwrap_or(multicast.rate);
        multicast.burst = args.multicast_burst.unwrap_or(multicast.burst);
        multicast.receive_buffer = args.receive_buffer.unwrap_or(multicast.receive_buffer);

        let site = Slurm::new(slurm, cluster)?;
        options.jobs = site.workers();
        options.site = Some(Arc::new(site));
        Ok(())
    }
}
