//! Standard output and standard error, each written by a thread of its own.
//!
//! A write blocks for as long as the reader does not read: a pager, a full pipe, or a terminal after Ctrl-S. Only these
//! two threads ever block on that, so the work goes on. Whoever has to wait for them stops waiting after a signal.

use super::signals;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// After a signal, a reader that takes nothing for this long is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) static STDOUT: LazyLock<Stream> = LazyLock::new(|| Stream::start(rustix::stdio::stdout()));
pub(super) static STDERR: LazyLock<Stream> = LazyLock::new(|| Stream::start(rustix::stdio::stderr()));

type Job = Box<dyn FnOnce() + Send>;

/// Runs the jobs that write to one stream, in order.
pub(super) struct Stream {
    descriptor: BorrowedFd<'static>,
    jobs: Sender<Job>,
    given_up: AtomicBool,
}

impl Stream {
    fn start(descriptor: BorrowedFd<'static>) -> Self {
        let (jobs, pending) = channel::<Job>();
        std::thread::spawn(move || pending.into_iter().for_each(|job| job()));
        Self { descriptor, jobs, given_up: AtomicBool::new(false) }
    }

    /// Queues `job`, and returns at once.
    pub(super) fn queue(&self, job: impl FnOnce() + Send + 'static) {
        // The thread ends only by a panic, which has been printed.
        let _ = self.jobs.send(Box::new(job));
    }

    /// Queues `job`, and waits for its result. There is none if a signal has come and the reader does not read.
    pub(super) fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (done, result) = channel();
        if !self.given_up.load(Relaxed) {
            self.queue(move || drop(done.send(job())));
        }
        while !self.given_up.load(Relaxed) {
            match result.recv_timeout(STALL_TIMEOUT) {
                Err(RecvTimeoutError::Timeout) if signals::received() && self.is_full() => {
                    self.given_up.store(true, Relaxed);
                }
                Err(RecvTimeoutError::Timeout) => {}
                result => return result.ok(),
            }
        }
        None
    }

    fn is_full(&self) -> bool {
        poll(&mut [PollFd::new(&self.descriptor, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
    }
}
