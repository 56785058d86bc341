//! Frames in the one form in which they travel and are stored: each after its length in 32 bits, highest byte first.

use std::io;
use std::ops::RangeInclusive;

const HEAD_BYTES: usize = 4;
/// From a bare header to 1,500 bytes with a VLAN tag. Any card's buffer holds that.
const FRAME_BYTES: RangeInclusive<usize> = 14..=1518;

/// Whole frames of a valid size, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frames(Vec<u8>);

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

impl Frames {
    /// Checks bytes that were stored, or that came from another host.
    pub fn parse(mut bytes: Vec<u8>) -> io::Result<Self> {
        match Self::take(&mut bytes) {
            (frames, 0) if bytes.is_empty() => Ok(frames),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is cut short, or has an impossible size")),
        }
    }

    /// Takes the whole frames from the start of a stream, and counts those that it drops for their size.
    pub(crate) fn take(stream: &mut Vec<u8>) -> (Self, u64) {
        let mut frames = Self::default();
        let mut dropped = 0;
        let mut rest = &stream[..];
        while let Some((frame, after)) = split(rest) {
            if FRAME_BYTES.contains(&frame.len()) {
                frames.push(frame);
            } else {
                dropped += 1;
            }
            rest = after;
        }
        stream.drain(..stream.len() - rest.len());
        (frames, dropped)
    }

    pub(crate) fn push(&mut self, frame: &[u8]) {
        self.0.extend(u32::try_from(frame.len()).expect("frames are small").to_be_bytes());
        self.0.extend_from_slice(frame);
    }

    /// Each frame.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(split(&self.0), |(_, rest)| split(rest)).map(|(frame, _)| frame)
    }

    /// All of them, with their lengths.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<'a> FromIterator<&'a [u8]> for Frames {
    fn from_iter<T: IntoIterator<Item = &'a [u8]>>(frames: T) -> Self {
        let mut all = Self::default();
        frames.into_iter().filter(|frame| FRAME_BYTES.contains(&frame.len())).for_each(|frame| all.push(frame));
        all
    }
}
