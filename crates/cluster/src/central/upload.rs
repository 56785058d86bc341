//! Fills a central store behind a recorder, which therefore never waits for it.

use super::copy::{Copier, occupied};
use super::source::clear_working_copy;
use super::{Copied, Directory, Location, Shelf, Source, layout};
use crate::{fatal, lock};
use simuboost_engine::{Context, Error};
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// After this many failures in a row, nobody waits for the store any longer.
const MAX_FAILURES: u32 = 3;
const NICENESS: i32 = 5;

/// A copy that follows its run. Dropping it abandons it.
pub struct Upload {
    /// Where it goes.
    pub location: Location,
    /// The recorder's directory, if the run is to live only in the store.
    working_copy: Option<PathBuf>,
    progress: Arc<Progress>,
    thread: Mutex<Option<JoinHandle<io::Result<Copied>>>>,
}

#[derive(Default)]
struct Progress {
    state: Mutex<State>,
    changed: Condvar,
    finishing: AtomicBool,
    abandoned: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    /// The store has this checkpoint and all before it.
    through: Option<u32>,
    /// Why it keeps failing.
    failure: Option<String>,
}

impl Upload {
    /// Of a run that exists.
    pub fn of(source: &Source, to: &Location, context: &Context) -> Result<Self, Error> {
        Copier::new(source.clone(), to, Arc::default()).map_err(fatal)?;
        let source = source.clone();
        Self::start(Box::new(move || Some(source.clone())), to, None, context).map_err(fatal)
    }

    /// Of a recording that is about to begin. Also gives the directory to record in: `output` if that is one.
    pub fn behind(output: &Location, to: &Location, context: &Context) -> Result<(Self, PathBuf), Error> {
        let prepare = || {
            for location in [output, to] {
                if !location.access()?.open()?.is_empty()? {
                    return Err(occupied(location));
                }
            }
            let dir = output.access()?.local_dir()?;
            let working_copy = matches!(output, Location::S3 { .. }).then(|| dir.clone());
            working_copy.as_ref().map_or(Ok(()), |dir| clear_working_copy(dir, output))?;
            context.needs.store(0, Relaxed);
            let (recorded, checkpoints) = (Location::Directory(dir.clone()), Directory::new(&dir));
            let once_begun = move || {
                let names = checkpoints.list(layout::CHECKPOINTS).ok()?;
                names.keys().find_map(|name| layout::parse_manifest(name))?;
                let source = Source::open(&recorded, None).ok()?;
                Some(Source { run: source.run.with_trust(true), ..source })
            };
            Ok((Self::start(Box::new(once_begun), to, working_copy, context)?, dir))
        };
        prepare().map_err(fatal)
    }

    fn start(
        source: Box<dyn Fn() -> Option<Source> + Send>,
        to: &Location,
        working_copy: Option<PathBuf>,
        context: &Context,
    ) -> io::Result<Self> {
        to.access()?.warning().inspect(|warning| context.note(warning));
        let progress = Arc::new(Progress::default());
        let follower = Follower { source, to: to.clone(), progress: Arc::clone(&progress), context: context.clone() };
        let thread = std::thread::Builder::new().name("upload".into()).spawn(move || follower.follow())?;
        Ok(Self { location: to.clone(), working_copy, progress, thread: Mutex::new(Some(thread)) })
    }

    /// Waits until the store has this checkpoint, and gives the newest that it has.
    pub(crate) fn await_checkpoint(&self, id: u32, stopping: &dyn Fn() -> bool) -> Result<u32, Error> {
        let mut state = lock(&self.progress.state);
        while state.through < Some(id) {
            if stopping() {
                return Err(Error::Interrupted);
            }
            if let Some(failure) = &state.failure {
                return Err(fatal(failure));
            }
            state = self.progress.changed.wait_timeout(state, POLL * 4).unwrap_or_else(|poison| poison.into_inner()).0;
        }
        Ok(state.through.unwrap_or(id))
    }

    /// Sends the rest, with the logs and the finished simulations. `dir` holds the run on this host.
    pub fn finish(&self, dir: &Path) -> Result<Copied, Error> {
        self.progress.finishing.store(true, Relaxed);
        let thread = lock(&self.thread).take().ok_or_else(|| fatal("the upload has already ended"))?;
        let copied = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|error| {
            fatal(format!(
                "{error}; the run is safe in {dir:?}, and `simuboost copy` sends the rest to {}",
                self.location
            ))
        })?;
        if let Some(dir) = &self.working_copy {
            let (local, inputs) = (Directory::new(dir), simuboost_engine::Run::open(dir)?.inputs());
            let images = inputs.images.iter().filter_map(|image| layout::inside(&image.path).ok().map(str::to_owned));
            let mut bulk = local.list(layout::PACKS).map_err(fatal)?.into_keys().chain(BTreeSet::from_iter(images));
            bulk.try_for_each(|name| local.remove(&name)).map_err(fatal)?;
        }
        Ok(copied)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.progress.abandoned.store(true, Relaxed);
    }
}

struct Follower {
    /// The run, once it has a checkpoint.
    source: Box<dyn Fn() -> Option<Source> + Send>,
    to: Location,
    progress: Arc<Progress>,
    context: Context,
}

impl Follower {
    fn follow(&self) -> io::Result<Copied> {
        // On Linux this holds for one thread and those that it starts.
        let _priority_is_optional = rustix::process::setpriority_process(None, NICENESS);
        let (mut copier, mut failures) = (None, 0);
        loop {
            let finishing = self.progress.finishing.load(Relaxed);
            match self.catch_up(&mut copier) {
                Ok(()) if finishing => return copier.ok_or_else(|| io::Error::other("nothing was recorded"))?.rest(),
                Err(error) if finishing => return Err(error),
                _ if self.progress.abandoned.load(Relaxed) => return Err(io::Error::other("abandoned")),
                Ok(()) => (failures, lock(&self.progress.state).failure) = (0, None),
                Err(error) => {
                    failures += 1;
                    if failures == 1 {
                        self.context.note(format!("the upload is held up, and will be tried again: {error}"));
                    }
                    lock(&self.progress.state).failure = (failures >= MAX_FAILURES).then(|| error.to_string());
                    std::thread::sleep(RETRY_PAUSE);
                }
            }
            std::thread::sleep(POLL);
        }
    }

    fn catch_up(&self, copier: &mut Option<Copier>) -> io::Result<()> {
        if copier.is_none()
            && let Some(source) = (self.source)()
        {
            let mut new = Copier::new(source, &self.to, Arc::clone(&self.progress.abandoned))?;
            new.inputs(true)?;
            *copier = Some(new);
        }
        let through = lock(&self.progress.state).through;
        let Some(copier) = copier.as_mut().filter(|copier| through.is_none_or(|id| copier.source_has(id + 1))) else {
            return Ok(());
        };
        copier.checkpoints(&|id| {
            lock(&self.progress.state).through = Some(id);
            self.context.needs.store(id, Relaxed);
            self.progress.changed.notify_all();
        })
    }
}
