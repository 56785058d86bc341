//! Input for the guest: read ahead where it is there at the start, and otherwise sent down the serial port.

use crate::error::on;
use crate::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use simuboost_qemu::Library;
use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;
use tempfile::NamedTempFile;

/// A pipe that is silent for this long may be waiting for the command's output.
const SILENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// A pipe may never end.
const MAX_PIPED_BYTES: u64 = 1 << 30;
/// Ctrl-]
const DETACH_KEY: u8 = 0x1d;
const QUEUED_CHUNKS: usize = 1024;

/// The part of standard input that goes into the guest's disk.
pub(super) struct ReadAhead(Option<NamedTempFile>);

impl ReadAhead {
    /// Leaves `input` empty if it ended.
    pub(super) fn from(input: &mut Option<File>, run_dir: &Path, context: &Context) -> Result<Self> {
        let Some(source) = input.as_mut().filter(|source| !source.is_terminal()) else { return Ok(Self(None)) };
        let regular = source.metadata().is_ok_and(|metadata| metadata.is_file());
        let mut copy = NamedTempFile::new_in(run_dir).map_err(on("write in", run_dir))?;
        let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
        while (regular || total < MAX_PIPED_BYTES)
            && poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&SILENCE)) == Ok(1)
        {
            if context.interrupted() {
                return Err(Error::Interrupted);
            }
            let length = source.read(&mut buffer).map_err(on("read", "standard input"))?;
            if length == 0 {
                *input = None;
                break;
            }
            copy.write_all(&buffer[..length]).map_err(on("write in", run_dir))?;
            total += length as u64;
        }
        Ok(Self((total > 0).then_some(copy)))
    }

    pub(super) fn path(&self) -> Option<PathBuf> {
        self.0.as_ref().map(|file| file.path().to_owned())
    }
}

/// How bytes are sent.
pub(super) enum Destination {
    /// In frames, so that the guest can tell where the input ends.
    Command,
    /// As they are. At a terminal, the detach key sets the flag.
    Console(Arc<AtomicBool>),
}

/// Forwards input from two threads, which end with the input or with QEMU.
pub(super) fn forward(mut source: File, destination: Destination, port: PipeWriter, library: Library) {
    let (queue, chunks) = sync_channel(QUEUED_CHUNKS);
    std::thread::spawn(move || deliver(&chunks, port, &library));
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        loop {
            let length = match source.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result.unwrap_or(0),
            };
            let bytes = match &destination {
                Destination::Command => simuboost_guest::frame_input(&buffer[..length]),
                Destination::Console(detached) if buffer[..length].contains(&DETACH_KEY) && source.is_terminal() => {
                    return detached.store(true, Relaxed);
                }
                Destination::Console(_) => buffer[..length].to_vec(),
            };
            if queue.send(bytes).is_err() || length == 0 {
                return;
            }
        }
    });
}

/// One byte at a time, each after the last has arrived. A recording QEMU checks for room in the serial port when it
/// reads a byte but delivers it later, so bytes that it has read ahead would overrun the port.
fn deliver(chunks: &Receiver<Vec<u8>>, mut port: PipeWriter, library: &Library) -> Option<()> {
    for byte in chunks.iter().flatten() {
        let before = library.inputs_delivered().ok()?;
        port.write_all(&[byte]).ok()?;
        let mut wait = Duration::from_micros(20);
        while library.inputs_delivered().ok()? == before {
            std::thread::sleep(wait);
            wait = (wait * 2).min(Duration::from_millis(5));
        }
    }
    Some(())
}
