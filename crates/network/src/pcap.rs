//! A capture file that Wireshark and tcpdump read.

use crate::Frames;
use std::fs::File;
use std::io::{self, Write};
use std::time::SystemTime;

const MAGIC: u32 = 0xa1b2_c3d4;
const VERSION_2_4: u32 = 0x0004_0002;
const LONGEST_FRAME: u32 = 65535;
const ETHERNET: u32 = 1;

pub(crate) struct Pcap(File);

impl Pcap {
    pub fn start(mut file: File) -> io::Result<Self> {
        file.write_all([MAGIC, VERSION_2_4, 0, 0, LONGEST_FRAME, ETHERNET].map(u32::to_le_bytes).as_flattened())?;
        Ok(Self(file))
    }

    /// Nothing stays in a buffer, so the file can be read while it grows.
    pub fn write(&mut self, frames: &Frames) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (seconds, mut records) = (u32::try_from(now.as_secs()).unwrap_or(u32::MAX), Vec::new());
        for frame in frames.iter() {
            let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
            records.extend([seconds, now.subsec_micros(), length, length].map(u32::to_le_bytes).as_flattened());
            records.extend_from_slice(frame);
        }
        self.0.write_all(&records)
    }
}
