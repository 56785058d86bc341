//! What a live guest's network reaches.

use super::cluster::HostArgs;
use simuboost_cluster::Location;
use simuboost_engine::{Error, NetworkOptions, Outside};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkArgs {
    /// A way out: user reaches all that this host does, and tap:NAME joins a TAP interface [default: none]
    #[arg(long, value_name = "[NETWORK=]UPLINK", value_parser = uplink)]
    network: Vec<(Option<String>, Outside)>,
    /// Write every frame to this file, for Wireshark or tcpdump
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

fn uplink(text: &str) -> Result<(Option<String>, Outside), String> {
    match text.split_once('=') {
        Some((network, uplink)) => Ok((Some(network.trim().into()), uplink.parse()?)),
        None => Ok((None, text.parse()?)),
    }
}

impl NetworkArgs {
    /// `source` is where the run is that the machines start from.
    pub fn resolve(self, hosts: Option<HostArgs>, source: Option<&Location>) -> Result<NetworkOptions, Error> {
        let mut options = NetworkOptions::default();
        options.uplinks = self.network;
        options.pcap = self.pcap;
        options.hosts = hosts.map(|hosts| hosts.resolve(source)).transpose()?.flatten();
        Ok(options)
    }
}
