//! Decodes a `struct sockaddr`.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

/// The size of `struct sockaddr_storage`.
pub(crate) const MOST_BYTES: usize = 128;

/// An object with the `family`, and for the common ones the `path`, or the `address` and the `port`.
pub(crate) fn decode(bytes: &[u8]) -> Option<Value> {
    let (family, rest) = bytes.split_first_chunk()?;
    let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
    Some(match u16::from_le_bytes(*family) {
        1 => json!({"family": "AF_UNIX", "path": unix_path(rest)}),
        2 => json!({"family": "AF_INET", "address": Ipv4Addr::from(*rest.get(2..)?.first_chunk()?), "port": port()?}),
        10 => json!({"family": "AF_INET6", "address": Ipv6Addr::from(*rest.get(6..)?.first_chunk()?), "port": port()?}),
        16 => json!({"family": "AF_NETLINK"}),
        17 => json!({"family": "AF_PACKET"}),
        other => json!({"family": other.to_string()}),
    })
}

/// A name in the abstract namespace starts with a zero byte, which is shown as `@`.
fn unix_path(bytes: &[u8]) -> String {
    match bytes {
        [0, name @ ..] => format!("@{}", String::from_utf8_lossy(name)),
        _ => String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into(),
    }
}

#[test]
fn the_common_families_are_decoded_and_short_addresses_are_not() {
    let ipv4 = json!({"family": "AF_INET", "address": "127.0.0.1", "port": 8080});
    assert_eq!(decode(b"\x02\0\x1f\x90\x7f\0\0\x01\0\0\0\0\0\0\0\0"), Some(ipv4));
    let ipv6 = [b"\x0a\0\0\x35".as_slice(), &[0; 19], &[1]].concat();
    assert_eq!(decode(&ipv6), Some(json!({"family": "AF_INET6", "address": "::1", "port": 53})));
    assert_eq!(decode(b"\x01\0/run/x\0junk").unwrap()["path"], "/run/x");
    assert_eq!(decode(b"\x01\0\0name").unwrap()["path"], "@name");
    assert_eq!([decode(b"\x02\0\x1f\x90\x7f"), decode(b"\x02")], [None, None]);
}
