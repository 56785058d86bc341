//! The datagrams of the push: a number, and then under AES-256-GCM a blob, an offset and bytes.
//!
//! Each stands alone, so they may arrive in any order. Noise is of no use here, because many nodes read the same
//! datagrams and there is no handshake. Only the producer seals them, so their number serves as the nonce.

use super::key::Key;
use crate::fetch::BlobId;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

const TAG_BYTES: usize = 16;
const NUMBER_BYTES: usize = 8;
pub(super) const OVERHEAD: usize = NUMBER_BYTES + 4 + 4 + TAG_BYTES;

/// Some bytes of a blob.
#[derive(Debug, PartialEq)]
pub(crate) struct Piece<'a> {
    pub blob: BlobId,
    pub offset: u32,
    pub bytes: &'a [u8],
}

pub(super) struct Codec(LessSafeKey);

impl Codec {
    pub fn new(key: &Key) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key.for_datagrams()).expect("the key has 256 bits")))
    }

    /// Appends a datagram. No `number` may be used twice.
    pub fn seal(&self, number: u64, piece: &Piece<'_>, out: &mut Vec<u8>) {
        out.extend(number.to_le_bytes());
        let start = out.len();
        out.extend(piece.blob.0.to_le_bytes());
        out.extend(piece.offset.to_le_bytes());
        out.extend_from_slice(piece.bytes);
        let tag = self.0.seal_in_place_separate_tag(nonce(number), Aad::empty(), &mut out[start..]);
        out.extend_from_slice(tag.expect("a datagram is short enough to seal").as_ref());
    }

    /// Gives the number and the content, or `None` for anything that the producer did not seal.
    pub fn open<'a>(&self, datagram: &'a mut [u8]) -> Option<(u64, Piece<'a>)> {
        let (number, sealed) = datagram.split_first_chunk_mut::<NUMBER_BYTES>()?;
        let number = u64::from_le_bytes(*number);
        let (blob, rest) = self.0.open_in_place(nonce(number), Aad::empty(), sealed).ok()?.split_first_chunk()?;
        let (offset, bytes) = rest.split_first_chunk()?;
        Some((number, Piece { blob: BlobId(u32::from_le_bytes(*blob)), offset: u32::from_le_bytes(*offset), bytes }))
    }
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untouched_datagram_under_the_same_key_opens() {
        let codec = Codec::new(&Key::random());
        let mut sealed = Vec::new();
        let piece = Piece { blob: BlobId(7), offset: 1440, bytes: b"a secret of the guest" };
        codec.seal(99, &piece, &mut sealed);
        assert_eq!(sealed.len(), piece.bytes.len() + OVERHEAD);
        assert!(!sealed.windows(6).any(|bytes| bytes == b"secret"));
        assert_eq!(codec.open(&mut sealed.clone()), Some((99, piece)));
        assert_eq!(Codec::new(&Key::random()).open(&mut sealed.clone()), None);
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            assert_eq!(codec.open(&mut changed[..at]), None);
            changed.clone_from(&sealed);
            changed[at] ^= 0x10;
            assert_eq!(codec.open(&mut changed), None);
        }
    }
}
