//! What a guest receives on its serial ports: the user's input on the first, and the line that lets it proceed on the second.

use crate::message::{Outbox, Report};
use crate::task::Task;
use rustix::event::{PollFd, PollFlags, poll};
use simuboost_guest::{FLUSH, PROCEED, frame_input};
use simuboost_qemu::Library;
use simuboost_run::Result;
use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

/// Ctrl-]
const DETACH_KEY: u8 = 0x1d;
/// What a serial port holds.
const FIFO_BYTES: usize = 16;
/// A command's input is sent in frames of this size, so that the guest can tell where the input ends.
const FRAME_BYTES: usize = 63;
/// A guest that takes no frame for this long has stopped reading.
const FRAME_TIMEOUT: Duration = Duration::from_millis(200);
const PROCEED_TIMEOUT: Duration = Duration::from_secs(1);
const SHORT_SLEEP: Duration = Duration::from_micros(200);
const QUEUED_CHUNKS: usize = 1024;

pub(super) struct Input {
    /// The user's input and the port for it, until the workload starts.
    pending: Option<(Arc<File>, Port)>,
    runs_command: bool,
    gate: Arc<FrameGate>,
    second_port: Port,
}

impl Input {
    pub(super) fn new([first, second]: [PipeWriter; 2], task: &Task, library: &Library) -> Self {
        let port = |feed| Port { feed, library: task.description.machine.is_exact().then(|| library.clone()) };
        Self {
            pending: task.local.input.clone().map(|source| (source, port(first))),
            runs_command: task.description.runs_command,
            gate: Arc::default(),
            second_port: port(second),
        }
    }

    /// Sends the line that the guest waits for. It is in the machine on return, so the next checkpoint has it.
    pub(super) fn let_guest_proceed(&mut self) -> Result<()> {
        Ok(self.second_port.send(PROCEED, PROCEED_TIMEOUT).ok_or(simuboost_qemu::Error::Gone)?)
    }

    /// The guest must be paused. It finds the request as soon as it runs.
    pub(super) fn request_flush(&mut self) -> Result<()> {
        Ok(self.second_port.send(FLUSH, Duration::ZERO).ok_or(simuboost_qemu::Error::Gone)?)
    }

    /// Starts two threads, which end with the input or with QEMU. One only reads, so that the detach key works even if
    /// the guest takes no input.
    pub(super) fn start_forwarding(&mut self, outbox: &Outbox) {
        let Some((source, mut port)) = self.pending.take() else { return };
        let (queue, chunks) = sync_channel::<Vec<u8>>(QUEUED_CHUNKS);
        let detach_key = (!self.runs_command && source.is_terminal()).then_some(DETACH_KEY);
        let gate = self.runs_command.then(|| Arc::clone(&self.gate));
        std::thread::spawn(move || {
            chunks.iter().try_for_each(|chunk| match &gate {
                Some(gate) if chunk.is_empty() => gate.send(&[], &mut port),
                Some(gate) => chunk.chunks(FRAME_BYTES).try_for_each(|part| gate.send(part, &mut port)),
                None => port.send(&chunk, Duration::MAX),
            })
        });
        let outbox = outbox.clone();
        std::thread::spawn(move || read_input(&source, detach_key, &queue, &outbox));
    }

    /// Lets the current frame finish, unless the guest has stopped reading, and holds back the next. A cut has to fall
    /// between two frames, or a restored guest would take its new input for the rest of an old frame.
    pub(super) fn hold(&self) {
        self.gate.held.store(true, SeqCst);
        let since = Instant::now();
        while self.gate.sending.load(SeqCst) && since.elapsed() < FRAME_TIMEOUT {
            std::thread::sleep(SHORT_SLEEP);
        }
    }

    pub(super) fn release(&self) {
        self.gate.held.store(false, SeqCst);
    }
}

/// Queues all of `source`, and then an empty chunk for its end.
fn read_input(mut source: &File, detach_key: Option<u8>, queue: &SyncSender<Vec<u8>>, outbox: &Outbox) {
    let mut buffer = [0; 4096];
    loop {
        let length = match source.read(&mut buffer) {
            Ok(length) => length,
            Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {
                // Another process may have made the file non-blocking. The next read reports any real failure.
                let _ = poll(&mut [PollFd::new(source, PollFlags::IN)], None);
                continue;
            }
            Err(error) => {
                outbox.note(format!("the guest's input ends here, because it cannot be read: {error}"));
                0
            }
        };
        let bytes = &buffer[..length];
        if detach_key.is_some_and(|key| bytes.contains(&key)) {
            return outbox.report(Report::Detached);
        }
        if queue.send(bytes.to_vec()).is_err() || length == 0 {
            return;
        }
    }
}

/// Lets a cut keep the next frame of input from being sent.
#[derive(Default)]
struct FrameGate {
    sending: AtomicBool,
    held: AtomicBool,
}

impl FrameGate {
    fn send(&self, part: &[u8], port: &mut Port) -> Option<()> {
        self.sending.store(true, SeqCst);
        while self.held.load(SeqCst) {
            self.sending.store(false, SeqCst);
            std::thread::sleep(SHORT_SLEEP);
            self.sending.store(true, SeqCst);
        }
        let sent = port.send(&frame_input(part), Duration::MAX);
        self.sending.store(false, SeqCst);
        sent
    }
}

/// The input of a serial port.
struct Port {
    feed: PipeWriter,
    /// Only if QEMU logs the input.
    library: Option<Library>,
}

impl Port {
    /// Sends each part after the last has arrived, or `timeout` has passed. Returns `None` if QEMU has ended.
    ///
    /// A recording QEMU checks for room in the serial port when it reads a byte, but delivers the byte later. Bytes that
    /// it has read ahead would overrun the port, so it gets one at a time.
    fn send(&mut self, bytes: &[u8], timeout: Duration) -> Option<()> {
        let delivered = || self.library.as_ref().map(Library::inputs_delivered).transpose().ok();
        for part in bytes.chunks(if self.library.is_some() { 1 } else { FIFO_BYTES }) {
            let before = delivered()?;
            let sent = Instant::now();
            self.feed.write_all(part).ok()?;
            let mut wait = Duration::from_micros(20);
            while (rustix::io::ioctl_fionread(&self.feed).ok()? > 0 || before.is_some() && delivered()? == before)
                && sent.elapsed() < timeout
            {
                std::thread::sleep(wait);
                wait = (wait * 2).min(Duration::from_millis(5));
            }
        }
        Some(())
    }
}
