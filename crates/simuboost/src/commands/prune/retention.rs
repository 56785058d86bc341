//! Which checkpoints to keep, for `prune` and while recording.

use crate::args::units;
use simuboost_engine::{NamedCheckpoints, Retention};
use std::time::Duration;

#[derive(clap::Args)]
pub struct RetentionArgs {
    /// Keep the newest N checkpoints, and remove older ones that have no name and are not in use
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep_last: Option<u32>,
    /// Keep the checkpoints taken at most this long before the newest
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    keep_within: Option<Duration>,
    /// Keep no more checkpoints than fit in this size
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    max_size: Option<u64>,
    /// Let those limits remove named checkpoints too
    #[arg(long)]
    prune_named: bool,
}

impl RetentionArgs {
    pub fn resolve(&self) -> Retention {
        let mut retention = Retention::default();
        retention.keep_last = self.keep_last;
        retention.keep_within = self.keep_within;
        retention.max_bytes = self.max_size;
        retention.named = if self.prune_named { NamedCheckpoints::Prune } else { NamedCheckpoints::Keep };
        retention
    }
}
