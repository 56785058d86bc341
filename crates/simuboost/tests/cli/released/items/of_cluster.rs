//! What `simuboost-cluster` exported.

use super::*;

use cluster::ClusterOptions as _;
fn cluster_options_fields(it: &cluster::ClusterOptions) {
    let cluster::ClusterOptions { transport, source, upload, address, port, cache_bytes, node_timeout, multicast, .. } = it;
    let _: &cluster::Transport = transport;
    let _: &Option<cluster::Location> = source;
    let _: &Option<std::sync::Arc<cluster::Upload>> = upload;
    let _: &Option<std::net::Ipv4Addr> = address;
    let _: &u16 = port;
    let _: &u64 = cache_bytes;
    let _: &std::time::Duration = node_timeout;
    let _: &cluster::MulticastOptions = multicast;
}
fn cluster_options_new(transport: cluster::Transport) { let _: cluster::ClusterOptions = cluster::ClusterOptions::new(transport); }
implements!(cluster::ClusterOptions: Send + Sync + Clone);

use cluster::Copied as _;
fn copied_fields(it: &cluster::Copied) {
    let cluster::Copied { files, bytes, checkpoints, .. } = it;
    let _: &u64 = files;
    let _: &u64 = bytes;
    let _: &u64 = checkpoints;
}
implements!(cluster::Copied: Send + Sync + Clone + Copy + std::fmt::Debug + Default + serde::Serialize);

use cluster::Location as _;
fn location_variants(it: &cluster::Location) {
    match it {
        cluster::Location::Directory(field_0) => { let _: &std::path::PathBuf = field_0; }
        cluster::Location::S3 { bucket, prefix } => { let _: &String = bucket; let _: &String = prefix; }
    }
}
fn location_parse(text: &std::ffi::OsStr) { let _: Result<cluster::Location, String> = cluster::Location::parse(text); }
implements!(cluster::Location: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq + std::fmt::Display);

use cluster::MulticastOptions as _;
fn multicast_options_fields(it: &cluster::MulticastOptions) {
    let cluster::MulticastOptions { group, rate, burst, receive_buffer, mtu, .. } = it;
    let _: &Option<std::net::Ipv4Addr> = group;
    let _: &u64 = rate;
    let _: &u64 = burst;
    let _: &u64 = receive_buffer;
    let _: &Option<u32> = mtu;
}
implements!(cluster::MulticastOptions: Send + Sync + Clone + std::fmt::Debug);

use cluster::Slurm as _;
fn slurm_new(slurm: cluster::SlurmOptions, cluster: cluster::ClusterOptions) { let _: Result<cluster::Slurm, engine::Error> = cluster::Slurm::new(slurm, cluster); }
fn slurm_workers(it: &cluster::Slurm) { let _: u32 = cluster::Slurm::workers(it); }
implements!(cluster::Slurm: Send + Sync + engine::Hosts + engine::Site);

use cluster::SlurmOptions as _;
fn slurm_options_fields(it: &cluster::SlurmOptions) {
    let cluster::SlurmOptions { workers, nodes, partition, account, time_limit, arguments, shared_dir, .. } = it;
    let _: &Option<u32> = workers;
    let _: &Option<u32> = nodes;
    let _: &Option<String> = partition;
    let _: &Option<String> = account;
    let _: &Option<String> = time_limit;
    let _: &Vec<std::ffi::OsString> = arguments;
    let _: &Option<std::path::PathBuf> = shared_dir;
}
implements!(cluster::SlurmOptions: Send + Sync + Clone + std::fmt::Debug + Default);

use cluster::Source as _;
fn source_fields(it: &cluster::Source) {
    let cluster::Source { run, location, .. } = it;
    let _: &engine::Run = run;
    let _: &cluster::Location = location;
}
fn source_open(location: &cluster::Location, base_image: Option<std::path::PathBuf>) { let _: Result<cluster::Source, engine::Error> = cluster::Source::open(location, base_image); }
fn source_copy_to(it: &cluster::Source, to: &cluster::Location, context: &engine::Context) { let _: Result<cluster::Copied, engine::Error> = cluster::Source::copy_to(it, to, context); }
fn source_keep_results(it: &cluster::Source) { let _: Result<(), engine::Error> = cluster::Source::keep_results(it); }
implements!(cluster::Source: Send + Sync + Clone);

use cluster::Transport as _;
fn transport_variants(it: &cluster::Transport) {
    match it {
        cluster::Transport::Multicast => {}
        cluster::Transport::Pull => {}
        cluster::Transport::Store => {}
    }
}
implements!(cluster::Transport: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use cluster::Upload as _;
fn upload_fields(it: &cluster::Upload) {
    let cluster::Upload { location, .. } = it;
    let _: &cluster::Location = location;
}
fn upload_of(source: &cluster::Source, to: &cluster::Location, context: &engine::Context) { let _: Result<cluster::Upload, engine::Error> = cluster::Upload::of(source, to, context); }
fn upload_behind(output: &cluster::Location, to: &cluster::Location, context: &engine::Context) { let _: Result<(cluster::Upload, std::path::PathBuf), engine::Error> = cluster::Upload::behind(output, to, context); }
fn upload_finish(it: &cluster::Upload, dir: &std::path::Path) { let _: Result<cluster::Copied, engine::Error> = cluster::Upload::finish(it, dir); }
implements!(cluster::Upload: Send + Sync);

fn serve(ticket: &std::path::Path, workers: u32, context: &engine::Context) { let _: Result<(), engine::Error> = cluster::serve(ticket, workers, context); }
