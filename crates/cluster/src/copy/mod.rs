//! Copies a run from one location to another, at once (`simuboost copy`) or while it is recorded (`--store`).

mod copier;
mod results;
mod transfer;
mod upload;

pub use transfer::Copied;
pub use upload::Upload;

use crate::error::fatal;
use crate::source::Source;
use crate::storage::{Directory, Location};
use copier::{Copier, ImageForm};
use simuboost_engine::{Context, Error};
use std::sync::Arc;
use transfer::Transfer;

impl Source {
    /// Sends what `to` lacks of the run as it is now. Interrupting loses nothing: the next copy goes on from there.
    pub fn copy_to(&self, to: &Location, context: &Context) -> Result<Copied, Error> {
        let copy = || {
            let mut copier = Copier::new(self.clone(), to, Arc::default(), Arc::clone(&context.interrupt))?;
            if let Some(warning) = to.access()?.warning() {
                context.note(warning);
            }
            copier.send_inputs(ImageForm::Files)?;
            copier.send_rest()
        };
        copy().map_err(|error| if context.interrupted() { Error::Interrupted } else { fatal(error) })
    }

    /// For a run in a bucket: adds the joins and finished simulations of the working copy to it.
    pub fn keep_results(&self) -> Result<(), Error> {
        let Location::S3 { .. } = self.location else { return Ok(()) };
        let transfer = Transfer::new(Arc::clone(&self.store), Arc::default());
        results::copy(&Directory::new(self.run.dir()), &self.run.inputs().homes, &transfer).map_err(fatal)
    }
}
