//! `bbv`: basic-block vectors for windows of a fixed number of instructions, and the phases that they show.
//!
//! A basic block begins wherever control does not simply fall through, and after every conditional branch. That
//! rests on the instructions alone, not on how the simulator groups them.

mod cluster;
mod log;
mod vector;
mod windows;

use std::ops::RangeInclusive;
use std::sync::Arc;

use self::cluster::Settings;
use crate::registry::Kind;
use crate::{Analysis, Error, Merge, Needs, Observer, Options, Place, Setting};

pub(crate) const KIND: Kind = Kind {
    name: "bbv",
    help: "Basic-block vectors and simulation points, in SimPoint's formats\n  \
           window=10M  instructions in each vector\n  \
           clusters=30  the most phases to look for\n  \
           dimensions=15, threshold=0.9, seed=1  as in SimPoint",
    repeatable: true,
    parse,
};

struct Request {
    window: u64,
    settings: Settings,
}

fn parse(options: &mut Options) -> Result<Arc<dyn Analysis>, Error> {
    let window = options.count("window")?.unwrap_or(10_000_000);
    if window < 1000 {
        return Err(options.refuse("window", "choose at least 1,000 instructions"));
    }
    let most_clusters = count_within(options, "clusters", 30, 1..=200)?;
    let dimensions = count_within(options, "dimensions", 15, 1..=200)?;
    let threshold = options.text("threshold").map_or(Some(0.9), |text| text.parse().ok());
    let threshold = threshold
        .filter(|threshold| (0.0..=1.0).contains(threshold))
        .ok_or_else(|| options.refuse("threshold", "choose a number from 0 to 1"))?;
    let seed = options.count("seed")?.unwrap_or(1);
    Ok(Arc::new(Request { window, settings: Settings { most_clusters, dimensions, threshold, seed } }))
}

fn count_within(options: &mut Options, key: &str, default: u64, range: RangeInclusive<usize>) -> Result<usize, Error> {
    let count = usize::try_from(options.count(key)?.unwrap_or(default)).ok().filter(|count| range.contains(count));
    count.ok_or_else(|| options.refuse(key, format!("choose {} to {}", range.start(), range.end())))
}

impl Analysis for Request {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn observer(&self, place: Place, setting: Setting) -> Result<Box<dyn Observer>, Error> {
        Ok(Box::new(log::Logger::create(place, self.window, setting)?))
    }

    fn merge(&self, place: Place) -> Result<Box<dyn Merge>, Error> {
        Ok(Box::new(windows::Windows::create(place, self.window, self.settings)?))
    }
}
