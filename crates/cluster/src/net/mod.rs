//! Authenticated and encrypted traffic between hosts: connections over TCP, and datagrams to a multicast group.

mod channel;
mod datagram;
pub(crate) mod files;
mod key;
mod listener;
mod multicast;
mod token_bucket;

pub(crate) use channel::Channel;
pub(crate) use key::{Key, random};
pub(crate) use listener::Listener;
pub(crate) use multicast::{Receiver, Sender};
pub(crate) use token_bucket::TokenBucket;

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
