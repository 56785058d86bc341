//! Options that several verbs share.

mod analyses;
mod cluster;
mod config;
mod guest;
mod network;
mod recording;
mod sampling;
mod topology;
pub mod units;

pub use analyses::{AnalysisArgs, ReplayArgs, Restore};
pub use cluster::{ClusterArgs, Destination, HostArgs, StoreArg, location};
pub use network::NetworkArgs;
pub use recording::{Accel, CheckpointingArgs, RecordingArgs, standard_input};

use simuboost_cluster::{Location, Source};
use simuboost_engine::{Error, Run};
use std::path::PathBuf;

/// A wrong request, for exit status 2.
pub fn usage(problem: impl std::fmt::Display) -> Error {
    Error::Usage(problem.to_string())
}

#[derive(clap::Args)]
pub struct QemuArg {
    /// The QEMU to use [default: that of `simuboost setup`, or else qemu-system-ARCH]
    #[arg(long, value_name = "PROGRAM", display_order = 90)]
    pub qemu: Option<PathBuf>,
}

/// A run whose pages are going to be read.
#[derive(clap::Args)]
pub struct RunArg {
    /// The run's directory; except for verify and repair, also s3://BUCKET/NAME
    #[arg(value_parser = location())]
    run: Location,
    /// Where the image that --disk named is now, if it has moved
    #[arg(long, value_name = "IMAGE", display_order = 91)]
    base_image: Option<PathBuf>,
}

impl RunArg {
    pub fn open(self) -> Result<Run, Error> {
        match &self.run {
            Location::Directory(_) => Ok(self.source(false)?.run),
            remote => {
                Err(usage(format!("this verb needs the run in a directory; `simuboost copy {remote} DIR` gets it")))
            }
        }
    }

    /// Like [`RunArg::open`], but the run may be in S3.
    pub fn source(self, trust: bool) -> Result<Source, Error> {
        let mut source = Source::open(&self.run, self.base_image)?;
        source.run = source.run.with_trust(trust);
        Ok(source)
    }
}
