//! A port's account against a card that takes frames when it likes, and the switch against frames of any shape.

use simuboost_network::{Frames, Mac, Network, Plug, Port, RingState, Station, Switch};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

const RING: u16 = 16;
/// The frame's type, and the start of an IPv4 packet of 276 bytes that holds UDP.
const IP_HEADER: &[u8] = &[8, 0, 0x45, 0, 1, 20, 0, 0, 0, 0, 64, 17];
/// A datagram of 256 bytes from port 68 to port 67.
const UDP_HEADER: &[u8] = &[0, 68, 0, 67, 1, 0];
const REQUEST_BY_ETHERNET: &[u8] = &[1, 1, 6];

fn numbered(number: u32) -> Vec<u8> {
    [&[0; 12][..], &number.to_be_bytes()].concat()
}

#[test]
fn at_any_cut_each_frame_is_either_received_or_in_flight() {
    // The ring's counts wrap around early on.
    let ring = Arc::new(Mutex::new(RingState { address: 1, offered: u16::MAX - 40, filled: u16::MAX - 40 }));
    let (ours, mut card) = UnixStream::pair().unwrap();
    let look = Arc::clone(&ring);
    let port = Port::start(ours, Some(Box::new(move || Ok(*look.lock().unwrap()))), |_| {}).unwrap();
    let mut choose = fastrand::Rng::with_seed(1);
    let mut sent = 0;
    let mut received = 0;
    for _ in 0..300 {
        let burst: Vec<_> = (sent..sent + choose.u32(0..20)).map(numbered).collect();
        sent += u32::try_from(burst.len()).unwrap();
        port.deliver(&burst.iter().map(Vec::as_slice).collect());
        for _ in 0..choose.u32(0..20).min(sent - received) {
            let filled = ring.lock().unwrap().filled;
            ring.lock().unwrap().offered = filled.wrapping_add(RING);
            let mut frame = [0; 20];
            card.read_exact(&mut frame).unwrap();
            assert_eq!(frame[4..], numbered(received));
            ring.lock().unwrap().filled = filled.wrapping_add(1);
            received += 1;
        }
        port.settle().unwrap();
        let (frames, counts) = port.in_flight();
        assert!(frames.iter().eq((received..sent).map(numbered)) && counts.received == u64::from(received));
        assert!(rustix::io::ioctl_fionread(&card).unwrap() <= 20 * u64::from(RING), "more than the ring has room for");
    }
    assert!(received > 1000);
}

#[test]
fn no_frame_upsets_the_switch_or_leaves_its_network() {
    let networks = vec![Network::usual("one", 0), Network::usual("two", 1)];
    let address = networks[0].guest_addresses().next().unwrap();
    let switch = Switch::new(networks, None);
    let (outbox, delivered) = channel();
    for (number, network) in [0, 0, 1].into_iter().enumerate() {
        let station = Some(Station { name: "a".into(), address }).filter(|_| number == 0);
        let outbox = outbox.clone();
        switch.plug(Plug { network, station, deliver: Box::new(move |_| outbox.send(number).unwrap()) });
    }
    let mut discover = [0; 290];
    for (at, bytes) in [(12, IP_HEADER), (34, UDP_HEADER), (42, REQUEST_BY_ETHERNET), (70, &Mac::of(address).0)] {
        discover[at..][..bytes.len()].copy_from_slice(bytes);
    }
    discover[..6].fill(255);
    // The cookie of DHCP, the option that makes this a DISCOVER, and the end of the options.
    discover[278..286].copy_from_slice(&[99, 130, 83, 99, 53, 1, 1, 255]);
    let mut choose = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut frame =
            discover[..if choose.bool() { discover.len() } else { choose.usize(..discover.len()) }].to_vec();
        frame.iter_mut().skip(6).for_each(|byte| *byte = if choose.u8(..) < 3 { choose.u8(..) } else { *byte });
        switch.forward(0, &Frames::from_iter([&frame[..]]));
    }
    let delivered: Vec<_> = delivered.try_iter().collect();
    assert_eq!([0, 1, 2].map(|plug| delivered.contains(&plug)), [true, true, false]);
    assert!(Frames::parse(vec![0, 0, 0, 20, 1]).is_err() && Frames::parse(vec![0, 0, 0, 1, 1]).is_err());
}

#[test]
fn a_capture_whose_reader_has_stopped_ends_and_frames_go_on() {
    let (_reader, writer) = std::io::pipe().unwrap();
    let switch = Switch::new(vec![Network::usual("one", 0)], Some(std::os::fd::OwnedFd::from(writer).into()));
    let (sender, delivered) = channel();
    switch.plug(Plug { network: 0, station: None, deliver: Box::new(drop) });
    switch.plug(Plug { network: 0, station: None, deliver: Box::new(move |_| sender.send(()).unwrap()) });
    let broadcast = Frames::from_iter([&[255; 1500][..]]);
    // This is more than any pipe holds by default.
    (0..1000).for_each(|_| switch.forward(0, &broadcast));
    assert_eq!(delivered.try_iter().count(), 1000);
    assert_eq!(switch.check_capture().unwrap_err().kind(), std::io::ErrorKind::TimedOut);
}
