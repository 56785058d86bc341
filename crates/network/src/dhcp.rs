//! Tells a guest that asks by DHCP the address that the topology gives it.
//!
//! The answer follows from the request and the topology alone. No state is kept, so no checkpoint needs any.

use crate::{Mac, Network, Station};
use edge_dhcp::{DhcpOption, Ipv4Addrs, MessageType, Options, Packet};
use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use std::net::Ipv4Addr;

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
const SERVER_MAC: [u8; 6] = [0x52, 0x55, 0, 0, 0, 1];
const BROADCAST_MAC: [u8; 6] = [0xff; 6];
const TIME_TO_LIVE: u8 = 64;
const INFINITE_LEASE: u32 = u32::MAX;
/// Older clients drop a shorter message.
const MIN_MESSAGE_BYTES: usize = 300;
/// Every client accepts a message of this size.
const MAX_MESSAGE_BYTES: usize = 548;

/// The frame that answers `frame`, if that is a DHCP request from the station's own card.
pub(crate) fn answer(frame: &[u8], station: &Station, network: &Network) -> Option<Vec<u8>> {
    let TransportSlice::Udp(datagram) = SlicedPacket::from_ethernet(frame).ok()?.transport? else { return None };
    if datagram.destination_port() != SERVER_PORT {
        return None;
    }
    let request = Packet::decode(datagram.payload()).ok()?;
    if !request.chaddr.starts_with(&Mac::of(station.address).0) {
        return None;
    }
    let reply_type = reply_type(&request, station.address)?;
    let granted = (reply_type != MessageType::Nak).then_some(station.address);

    let routers = [network.gateway()];
    let name_servers = [network.name_server()];
    let mut options = vec![DhcpOption::MessageType(reply_type), DhcpOption::ServerIdentifier(network.gateway())];
    if granted.is_some() {
        options.push(DhcpOption::IpAddressLeaseTime(INFINITE_LEASE));
        options.push(DhcpOption::SubnetMask(network.subnet.netmask()));
        options.push(DhcpOption::HostName(&station.name));
        if network.routed {
            options.push(DhcpOption::Router(Ipv4Addrs::new(&routers)));
            options.push(DhcpOption::DomainNameServer(Ipv4Addrs::new(&name_servers)));
        }
    }
    let mut message = [0; MAX_MESSAGE_BYTES];
    let length = request.new_reply(granted, Options::new(&options)).encode(&mut message).ok()?.len();

    let headers = PacketBuilder::ethernet2(SERVER_MAC, BROADCAST_MAC)
        .ipv4(network.gateway().octets(), Ipv4Addr::BROADCAST.octets(), TIME_TO_LIVE)
        .udp(SERVER_PORT, CLIENT_PORT);
    let mut reply = Vec::new();
    headers.write_to_vec(&mut reply, &message[..length.max(MIN_MESSAGE_BYTES)]).ok()?;
    Some(reply)
}

/// How to answer a client that may have only `address`. Other kinds of message need no answer.
fn reply_type(request: &Packet<'_>, address: Ipv4Addr) -> Option<MessageType> {
    let mut request_type = None;
    // A client that renews its lease names its address in the header instead of an option.
    let mut wanted = request.ciaddr;
    for option in request.options.iter() {
        match option {
            DhcpOption::MessageType(found) => request_type = Some(found),
            DhcpOption::RequestedIpAddress(found) => wanted = found,
            _ => {}
        }
    }
    match request_type? {
        MessageType::Discover => Some(MessageType::Offer),
        MessageType::Request if wanted == address => Some(MessageType::Ack),
        MessageType::Request => Some(MessageType::Nak),
        _ => None,
    }
}
