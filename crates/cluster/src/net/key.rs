//! The secret that the producer shares with its nodes, and the keys that derive from it.

use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("Linux supplies random bytes");
    bytes
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Key([u8; 32]);

impl Key {
    pub fn random() -> Self {
        Self(random())
    }

    pub(super) fn for_connections(&self) -> [u8; 32] {
        blake3::derive_key("simuboost 2 connections", &self.0)
    }

    pub(super) fn for_datagrams(&self) -> [u8; 32] {
        blake3::derive_key("simuboost 2 datagrams", &self.0)
    }
}
