//! Networks, and the addresses in them.

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

const MAX_NAME_BYTES: usize = 63;
/// Places in a subnet, as QEMU's user-mode network has them.
const GATEWAY: u32 = 2;
const NAME_SERVER: u32 = 3;
const FIRST_GUEST: u32 = 15;

/// Refuses what cannot be the name of a host, and of a directory.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(format!("{name:?} is no name: use up to {MAX_NAME_BYTES} ASCII letters and digits, with - or _ between them"))
}

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// The usual one for a card with this address.
    pub fn of(address: Ipv4Addr) -> Self {
        let [a, b, c, d] = address.octets();
        Self([0x52, 0x54, a, b, c, d])
    }
}

impl std::fmt::Display for Mac {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// One Ethernet segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// What users call it.
    pub name: String,
    /// Its IPv4 addresses.
    pub subnet: Ipv4Net,
    /// Whether its guests send to the gateway what is for other subnets.
    pub routed: bool,
}

/// A machine's card in a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// The position of the network.
    pub network: usize,
    /// The machine's address there.
    pub address: Ipv4Addr,
}

impl Network {
    /// The network at this position, unless the user says otherwise: 10.0.2.0/24, 10.0.3.0/24 and so on.
    pub fn usual(name: &str, position: u8) -> Self {
        let subnet = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, position.wrapping_add(2), 0), 24);
        Self { name: name.into(), subnet, routed: false }
    }

    fn at(&self, place: u32) -> Ipv4Addr {
        self.subnet.network().to_bits().wrapping_add(place).into()
    }

    /// Where an uplink is expected.
    pub fn gateway(&self) -> Ipv4Addr {
        self.at(GATEWAY)
    }

    /// Where its name server is.
    pub fn name_server(&self) -> Ipv4Addr {
        self.at(NAME_SERVER)
    }

    /// The addresses that guests may have, in the order in which they are handed out.
    pub fn guest_addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        let first = self.at(FIRST_GUEST);
        let hosts = self.subnet.hosts();
        let usual_first = hosts.filter(move |&host| host >= first).chain(hosts.take_while(move |&host| host < first));
        usual_first.filter(|&address| self.check_address(address).is_ok())
    }

    /// Refuses an address that no guest can have here.
    pub fn check_address(&self, address: Ipv4Addr) -> Result<(), String> {
        let Self { name, subnet, .. } = self;
        if !subnet.contains(&address) || [subnet.network(), subnet.broadcast()].contains(&address) {
            return Err(format!("{address} is no host in {subnet}, the subnet of {name}"));
        }
        if self.routed && [self.gateway(), self.name_server()].contains(&address) {
            return Err(format!("{address} is the gateway or the name server of the uplink of {name}"));
        }
        Ok(())
    }
}
