//! Fills a central store on a thread of its own, so that a recorder never waits for the store.
//!
//! An upload holds every checkpoint that it has not sent against pruning, however long the store is away, and also
//! after it has given up.

use super::copier::{Copier, ImageForm};
use super::transfer::Copied;
use crate::error::{ClusterError, fatal};
use crate::layout;
use crate::source::{Source, clear_working_copy};
use crate::storage::{Directory, Location, ObjectStore};
use crate::threads::{lock, lower_priority, resume_panic};
use simuboost_engine::{Context, Error, Run};
use simuboost_store::{CheckpointId, Hold, Store};
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// After this many failures in a row, nodes no longer wait for the store.
const MAX_FAILURES: u32 = 3;

/// A copy that follows its run. Dropping it abandons it.
pub struct Upload {
    /// Where it goes.
    pub location: Location,
    /// The recorder's directory, if the run is to live only in the store.
    working_copy: Option<PathBuf>,
    /// Whether the store has to get every checkpoint from 0 on.
    expects_all: bool,
    progress: Arc<Progress>,
    thread: Mutex<Option<JoinHandle<io::Result<Copied>>>>,
}

/// What an upload shares with its thread.
#[derive(Default)]
struct Progress {
    hold: Arc<Hold>,
    state: Mutex<State>,
    changed: Condvar,
    finishing: AtomicBool,
    abandoned: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    /// The checkpoints that have been seen to arrive, which they do in ascending order.
    arrived: BTreeSet<CheckpointId>,
    /// Why the upload keeps failing.
    failure: Option<String>,
}

/// Gives the run once it has a checkpoint.
type OpenSource = Box<dyn Fn() -> io::Result<Option<Source>> + Send>;

impl Upload {
    /// Starts to upload a run that exists.
    pub fn of(source: &Source, to: &Location, context: &Context) -> Result<Self, Error> {
        let hold = Arc::<Hold>::default();
        // A destination that will not do is refused now, and not after the simulation.
        Copier::new(source.clone(), to, Arc::clone(&hold), Arc::default()).map_err(fatal)?;
        let source = source.clone();
        Self::start(Box::new(move || Ok(Some(source.clone()))), to, hold, context).map_err(fatal)
    }

    /// Starts to upload the recording that is about to begin with this `context`.
    ///
    /// It also gives the directory to record in, which is `output` unless that is in S3.
    pub fn behind(output: &Location, to: &Location, context: &Context) -> Result<(Self, PathBuf), Error> {
        let prepare = || -> io::Result<_> {
            for location in [output, to] {
                if !location.access()?.open()?.is_empty()? {
                    return Err(ClusterError::Occupied { location: location.to_string() }.into());
                }
            }
            let dir = output.access()?.local_dir()?;
            let is_working_copy = matches!(output, Location::S3 { .. });
            if is_working_copy {
                clear_working_copy(&dir, output)?;
            }
            let recording = dir.clone();
            let open = Box::new(move || open_recording(&recording));
            let mut upload = Self::start(open, to, context.hold_recording(), context)?;
            upload.working_copy = is_working_copy.then(|| dir.clone());
            upload.expects_all = true;
            Ok((upload, dir))
        };
        prepare().map_err(fatal)
    }

    fn start(open_source: OpenSource, to: &Location, hold: Arc<Hold>, context: &Context) -> io::Result<Self> {
        if let Some(warning) = to.access()?.warning() {
            context.note(warning);
        }
        let progress = Arc::new(Progress { hold, ..Progress::default() });
        let uploader =
            Uploader { open_source, to: to.clone(), progress: Arc::clone(&progress), context: context.clone() };
        let thread = std::thread::Builder::new().name("upload".into()).spawn(move || uploader.run())?;
        let thread = Mutex::new(Some(thread));
        Ok(Self { location: to.clone(), working_copy: None, expects_all: false, progress, thread })
    }

    /// Waits until the store has this checkpoint, and gives the newest that it has.
    pub(crate) fn wait_for(&self, id: CheckpointId, stopping: &dyn Fn() -> bool) -> Result<CheckpointId, Error> {
        let mut state = lock(&self.progress.state);
        loop {
            if let Some(&newest) = state.arrived.last().filter(|&&newest| newest >= id) {
                return Ok(newest);
            }
            if stopping() {
                return Err(Error::Interrupted);
            }
            if let Some(failure) = &state.failure {
                return Err(fatal(io::Error::other(failure.clone())));
            }
            state = self.progress.changed.wait_timeout(state, POLL * 4).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Sends the rest, with the logs and the finished simulations. `dir` holds the run on this host.
    ///
    /// After a failure, `simuboost copy` can send the rest, unless the error says that checkpoints were removed.
    pub fn finish(&self, dir: &Path) -> Result<Copied, Error> {
        self.progress.finishing.store(true, Relaxed);
        let thread = lock(&self.thread).take();
        let thread = thread.ok_or_else(|| fatal(io::Error::other("the upload has already ended")))?;
        let outcome = resume_panic(thread.join());
        self.check_nothing_is_lost(dir)?;
        let copied = outcome.map_err(|cause| {
            fatal(ClusterError::UploadUnfinished { cause, dir: dir.into(), location: self.location.to_string() })
        })?;
        if let Some(dir) = &self.working_copy {
            remove_packs_and_images(&Run::open(dir)?).map_err(fatal)?;
        }
        Ok(copied)
    }

    /// Fails if a checkpoint is in neither place. No prune does that, but a user who deletes files can.
    fn check_nothing_is_lost(&self, dir: &Path) -> Result<(), Error> {
        if !self.expects_all || self.location.is_same_directory(&Location::Directory(dir.into())) {
            return Ok(());
        }
        let mut present = lock(&self.progress.state).arrived.clone();
        present.extend(Store::list(dir)?);
        let all = present.last().into_iter().flat_map(|&newest| CheckpointId(0).through(newest));
        let lost: Vec<_> = all.filter(|id| !present.contains(id)).collect();
        let Some(&first) = lost.first() else { return Ok(()) };
        let location = self.location.to_string();
        Err(fatal(ClusterError::RemovedBeforeUpload { first, count: lost.len(), dir: dir.into(), location }))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.progress.abandoned.store(true, Relaxed);
    }
}

fn open_recording(dir: &Path) -> io::Result<Option<Source>> {
    if !Directory::new(dir).list(layout::CHECKPOINTS)?.keys().any(|name| layout::parse_manifest(name).is_some()) {
        return Ok(None);
    }
    let source = Source::open(&Location::Directory(dir.into()), None).map_err(io::Error::other)?;
    Ok(Some(Source { run: source.run.with_trust(true), ..source }))
}

/// Reduces a recording that has been uploaded to a working copy.
fn remove_packs_and_images(run: &Run) -> io::Result<()> {
    let local = Directory::new(run.dir());
    local.list(layout::PACKS)?.keys().try_for_each(|name| local.remove(name))?;
    // An image outside the run is the user's own file.
    let images = run.inputs().images;
    images.iter().filter_map(|image| layout::inside(&image.path).ok()).try_for_each(|name| local.remove(name))
}

/// The upload's thread.
struct Uploader {
    open_source: OpenSource,
    to: Location,
    progress: Arc<Progress>,
    context: Context,
}

impl Uploader {
    fn run(&self) -> io::Result<Copied> {
        lower_priority();
        let mut copier = None;
        let mut failures = 0;
        while !self.progress.finishing.load(Relaxed) {
            let outcome = self.catch_up(&mut copier);
            if self.progress.abandoned.load(Relaxed) {
                return Err(io::Error::other("abandoned"));
            }
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            let error = outcome.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| failures == 1) {
                self.context.note(format!("the upload is held up, and will be tried again: {error}"));
            }
            lock(&self.progress.state).failure = error.filter(|_| failures >= MAX_FAILURES);
            let resume = Instant::now() + if failures == 0 { POLL } else { RETRY_PAUSE };
            while Instant::now() < resume && !self.progress.finishing.load(Relaxed) {
                std::thread::sleep(POLL);
            }
        }
        self.catch_up(&mut copier)?;
        let mut copier = copier.ok_or_else(|| io::Error::other("nothing was recorded"))?;
        // `catch_up` looks only for the next checkpoint, and would not see those after one that is missing.
        copier.send_checkpoints(&|id| self.arrived(id))?;
        copier.send_rest()
    }

    /// Sends what has been recorded since the last call. The `copier` is made once there is a checkpoint.
    fn catch_up(&self, copier: &mut Option<Copier>) -> io::Result<()> {
        let progress = &*self.progress;
        if copier.is_none()
            && let Some(source) = (self.open_source)()?
        {
            let mut new = Copier::new(source, &self.to, Arc::clone(&progress.hold), Arc::clone(&progress.abandoned))?;
            new.send_inputs(ImageForm::FilesAndChunks)?;
            *copier = Some(new);
        }
        let newest = lock(&progress.state).arrived.last().copied();
        match copier {
            Some(copier) if newest.is_none_or(|id| copier.source_has(id.next())) => {
                copier.send_checkpoints(&|id| self.arrived(id))
            }
            _ => Ok(()),
        }
    }

    fn arrived(&self, id: CheckpointId) {
        lock(&self.progress.state).arrived.insert(id);
        self.progress.changed.notify_all();
    }
}
