//! Input for the guest: read ahead where it is there at the start, and otherwise sent down the serial port.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use simuboost_qemu::Library;
use simuboost_run::{Context, Error, Result, on};
use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

/// A pipe that is silent for this long may be waiting for the command's output.
const SILENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// A pipe may never end.
const MAX_PIPED_BYTES: u64 = 1 << 30;
/// Ctrl-]
const DETACH_KEY: u8 = 0x1d;
/// What a serial port holds.
const FIFO_BYTES: usize = 16;
const FRAME_BYTES: usize = 63;
const FRAME_PATIENCE: Duration = Duration::from_millis(200);
const MOMENT: Duration = Duration::from_micros(200);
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

/// Keeps cuts between frames, so that a restored guest does not take new input for the rest of an old frame.
#[derive(Default)]
pub(super) struct Frames {
    sending: AtomicBool,
    held: AtomicBool,
}

impl Frames {
    /// Lets the current frame finish, unless the guest has stopped reading, and holds back the next.
    pub(super) fn hold(&self) {
        self.held.store(true, SeqCst);
        let since = Instant::now();
        while self.sending.load(SeqCst) && since.elapsed() < FRAME_PATIENCE {
            std::thread::sleep(MOMENT);
        }
    }

    pub(super) fn release(&self) {
        self.held.store(false, SeqCst);
    }

    fn send(&self, part: &[u8], port: &mut Port) -> Option<()> {
        self.sending.store(true, SeqCst);
        while self.held.load(SeqCst) {
            self.sending.store(false, SeqCst);
            std::thread::sleep(MOMENT);
            self.sending.store(true, SeqCst);
        }
        let sent = port.send(&simuboost_guest::frame_input(part), Duration::MAX);
        self.sending.store(false, SeqCst);
        sent
    }
}

/// How bytes are sent.
#[derive(Clone)]
pub(super) enum Destination {
    /// In frames, so that the guest can tell where the input ends.
    Command(Arc<Frames>),
    /// As they are. At a terminal, the detach key sets the flag.
    Console(Arc<AtomicBool>),
}

/// Forwards input from two threads, which end with the input or with QEMU.
pub(super) fn forward(mut source: File, destination: Destination, mut port: Port) {
    let (queue, chunks) = sync_channel::<Vec<u8>>(QUEUED_CHUNKS);
    let sender = destination.clone();
    std::thread::spawn(move || {
        chunks.iter().try_for_each(|chunk| match &sender {
            Destination::Command(frames) if chunk.is_empty() => frames.send(&[], &mut port),
            Destination::Command(frames) => chunk.chunks(FRAME_BYTES).try_for_each(|part| frames.send(part, &mut port)),
            Destination::Console(_) => port.send(&chunk, Duration::MAX),
        })
    });
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        loop {
            let length = match source.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result.unwrap_or(0),
            };
            let bytes = buffer[..length].to_vec();
            if let Destination::Console(detached) = &destination
                && bytes.contains(&DETACH_KEY)
                && source.is_terminal()
            {
                return detached.store(true, SeqCst);
            }
            if queue.send(bytes).is_err() || length == 0 {
                return;
            }
        }
    });
}

/// The input of a serial port.
pub(super) struct Port {
    feed: PipeWriter,
    /// Only if QEMU logs the input.
    library: Option<Library>,
}

impl Port {
    pub(super) fn new(feed: PipeWriter, library: Option<Library>) -> Self {
        Self { feed, library }
    }

    /// Returns once the bytes are in the machine, so that the next checkpoint has them, unless it takes none.
    pub(super) fn send_promptly(&mut self, bytes: &[u8]) -> Option<()> {
        self.send(bytes, Duration::from_secs(1))
    }

    /// Sends each part after the last has arrived. A recording QEMU checks for room in the serial port when it reads
    /// a byte but delivers it later, so bytes that it has read ahead would overrun the port; it gets one at a time.
    fn send(&mut self, bytes: &[u8], patience: Duration) -> Option<()> {
        let delivered = || self.library.as_ref().map(Library::inputs_delivered).transpose().ok();
        for part in bytes.chunks(if self.library.is_some() { 1 } else { FIFO_BYTES }) {
            let (before, sent) = (delivered()?, Instant::now());
            self.feed.write_all(part).ok()?;
            let mut wait = Duration::from_micros(20);
            while (rustix::io::ioctl_fionread(&self.feed).ok()? > 0 || before.is_some() && delivered()? == before)
                && sent.elapsed() < patience
            {
                std::thread::sleep(wait);
                wait = (wait * 2).min(Duration::from_millis(5));
            }
        }
        Some(())
    }
}
