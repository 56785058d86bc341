//! Writes the frames that pass the switch to a capture file that Wireshark and tcpdump read.

use crate::Frames;
use pcap_file::pcap::{PcapPacket, PcapWriteError, PcapWriter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::SystemTime;

/// A capture can go to a pipe. No frame moves and no cut is made while that is full, so its reader gets only this long.
const READER_TIMEOUT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

pub(crate) struct Pcap(PcapWriter<BufWriter<TimedFile>>);

impl Pcap {
    pub fn start(file: File) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&file, true)?;
        let mut writer = PcapWriter::new(BufWriter::new(TimedFile { file, timed_out: false })).map_err(io_error)?;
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

/// A non-blocking file, whose writes wait for room up to [`READER_TIMEOUT`].
struct TimedFile {
    file: File,
    timed_out: bool,
}

impl Write for TimedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while !self.timed_out {
            match self.file.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return written,
            }
            let mut room = [PollFd::new(&self.file, PollFlags::OUT)];
            self.timed_out = retry_on_intr(|| poll(&mut room, Some(&READER_TIMEOUT)))? == 0;
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "its reader has stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The library's own message leaves out the cause, such as a full disk, which is what the user needs.
fn io_error(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(cause) | PcapWriteError::FieldWriteFailed(_, cause) => cause,
        other => io::Error::other(other),
    }
}
