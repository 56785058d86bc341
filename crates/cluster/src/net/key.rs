//! One simulation's secret, and the keys that derive from it.

use ring::aead::{AES_256_GCM, LessSafeKey, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

pub(super) const TAG_BYTES: usize = 16;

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

    /// Comparing two results takes constant time.
    pub(super) fn derive(&self, purpose: &str, context: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(&blake3::derive_key(purpose, &self.0), context)
    }

    /// Only one party may ever seal with the cipher for a purpose and context, since each counts from zero.
    pub(super) fn cipher(&self, purpose: &str, context: &[u8]) -> LessSafeKey {
        let key = UnboundKey::new(&AES_256_GCM, self.derive(purpose, context).as_bytes());
        LessSafeKey::new(key.expect("a hash is as long as a key"))
    }
}

pub(super) fn nonce(count: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&count.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}
