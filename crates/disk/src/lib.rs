//! The guest's disk: a read-only base [`Image`] under a copy-on-write overlay, served to QEMU over NBD.
//!
//! Because every request passes through here, a checkpoint learns which blocks changed, and when none is in flight.
#![forbid(unsafe_code)]

mod activity;
mod extents;
mod fingerprint;
mod image;
mod nbd;
mod overlay;
mod qcow2_writer;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use activity::Activity;
pub use extents::data_extents;
pub use fingerprint::fingerprint;
pub use image::{Error, Format, Image, Result};
pub use overlay::Frozen;
use overlay::Overlay;
pub use qcow2_writer::Qcow2Writer;
use simuboost_store::BaseImage;

/// A writable disk over a base image that is never written. Clones share the disk.
#[derive(Clone)]
pub struct Disk {
    overlay: Arc<Overlay>,
    activity: Arc<Activity>,
}

impl Disk {
    /// Written blocks go to an unlinked file in `scratch_dir`.
    pub fn new(base: Arc<dyn BaseImage>, scratch_dir: &Path) -> io::Result<Self> {
        Ok(Self { overlay: Arc::new(Overlay::new(base, scratch_dir)?), activity: Arc::default() })
    }

    /// The size in bytes: the base's, rounded up to whole sectors as QEMU does.
    pub fn size(&self) -> u64 {
        self.overlay.size()
    }

    /// Answers one NBD client, in order, until it disconnects.
    ///
    /// A failure of the base or the scratch file closes the connection and is returned.
    pub fn serve(&self, socket: UnixStream) -> io::Result<()> {
        socket.set_nonblocking(false)?;
        let socket = Arc::new(socket);
        self.activity.connect(socket.clone());
        let outcome = nbd::serve(&socket, &self.overlay, &self.activity);
        self.activity.disconnect();
        outcome
    }

    /// Waits until no request is unread in the socket or unanswered. False if that took longer than `timeout`.
    pub fn wait_idle(&self, timeout: Duration) -> bool {
        self.activity.wait_idle(timeout)
    }

    /// How many requests the client has made.
    pub fn requests(&self) -> u64 {
        self.activity.requests()
    }

    /// Reads the present content, with zeros past the end. It does not count in [`Frozen::base_blocks_read`].
    pub fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        self.overlay.read(offset, buf)
    }

    /// Takes the blocks written since the last freeze, in constant time.
    pub fn freeze(&self) -> Frozen {
        self.overlay.freeze()
    }
}
