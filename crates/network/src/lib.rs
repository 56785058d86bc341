//! Ethernet between guests, with every frame accounted for. It knows nothing of QEMU.
//!
//! A [`Switch`] only decides where frames go. Each guest's [`Port`] keeps a frame until the guest is known to have it,
//! so at a cut the ports hold exactly the frames in flight.
#![forbid(unsafe_code)]

mod dhcp;
mod frames;
mod pcap;
mod port;
mod switch;
mod topology;

pub use frames::Frames;
pub use ipnet::Ipv4Net;
pub use port::{FrameCounts, Port, Ring, RingState};
pub use switch::{Plug, Station, Switch};
pub use topology::{Interface, Mac, Network, check_name};

use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
