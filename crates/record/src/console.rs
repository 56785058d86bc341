//! Follows the files that QEMU writes the serial ports to.

use simuboost_run::{Context, Event, Result, on};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

/// How soon output and the guest's signals are noticed.
pub(super) const TICK: Duration = Duration::from_millis(5);
/// Passes a port's output to the listener, from a thread of its own since the listener may block.
/// Dropping it waits until all output has been passed on.
pub(super) struct Echo(Option<(Sender<()>, JoinHandle<()>)>);

impl Echo {
    pub(super) fn start(path: &Path, context: Context) -> Result<Self> {
        let mut file = File::open(path).map_err(on("read", path))?;
        let (alive, ending) = channel();
        let thread = std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let last = ending.recv_timeout(4 * TICK) != Err(RecvTimeoutError::Timeout);
                while let Ok(length @ 1..) = file.read(&mut buffer) {
                    context.report(Event::Output(&buffer[..length]));
                }
                if last {
                    return;
                }
            }
        });
        Ok(Self(Some((alive, thread))))
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _the_listener_reported_its_own_panic = thread.join();
        }
    }
}
