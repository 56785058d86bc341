//! Authenticated and encrypted traffic between hosts: streams over TCP, and datagrams to a multicast group.

mod channel;
mod datagram;
mod door;
mod key;
mod multicast;
mod token_bucket;
pub(crate) mod tree;

pub(crate) use channel::Channel;
pub(crate) use door::Door;
pub(crate) use key::{Key, random};
pub(crate) use multicast::{Receiver, Sender};
pub(crate) use token_bucket::TokenBucket;
