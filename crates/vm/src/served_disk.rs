//! A disk and the thread that serves it to one QEMU.

use simuboost_disk::Disk;
use simuboost_run::{Result, on};
use simuboost_store::BaseImage;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const SETTLE_LIMIT: Duration = Duration::from_secs(5);

/// A guest's disk, served over NBD.
pub struct ServedDisk {
    /// Its content.
    pub disk: Disk,
    scratch_dir: PathBuf,
    failure: Receiver<std::io::Error>,
}

impl ServedDisk {
    /// Also returns the socket for QEMU. The thread ends when that is closed.
    pub fn start(base: Arc<dyn BaseImage>, scratch_dir: &Path) -> Result<(Self, UnixStream)> {
        let failed = || on("set up the guest's disk in", scratch_dir);
        let disk = Disk::new(base, scratch_dir).map_err(failed())?;
        let (server, client) = UnixStream::pair().map_err(failed())?;
        let (report, failure) = channel();
        let served = disk.clone();
        // The socket stays open until the error has been sent, so the cause is known before QEMU shows any effect.
        let held_open = server.try_clone().map_err(failed())?;
        let serve = move || {
            if let Err(error) = served.serve(server) {
                // Nobody listens once the guest has ended.
                let _ = report.send(error);
            }
            drop(held_open);
        };
        std::thread::Builder::new().name("disk".into()).spawn(serve).map_err(failed())?;
        Ok((Self { disk, scratch_dir: scratch_dir.to_owned(), failure }, client))
    }

    /// Waits for the requests that have reached the server.
    pub fn settle(&self) {
        self.disk.wait_idle(SETTLE_LIMIT);
    }

    /// Fails if a request could not be served. A lost connection is left for QEMU's own error to explain.
    pub fn check(&self) -> Result<()> {
        use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
        match self.failure.try_recv() {
            Ok(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                Err(on("serve the guest's disk, whose changes are kept in", &self.scratch_dir)(error))
            }
            _ => Ok(()),
        }
    }
}
