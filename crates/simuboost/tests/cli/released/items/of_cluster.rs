//! What `simuboost-cluster` exported.

use super::*;

fields!(cluster::ClusterOptions {
    transport: cluster::Transport,
    source: Option<cluster::Location>,
    upload: Option<Arc<cluster::Upload>>,
    address: Option<Ipv4Addr>,
    port: u16,
    cache_bytes: u64,
    node_timeout: Duration,
    multicast: cluster::MulticastOptions,
    ..
});
function!(cluster::ClusterOptions::new(transport: cluster::Transport) -> cluster::ClusterOptions);
implements!(cluster::ClusterOptions: Send + Sync + Clone);

fields!(cluster::Copied { files: u64, bytes: u64, checkpoints: u64, .. });
implements!(cluster::Copied: Send + Sync + Clone + Copy + Debug + Default + Serialize);

variants!(cluster::Location { Directory(value: PathBuf), S3 { bucket: String, prefix: String } });
function!(cluster::Location::parse(text: &OsStr) -> Result<cluster::Location, String>);
implements!(cluster::Location: Send + Sync + Clone + Debug + PartialEq + Eq + Display);

fields!(cluster::MulticastOptions {
    group: Option<Ipv4Addr>,
    rate: u64,
    burst: u64,
    receive_buffer: u64,
    mtu: Option<u32>,
    ..
});
implements!(cluster::MulticastOptions: Send + Sync + Clone + Debug);

function!(cluster::Slurm::new(
    slurm: cluster::SlurmOptions,
    cluster: cluster::ClusterOptions,
) -> Result<cluster::Slurm, engine::Error>);
function!(cluster::Slurm::workers(it: &cluster::Slurm) -> u32);
implements!(cluster::Slurm: Send + Sync + engine::Hosts + engine::Site);

fields!(cluster::SlurmOptions {
    workers: Option<u32>,
    nodes: Option<u32>,
    partition: Option<String>,
    account: Option<String>,
    time_limit: Option<String>,
    arguments: Vec<OsString>,
    shared_dir: Option<PathBuf>,
    ..
});
implements!(cluster::SlurmOptions: Send + Sync + Clone + Debug + Default);

fields!(cluster::Source { run: engine::Run, location: cluster::Location, .. });
function!(cluster::Source::open(
    location: &cluster::Location,
    base_image: Option<PathBuf>,
) -> Result<cluster::Source, engine::Error>);
function!(cluster::Source::copy_to(
    it: &cluster::Source,
    to: &cluster::Location,
    context: &engine::Context,
) -> Result<cluster::Copied, engine::Error>);
function!(cluster::Source::keep_results(it: &cluster::Source) -> Result<(), engine::Error>);
implements!(cluster::Source: Send + Sync + Clone);

variants!(cluster::Transport { Multicast, Pull, Store });
implements!(cluster::Transport: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);

fields!(cluster::Upload { location: cluster::Location, .. });
function!(cluster::Upload::of(
    source: &cluster::Source,
    to: &cluster::Location,
    context: &engine::Context,
) -> Result<cluster::Upload, engine::Error>);
function!(cluster::Upload::behind(
    output: &cluster::Location,
    to: &cluster::Location,
    context: &engine::Context,
) -> Result<(cluster::Upload, PathBuf), engine::Error>);
function!(cluster::Upload::finish(it: &cluster::Upload, dir: &Path) -> Result<cluster::Copied, engine::Error>);
implements!(cluster::Upload: Send + Sync);

function!(cluster::serve(ticket: &Path, workers: u32, context: &engine::Context) -> Result<(), engine::Error>);
