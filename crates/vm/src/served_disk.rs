//! A disk and the thread that serves it to one QEMU.

use crate::replaceable_image::ReplaceableImage;
use simuboost_disk::Disk;
use simuboost_hostview::{ExtraFile, Fetching, HostAccess, LiveView, MissListener, Rules, StoredView};
use simuboost_run::{Result, View, on};
use simuboost_store::{BaseImage, Checkpoint};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const SETTLE_LIMIT: Duration = Duration::from_secs(5);

/// Where a guest with a host view gets the host's files.
#[expect(missing_docs, reason = "the fields are the arguments of `LiveView`'s constructors")]
pub enum HostFiles<'a> {
    /// It is booting, and does not read them yet.
    NotYet,
    /// From this host, for a command that is about to start.
    New { rules: Rules, extra_files: &'a [ExtraFile], listener: MissListener },
    /// From the last checkpoint of its run, and what that lacks from this host, if it may.
    Continued { last: &'a Checkpoint, access: HostAccess, listener: MissListener },
    /// Only those that this checkpoint holds. It is the one at which a replay or an estimate ends.
    Recorded(&'a Checkpoint),
}

/// The host's files as a run holds them.
struct RecordedFiles {
    /// The whole disk of a checkpoint.
    image: Arc<ReplaceableImage>,
    view: Arc<StoredView>,
}

impl HostFiles<'_> {
    /// Returns the disk with the view, and the files if they are recorded ones.
    fn add_to(self, disk: Disk, fetching: Fetching) -> std::io::Result<(Disk, Option<RecordedFiles>)> {
        let live = match self {
            Self::NotYet => return Ok((disk.with_area(Arc::new(StoredView::default())), None)),
            Self::Recorded(end) => {
                let image = ReplaceableImage::new(View(end.clone()).whole_disk());
                let view = Arc::new(StoredView::new(image.clone()));
                return Ok((disk.with_area(view.clone()), Some(RecordedFiles { image, view })));
            }
            Self::New { rules, extra_files, listener } => LiveView::create(rules, extra_files, &disk, listener)?,
            Self::Continued { last, access, listener } => {
                LiveView::resume(View(last.clone()).whole_disk(), access, &disk, listener)?
            }
        };
        Ok((disk.with_area(Arc::new(live.with_fetching(fetching))), None))
    }
}

/// A guest's disk, served over NBD.
pub struct ServedDisk {
    /// Its content.
    pub disk: Disk,
    base: Arc<ReplaceableImage>,
    recorded_files: Option<RecordedFiles>,
    scratch_dir: PathBuf,
    failure: Receiver<std::io::Error>,
}

impl ServedDisk {
    /// Also returns the socket for QEMU. The thread ends when that is closed.
    pub fn start(
        base: Arc<dyn BaseImage>,
        view: Option<(HostFiles<'_>, Fetching)>,
        scratch_dir: &Path,
    ) -> Result<(Self, UnixStream)> {
        let failed = || on("set up the guest's disk in", scratch_dir);
        let base = ReplaceableImage::new(base);
        let disk = Disk::new(base.clone(), scratch_dir).map_err(failed())?;
        let (disk, recorded_files) = match view {
            Some((host_files, fetching)) => host_files.add_to(disk, fetching).map_err(failed())?,
            None => (disk, None),
        };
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
        Ok((Self { disk, base, recorded_files, scratch_dir: scratch_dir.to_owned(), failure }, client))
    }

    /// Whether the guest has asked for a part of a host file that was not [recorded](HostFiles::Recorded).
    pub fn has_lacked_host_files(&self) -> bool {
        self.recorded_files.as_ref().is_some_and(|files| files.view.failed_reads() > 0)
    }

    /// Serves a replay's next interval. The disk must equal that of `start`. Older checkpoints may then be pruned.
    pub(crate) fn move_to(&self, start: &Checkpoint, end: &Checkpoint) {
        self.base.replace(Arc::new(View(start.clone()).into_disk(self.base.size())));
        if let Some(files) = &self.recorded_files {
            files.image.replace(View(end.clone()).whole_disk());
        }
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
