//! A network card: a virtio device that replays, its socket, and a look at its receive ring.

use crate::{Error, Qmp, failed};
use serde_json::json;
use simuboost_network::{Mac, Ring, RingState};
use std::os::unix::net::UnixStream;

const OPTIONS: [&str; 4] = [
    // 7.2 sends from a bottom half that is not logged. A timer is, and one of no length is the same after any stop.
    "tx=timer,x-txtimer=0",
    // Each frame takes one buffer and no filter drops any, so the ring counts the frames that the guest has received.
    "mrg_rxbuf=off,ctrl_vq=off,ctrl_rx=off,ctrl_vlan=off,ctrl_rx_extra=off,ctrl_mac_addr=off,ctrl_guest_offloads=off",
    // The notification state of event_idx is in no saved state.
    "event_idx=off,guest_announce=off",
    "romfile=",
];

/// QEMU's arguments for card `number`, whose socket it finds at `fd`.
pub(crate) fn arguments(number: usize, mac: Mac, fd: i32, logged: bool) -> Vec<String> {
    let device = format!("virtio-net-pci,id=card{number},netdev=cable{number},mac={mac},{}", OPTIONS.join(","));
    let mut arguments = vec!["-netdev".into(), format!("socket,id=cable{number},fd={fd}"), "-device".into(), device];
    if logged {
        // In a replay it supplies the frames from the log, and lets none out.
        arguments.extend(["-object".into(), format!("filter-replay,id=log{number},netdev=cable{number}")]);
    }
    arguments
}

/// The sockets of one card. Each pair has our end first.
pub(crate) struct Sockets {
    pub frames: (UnixStream, UnixStream),
    /// A monitor of its own, so that frames do not wait for a cut's commands.
    pub monitor: (UnixStream, UnixStream),
}

/// The supervisor's side of a card.
pub struct Card {
    /// Carries its frames.
    pub socket: UnixStream,
    /// Looks at its receive ring.
    pub ring: Ring,
}

impl Sockets {
    pub(crate) fn new() -> Result<Self, Error> {
        let pair = || UnixStream::pair().map_err(failed("create a socket"));
        Ok(Self { frames: pair()?, monitor: pair()? })
    }

    /// Once QEMU has built its machine.
    pub(crate) fn into_card(self, number: usize) -> Result<Card, Error> {
        self.make_blocking()?;
        drop(self.monitor.1);
        let mut qmp = Qmp::new(self.monitor.0);
        let mut address = 0;
        qmp.call([("qmp_capabilities", json!({}))])?;
        let ring = move || look(&mut qmp, number, &mut address).map_err(std::io::Error::other);
        Ok(Card { socket: self.frames.0, ring: Box::new(ring) })
    }

    /// Once QEMU has built its machine: reads and drops its frames until it ends.
    pub(crate) fn discard_frames(self) -> Result<(), Error> {
        self.make_blocking()?;
        let mut frames = self.frames.0;
        let discard = move || std::io::copy(&mut frames, &mut std::io::sink());
        std::thread::Builder::new().name("frames".into()).spawn(discard).map(drop).map_err(failed("start a thread"))
    }

    /// A frame that QEMU cannot write at once would stay queued in it, and complete at an unlogged moment.
    fn make_blocking(&self) -> Result<(), Error> {
        self.frames.1.set_nonblocking(false).map_err(failed("set up a network card"))
    }
}

/// `address` is where the ring was last time, which spares a round trip.
fn look(qmp: &mut Qmp, number: usize, address: &mut u64) -> Result<RingState, Error> {
    let queue = json!({"path": format!("/machine/peripheral/card{number}/virtio-backend"), "queue": 0});
    let status = ("x-query-virtio-queue-status", queue);
    qmp.forget_events();
    let (queue, index) = if *address == 0 {
        let [queue] = qmp.call([status])?;
        (queue, json!(null))
    } else {
        let read = json!({"command-line": format!("xp /1hx {:#x}", address.saturating_add(2))});
        qmp.call([status, ("human-monitor-command", read)])?.into()
    };
    let filled = queue["used-idx"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
    let before = std::mem::replace(address, queue["vring-avail"].as_u64().unwrap_or(0));
    let index = index.as_str().filter(|_| before == *address).and_then(|text| text.rsplit_once("0x"));
    let offered = index.and_then(|(_, digits)| u16::from_str_radix(digits.trim(), 16).ok());
    Ok(RingState { address: *address, offered: offered.unwrap_or(filled), filled })
}
