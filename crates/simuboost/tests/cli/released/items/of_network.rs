//! What `simuboost-network` exported.

use super::*;

use network::FrameCounts as _;
fn frame_counts_fields(it: &network::FrameCounts) {
    let network::FrameCounts { sent, received, in_flight, dropped } = it;
    let _: &u64 = sent;
    let _: &u64 = received;
    let _: &u64 = in_flight;
    let _: &u64 = dropped;
}
implements!(network::FrameCounts: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned + std::iter::Sum);

use network::Frames as _;
fn frames_parse(bytes: Vec<u8>) { let _: std::io::Result<network::Frames> = network::Frames::parse(bytes); }
fn frames_iter(it: &network::Frames) { let _: _ = network::Frames::iter(it); }
fn frames_bytes(it: &network::Frames) { let _: &[u8] = network::Frames::bytes(it); }
implements!(network::Frames: Send + Sync + Clone + std::fmt::Debug + Default + PartialEq + Eq);

use network::Interface as _;
fn interface_fields(it: &network::Interface) {
    let network::Interface { network, address } = it;
    let _: &usize = network;
    let _: &std::net::Ipv4Addr = address;
}
implements!(network::Interface: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use network::Ipv4Net as _;

use network::Mac as _;
fn mac_fields(it: &network::Mac) {
    let network::Mac(field_0) = it;
    let _: &[u8; 6] = field_0;
}
fn mac_of(address: std::net::Ipv4Addr) { let _: network::Mac = network::Mac::of(address); }
implements!(network::Mac: Send + Sync + Clone + Copy + std::fmt::Debug + PartialEq + Eq + std::hash::Hash + serde::Serialize + serde::de::DeserializeOwned + std::fmt::Display);

use network::Network as _;
fn network_fields(it: &network::Network) {
    let network::Network { name, subnet, routed } = it;
    let _: &String = name;
    let _: &network::Ipv4Net = subnet;
    let _: &bool = routed;
}
fn network_usual(name: &str, position: u8) { let _: network::Network = network::Network::usual(name, position); }
fn network_gateway(it: &network::Network) { let _: std::net::Ipv4Addr = network::Network::gateway(it); }
fn network_name_server(it: &network::Network) { let _: std::net::Ipv4Addr = network::Network::name_server(it); }
fn network_guest_addresses(it: &network::Network) { let _: _ = network::Network::guest_addresses(it); }
fn network_check_address(it: &network::Network, address: std::net::Ipv4Addr) { let _: Result<(), String> = network::Network::check_address(it, address); }
implements!(network::Network: Send + Sync + Clone + std::fmt::Debug + PartialEq + Eq + serde::Serialize + serde::de::DeserializeOwned);

use network::Plug as _;
fn plug_fields(it: &network::Plug) {
    let network::Plug { network, station, deliver } = it;
    let _: &usize = network;
    let _: &Option<network::Station> = station;
    let _: &Box<dyn Fn(network::Frames) + Send> = deliver;
}
implements!(network::Plug: Send);

use network::Port as _;
fn port_start(socket: std::os::unix::net::UnixStream, ring: Option<network::Ring>, forward: impl Fn(network::Frames) + Send + 'static) { let _: std::io::Result<network::Port> = network::Port::start(socket, ring, forward); }
fn port_deliver(it: &network::Port, frames: &network::Frames) { network::Port::deliver(it, frames); }
fn port_settle(it: &network::Port) { let _: std::io::Result<()> = network::Port::settle(it); }
fn port_in_flight(it: &network::Port) { let _: (network::Frames, network::FrameCounts) = network::Port::in_flight(it); }
implements!(network::Port: Send + Sync);

fn ring_alias(it: network::Ring) { let _: Box<dyn FnMut() -> std::io::Result<network::RingState> + Send> = it; }

use network::RingState as _;
fn ring_state_fields(it: &network::RingState) {
    let network::RingState { address, offered, filled } = it;
    let _: &u64 = address;
    let _: &u16 = offered;
    let _: &u16 = filled;
}
implements!(network::RingState: Send + Sync + Clone + Copy + std::fmt::Debug + Default + PartialEq + Eq);

use network::Station as _;
fn station_fields(it: &network::Station) {
    let network::Station { name, address } = it;
    let _: &String = name;
    let _: &std::net::Ipv4Addr = address;
}
implements!(network::Station: Send + Sync + Clone + std::fmt::Debug);

use network::Switch as _;
fn switch_new(networks: Vec<network::Network>, capture: Option<std::fs::File>) { let _: network::Switch = network::Switch::new(networks, capture); }
fn switch_plug(it: &network::Switch, plug: network::Plug) { let _: usize = network::Switch::plug(it, plug); }
fn switch_forward(it: &network::Switch, from: usize, frames: &network::Frames) { network::Switch::forward(it, from, frames); }
fn switch_between_frames<T>(it: &network::Switch, work: impl FnOnce() -> T) { let _: T = network::Switch::between_frames(it, work); }
fn switch_check_capture(it: &network::Switch) { let _: std::io::Result<()> = network::Switch::check_capture(it); }
implements!(network::Switch: Send + Sync);

fn check_name(name: &str) { let _: Result<(), String> = network::check_name(name); }
