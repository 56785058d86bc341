//! What `simuboost-network` exported.

use super::*;

fields!(network::FrameCounts { sent: u64, received: u64, in_flight: u64, dropped: u64 });
implements!(network::FrameCounts: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned + std::iter::Sum);

function!(network::Frames::parse(bytes: Vec<u8>) -> io::Result<network::Frames>);
function!(network::Frames::iter(it: &network::Frames) -> _);
function!(network::Frames::bytes(it: &network::Frames) -> &[u8]);
implements!(network::Frames: Send + Sync + Clone + Debug + Default + PartialEq + Eq);

fields!(network::Interface { network: usize, address: Ipv4Addr });
implements!(network::Interface: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);

use network::Ipv4Net as _;

use network::Mac as _;
fn mac_fields(it: &network::Mac) {
    let network::Mac(field_0) = it;
    let _: &[u8; 6] = field_0;
}
function!(network::Mac::of(address: Ipv4Addr) -> network::Mac);
implements!(network::Mac: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash + Serialize + DeserializeOwned + Display);

fields!(network::Network { name: String, subnet: network::Ipv4Net, routed: bool });
function!(network::Network::usual(name: &str, position: u8) -> network::Network);
function!(network::Network::gateway(it: &network::Network) -> Ipv4Addr);
function!(network::Network::name_server(it: &network::Network) -> Ipv4Addr);
function!(network::Network::guest_addresses(it: &network::Network) -> _);
function!(network::Network::check_address(it: &network::Network, address: Ipv4Addr) -> Result<(), String>);
implements!(network::Network: Send + Sync + Clone + Debug + PartialEq + Eq + Serialize + DeserializeOwned);

fields!(network::Plug {
    network: usize,
    station: Option<network::Station>,
    deliver: Box<dyn Fn(network::Frames) + Send>,
});
implements!(network::Plug: Send);

function!(network::Port::start(
    socket: std::os::unix::net::UnixStream,
    ring: Option<network::Ring>,
    forward: impl Fn(network::Frames) + Send + 'static,
) -> io::Result<network::Port>);
function!(network::Port::deliver(it: &network::Port, frames: &network::Frames));
function!(network::Port::settle(it: &network::Port) -> io::Result<()>);
function!(network::Port::in_flight(it: &network::Port) -> (network::Frames, network::FrameCounts));
implements!(network::Port: Send + Sync);

fn ring_alias(it: network::Ring) { let _: Box<dyn FnMut() -> io::Result<network::RingState> + Send> = it; }

fields!(network::RingState { address: u64, offered: u16, filled: u16 });
implements!(network::RingState: Send + Sync + Clone + Copy + Debug + Default + PartialEq + Eq);

fields!(network::Station { name: String, address: Ipv4Addr });
implements!(network::Station: Send + Sync + Clone + Debug);

function!(network::Switch::new(networks: Vec<network::Network>, capture: Option<File>) -> network::Switch);
function!(network::Switch::plug(it: &network::Switch, plug: network::Plug) -> usize);
function!(network::Switch::forward(it: &network::Switch, from: usize, frames: &network::Frames));
fn switch_between_frames<T>(it: &network::Switch, work: impl FnOnce() -> T) { let _: T = network::Switch::between_frames(it, work); }
function!(network::Switch::check_capture(it: &network::Switch) -> io::Result<()>);
implements!(network::Switch: Send + Sync);

function!(network::check_name(name: &str) -> Result<(), String>);
