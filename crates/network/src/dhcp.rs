//! Tells a guest that asks by DHCP the address that the topology gives it. No state is kept, so no checkpoint needs any.

use crate::{Mac, Network, Station};
use std::net::Ipv4Addr;

const IPV4: [u8; 2] = [8, 0];
const UDP: u8 = 17;
const SERVER_PORT: [u8; 2] = [0, 67];
const CLIENT_PORT: [u8; 2] = [0, 68];
const FIXED_BYTES: usize = 236;
const COOKIE: [u8; 4] = [99, 130, 83, 99];
/// Older clients drop a shorter message.
const MIN_BYTES: usize = 300;
const SERVER_MAC: [u8; 6] = [0x52, 0x55, 0, 0, 0, 1];

const PAD: u8 = 0;
const MASK: u8 = 1;
const ROUTER: u8 = 3;
const NAME_SERVER: u8 = 6;
const HOST_NAME: u8 = 12;
const WANTED_ADDRESS: u8 = 50;
const LEASE_SECONDS: u8 = 51;
const KIND: u8 = 53;
const SERVER: u8 = 54;
const END: u8 = 255;

const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;
const NAK: u8 = 6;

/// The answer, if `frame` is a request of the station's own.
pub(crate) fn answer(frame: &[u8], station: &Station, network: &Network) -> Option<Vec<u8>> {
    let packet = frame.get(12..)?.strip_prefix(&IPV4).filter(|packet| packet.get(9) == Some(&UDP))?;
    let datagram = packet.get(usize::from(packet[0] & 15) * 4..)?;
    let (request, options) = datagram.get(8..)?.split_first_chunk::<FIXED_BYTES>()?;
    let (options, address) = (options.strip_prefix(&COOKIE)?, station.address.octets());
    if datagram[2..4] != SERVER_PORT || request[28..34] != Mac::of(station.address).0 {
        return None;
    }
    let kind = match option(options, KIND)? {
        [DISCOVER] => OFFER,
        [REQUEST] if option(options, WANTED_ADDRESS).unwrap_or(&request[12..16]) == address => ACK,
        [REQUEST] => NAK,
        _ => return None,
    };
    let mut reply = [&[2], &request[1..44], &[0; FIXED_BYTES - 44], &COOKIE].concat();
    let mut add = |code, value: &[u8]| {
        reply.extend([code, u8::try_from(value.len()).expect("names are short")].iter().chain(value));
    };
    add(KIND, &[kind]);
    add(SERVER, &network.gateway().octets());
    if kind != NAK {
        add(LEASE_SECONDS, &u32::MAX.to_be_bytes());
        add(MASK, &network.subnet.netmask().octets());
        add(HOST_NAME, station.name.as_bytes());
        if network.routed {
            add(ROUTER, &network.gateway().octets());
            add(NAME_SERVER, &network.name_server().octets());
        }
        reply[16..20].copy_from_slice(&address);
    }
    reply.push(END);
    reply.resize(reply.len().max(MIN_BYTES), PAD);
    broadcast(network.gateway(), &reply)
}

fn option(mut options: &[u8], wanted: u8) -> Option<&[u8]> {
    loop {
        options = match options {
            [PAD, rest @ ..] => rest,
            [code, length, rest @ ..] if *code != END => match rest.split_at_checked(usize::from(*length))? {
                (value, _) if *code == wanted => return Some(value),
                (_, rest) => rest,
            },
            _ => return None,
        };
    }
}

fn broadcast(from: Ipv4Addr, message: &[u8]) -> Option<Vec<u8>> {
    let length = |headers| u16::try_from(headers + message.len()).ok().map(u16::to_be_bytes);
    let mut ip = [&[0x45, 0][..], &length(28)?, &[0, 0, 0, 0, 64, UDP, 0, 0], &from.octets(), &[255; 4]].concat();
    let sum = ip.as_chunks().0.iter().map(|&word| u16::from_be_bytes(word)).fold(0_u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    ip[10..12].copy_from_slice(&(!sum).to_be_bytes());
    Some([&[255; 6][..], &SERVER_MAC, &IPV4, &ip, &SERVER_PORT, &CLIENT_PORT, &length(8)?, &[0, 0], message].concat())
}
