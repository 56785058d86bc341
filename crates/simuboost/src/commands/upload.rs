//! The upload that accompanies `record`, `run` and `simulate` when the run is also to be in a central store.

use crate::args::{Destination, usage};
use simuboost_cluster::{Location, Source, Upload};
use simuboost_engine::{Context, Error, Event, RecordOptions, Retention, Run};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct RunUpload {
    /// It is `None` if nothing has to be uploaded.
    pub running: Option<Arc<Upload>>,
    /// The recorder could not prune what had not been sent, so its retention is applied again at the end.
    retention: Retention,
}

impl RunUpload {
    /// Follows the recording that `options` describe. For an `-o` in S3, they get a local directory to record in.
    pub fn behind(options: &mut RecordOptions, destination: Destination, context: &Context) -> Result<Self, Error> {
        let output = Location::parse(options.output.as_os_str()).map_err(usage)?;
        let (to, retention) = match (destination, &output) {
            (Destination::Store(_), Location::S3 { .. }) => return Err(usage("with --store, -o must be a directory")),
            (Destination::Store(store), _) => (store, options.retention),
            (Destination::Nowhere, Location::Directory(_)) => return Ok(Self::default()),
            (Destination::OwnDirectory, Location::Directory(_)) => (output.clone(), options.retention),
            // The working copy loses all its packs anyway.
            (_, Location::S3 { .. }) => (output.clone(), Retention::default()),
        };
        let (upload, dir) = Upload::behind(&output, &to, context)?;
        options.output = dir;
        Ok(Self { running: Some(Arc::new(upload)), retention })
    }

    /// Uploads a run that exists.
    pub fn of(source: &Source, destination: Destination, context: &Context) -> Result<Self, Error> {
        let to = match (&destination, &source.location) {
            (Destination::Store(store), _) => store,
            (Destination::OwnDirectory, own @ Location::Directory(_)) => own,
            _ => return Ok(Self::default()),
        };
        Ok(Self { running: Some(Arc::new(Upload::of(source, to, context)?)), ..Self::default() })
    }

    /// Leaves out the prune at the end, so that an unfinished simulation can be resumed.
    pub fn keep_all_checkpoints(&mut self) {
        self.retention = Retention::default();
    }

    /// Sends the rest, and gives a line for the user.
    pub fn finish(self, run: &Run, context: &Context) -> Result<String, Error> {
        let Some(upload) = self.running else { return Ok(String::new()) };
        context.report(Event::Preparing("uploading the rest"));
        let copied = upload.finish(run.dir())?;
        if self.retention != Retention::default()
            && let Err(error) = simuboost_engine::prune(run.dir(), &self.retention, false)
        {
            context.note(format!("old checkpoints could not be pruned: {error}"));
        }
        Ok(super::copy::summary(&copied, &upload.location))
    }
}
