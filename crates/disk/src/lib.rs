//! The guest's disk: a read-only base [`Image`] under a copy-on-write overlay, served to QEMU over NBD.
//!
//! Because every request passes through here, a checkpoint learns which blocks changed, and when none is in flight.
#![forbid(unsafe_code)]

mod activity;
mod area;
mod extents;
mod fingerprint;
mod image;
mod nbd;
mod overlay;
mod qcow2;
mod qcow2_header;
mod qcow2_writer;
mod scratch;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use activity::Activity;
pub use area::{Availability, ReadOnlyArea};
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
    area: Option<Arc<dyn ReadOnlyArea>>,
}

impl Disk {
    /// Written blocks go to an unlinked file in `scratch_dir`.
    pub fn new(base: Arc<dyn BaseImage>, scratch_dir: &Path) -> io::Result<Self> {
        Ok(Self { overlay: Arc::new(Overlay::new(base, scratch_dir)?), activity: Arc::default(), area: None })
    }

    /// Extends the disk to the end of `area`, and leaves the client's reads there to it.
    #[must_use]
    pub fn with_area(self, area: Arc<dyn ReadOnlyArea>) -> Self {
        Self { area: Some(area), ..self }
    }

    /// Whether this byte lies in the read-only area.
    pub fn is_read_only(&self, offset: u64) -> bool {
        self.area.as_ref().is_some_and(|area| area.range().contains(&offset))
    }

    /// The size in bytes: the base's, rounded up to whole sectors as QEMU does, or the end of the read-only area.
    pub fn size(&self) -> u64 {
        self.area.as_ref().map_or(self.overlay.size(), |area| area.range().end)
    }

    /// Answers one NBD client, in order, until it disconnects.
    ///
    /// A failure of the base or the scratch file closes the connection and is returned.
    pub fn serve(&self, socket: UnixStream) -> io::Result<()> {
        socket.set_nonblocking(false)?;
        let socket = Arc::new(socket);
        self.activity.connect(socket.clone());
        let outcome = nbd::serve(&socket, self);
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

    /// Writes as the client would, but also into the read-only area.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.overlay.write(offset, bytes)
    }

    /// Takes the blocks written since the last freeze, in constant time.
    pub fn freeze(&self) -> Frozen {
        self.overlay.freeze()
    }
}

impl BaseImage for Disk {
    fn size(&self) -> u64 {
        Disk::size(self)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        Disk::read_at(self, offset, buf)
    }
}
