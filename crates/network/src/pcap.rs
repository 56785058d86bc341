//! Writes the frames that pass the switch to a capture file that Wireshark and tcpdump read.

use crate::Frames;
use pcap_file::pcap::{PcapPacket, PcapWriteError, PcapWriter};
use std::fs::File;
use std::io::{self, BufWriter};
use std::time::SystemTime;

pub(crate) struct Pcap(PcapWriter<BufWriter<File>>);

impl Pcap {
    pub fn start(file: File) -> io::Result<Self> {
        let mut writer = PcapWriter::new(BufWriter::new(file)).map_err(io_error)?;
        writer.flush().map_err(io_error)?;
        Ok(Self(writer))
    }

    /// Leaves nothing in the buffer, so that the file can be read while it grows.
    pub fn write(&mut self, frames: &Frames) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for frame in frames.iter() {
            let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
            let packet = PcapPacket::new(now, length, frame).map_err(io::Error::other)?;
            self.0.write_packet(&packet).map_err(io_error)?;
        }
        self.0.flush().map_err(io_error)
    }
}

/// The library's own message leaves out the cause, such as a full disk, which is what the user needs.
fn io_error(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(cause) | PcapWriteError::FieldWriteFailed(_, cause) => cause,
        other => io::Error::other(other),
    }
}
